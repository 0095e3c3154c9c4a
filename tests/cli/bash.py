"""Presses Tab in a real, interactive bash."""

import os
import subprocess
import sys
from pathlib import Path


def completed(*lines, url):
    """Each line as it stands after Tab, and whatever else was printed."""
    keys = "".join(f"{line}\t\x01echo \n" for line in lines)  # Ctrl-A goes to the line's start
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {"PATH": path, "HASCHED_URL": url, "HISTFILE": "", "INPUTRC": os.devnull}
    result = subprocess.run(
        ["bash", "--norc", "-i"],
        input=f'eval "$(hasched completion bash)"\n{keys}',
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=120,
        start_new_session=True,  # or it would take over the terminal of the test run
    )
    assert "Traceback" not in result.stderr
    assert "Error" not in result.stderr
    return result.stdout.splitlines()
