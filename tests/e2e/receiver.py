"""Runs the example receiver for webhooks."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from hasched.local.processes import wait_for

PROGRAM = Path(__file__).parents[2] / "examples" / "webhooks" / "receiver.py"
SECRET = "whsec_" + "c2VzYW1l" * 5


class Receiver:
    def __init__(self, secret_file, output):
        self.secret_file, self._output = secret_file, output
        [self.url] = wait_for(lambda: re.findall(r"http://\S+/", output.read_text()), "a receiver")

    def printed(self):
        """Each message's ID, kind and summary."""
        return [tuple(line.split(" ", 2)) for line in self._output.read_text().split("\n")[1:-1]]


@contextmanager
def running_receiver(directory):
    (secret_file := directory / "secret").write_text(f"{SECRET}\n")
    command = [sys.executable, PROGRAM, "--secret-file", secret_file, "--port", "0"]
    with (
        (output := directory / "received").open("w") as file,
        subprocess.Popen(command, stdout=file) as process,
    ):
        try:
            yield Receiver(secret_file, output)
        finally:
            process.kill()
