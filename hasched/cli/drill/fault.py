"""Runs the operator's command that fails the leader, while the drill watches."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from urllib.parse import urlsplit

import psutil

from hasched.cli.output import terminal
from hasched.documents import ReplicaStatus

_STDERR = 2


@contextlib.contextmanager
def running_fault_command(command: str, leader: ReplicaStatus) -> Iterator[subprocess.Popen[bytes]]:
    """Starts the command. The leader's name is untrusted, so it is passed only in a variable."""
    variables = {
        "HASCHED_LEADER_NAME": leader.name,
        "HASCHED_LEADER_URL": leader.url,
        "HASCHED_LEADER_HOST": urlsplit(leader.url).hostname or "",
    }
    # It keeps the terminal, for ssh and sudo to ask on. Only the report goes to stdout.
    shell = subprocess.Popen(["/bin/sh", "-c", command], env=os.environ | variables, stdout=_STDERR)
    try:
        yield shell
    finally:
        if shell.poll() is None:
            _interrupt(shell)
            terminal.warn(f"the fault command was cut short; see that {leader.name} is well.")


def _interrupt(shell: subprocess.Popen[bytes]) -> None:
    """Stops the command with SIGTERM, so that a shell trap can undo the fault."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(shell.pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(2)
