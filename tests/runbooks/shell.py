"""An operator's shell, into which blocks are pasted."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from hasched.local.processes import signal_group

STAND_INS = Path(__file__).parent / "bin"
# A host's folder is the working directory of all that runs on it.
_HOST_PATH = re.compile(r"(?<![\w/.])(?=/(etc|opt|var)/)")


def confine(text):
    """Turns the paths of a host into paths within its folder."""
    return _HOST_PATH.sub("/proc/self/cwd", text)


class Outcome(NamedTuple):
    output: str
    failed: list[str]


class Shell:
    """One bash. As at a prompt, variables last, and a command that fails does not stop the next."""

    def __init__(self, directory, **variables):
        self._output, self._failed = directory / ".output", directory / ".failed"
        path = [STAND_INS, Path(sys.executable).parent, os.environ["PATH"]]
        self._bash = subprocess.Popen(
            ["bash", "-u", "-o", "pipefail"],
            cwd=directory,
            env={"PATH": os.pathsep.join(map(str, path)), "HOME": str(directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.paste(f"""trap 'echo "$BASH_COMMAND" >> {shlex.quote(str(self._failed))}' ERR""")
        self.set(**variables)

    def close(self):
        signal_group(self._bash.pid, signal.SIGKILL)
        self._bash.communicate()

    def set(self, **variables):
        for name, value in variables.items():
            self._send(f"export {name}={shlex.quote(str(value))}")

    def paste(self, block):
        self._failed.write_text("")
        redirections = f"< /dev/null > {shlex.quote(str(self._output))} 2>&1"
        self._send(f"{{ {confine(block)}\n}} {redirections}; echo")
        is_alive = self._bash.stdout.readline()
        output = self._output.read_text()
        assert is_alive, f"the shell has exited:\n{output}"
        return Outcome(output, self._failed.read_text().splitlines())

    def _send(self, line):
        print(line, file=self._bash.stdin, flush=True)
