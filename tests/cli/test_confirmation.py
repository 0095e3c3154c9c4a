"""A command that destroys data asks a person first, and does not hold up a script."""

import os
import pty
import subprocess
import sys

import pytest

from tests.client.scripted import TIME

VOLUME = {
    "id": "v1", "job": "db", "rank": 0, "state": "releasing", "host": "h1", "agent_id": "a1",
    "role": "hasched", "sizes": {}, "created_at": TIME, "task": None,
}  # fmt: skip


@pytest.mark.parametrize(
    ("flags", "typed", "exit_code", "requests"),
    [([], b"n\n", 1, 0), ([], b"y\n", 0, 1), (["--yes"], b"n\n", 0, 1)],
)
def test_a_purge_asks_on_a_terminal(replicas, flags, typed, exit_code, requests):
    server = replicas.answering(VOLUME)
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed)
        result = subprocess.run(
            [
                sys.executable,
                "-m",
                "hasched",
                "--url",
                server.url,
                "volumes",
                "purge",
                "v1",
                *flags,
            ],
            stdin=terminal,
            capture_output=True,
            text=True,
            check=False,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (result.returncode, len(server.received)) == (exit_code, requests), result.stderr
    assert ("Destroy the volume 'v1' and its data?" in result.stderr) == (not flags)


def test_a_purge_does_not_ask_a_script(invoke, replicas):
    server = replicas.answering(VOLUME)
    assert invoke("volumes", "purge", "v1", server=server).exit_code == 0
    assert len(server.received) == 1
