"""Runs one framework, bench/programs/framework.py, on pymesos and on each of hasched's drivers."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from bench.schedulers.base import REPLICAS, Scheduler, job_line
from bench.testbed import Testbed
from hasched.local.ports import LOOPBACK
from hasched.local.processes import Daemon, wait_for

PYMESOS_PYTHON = Path(sys.prefix) / "pymesos/bin/python"

_PROGRAM = Path(__file__).parents[1] / "programs/framework.py"


class _Framework(Scheduler):
    def __init__(self, testbed: Testbed) -> None:
        super().__init__(testbed)
        self._jobs = testbed.directory / "jobs"
        self._jobs.touch()
        self._leader_pid = testbed.directory / "leader"

    def leader(self) -> Daemon:
        def leads(process: Daemon) -> bool:
            with suppress(FileNotFoundError):
                return process.alive() and self._leader_pid.read_text() == str(process.pid)
            return False

        return wait_for(lambda: next(filter(leads, self.processes), None), "a subscription")

    def _add_program(self, name: str, python: str, library: str, *flags: str) -> None:
        master = urlsplit(self.testbed.mesos.url).netloc
        arguments = [master, str(self._jobs), str(self._leader_pid), *flags]
        # -P keeps the program's own folder off the import path.
        self._add(name, [python, "-P", str(_PROGRAM), *arguments], {"BENCH_LIBRARY": library})

    def _submit(self, name: str, tasks: int, command: str) -> None:
        with self._jobs.open("ab") as jobs:
            jobs.write(job_line(name, tasks, command) + b"\n")
        os.kill(self.leader().pid, signal.SIGUSR1)

    def _wait_until_ready(self) -> None:
        self.leader()


class Pymesos(_Framework):
    name = "pymesos"

    def __init__(self, testbed: Testbed) -> None:
        super().__init__(testbed)
        self._add_program("framework", str(PYMESOS_PYTHON), "pymesos")

    @staticmethod
    def version() -> str | None:
        """None unless it is installed."""
        if not PYMESOS_PYTHON.exists():
            return None
        command = [str(PYMESOS_PYTHON), "-I", "-c", "import pymesos; print(pymesos.__VERSION__)"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


class PlainDriver(_Framework):
    name = "plain driver"

    def __init__(self, testbed: Testbed) -> None:
        super().__init__(testbed)
        self._add_program("framework", sys.executable, "hasched.ha")


class ReplicatedDriver(_Framework):
    """Three replicas with `zk=`. Without `use_state`, each new leader repeats every launch."""

    name = "replicated driver"

    def __init__(self, testbed: Testbed, *, use_state: bool = False) -> None:
        super().__init__(testbed)
        flags = [f"--zk={self._init_store()}", *(["--use-state"] if use_state else [])]
        self._ports = [self._lease_port() for _ in REPLICAS]
        for name, port in zip(REPLICAS, self._ports, strict=True):
            listen = f"--listen={LOOPBACK}:{port}"
            self._add_program(name, sys.executable, "hasched.ha", listen, *flags)

    def _wait_until_ready(self) -> None:
        for process, port in zip(self.processes, self._ports, strict=True):
            process.wait_for(partial(_answers_peers, port), "read its store")
        self.leader()


def _answers_peers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((LOOPBACK, port), 5) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        return bool(connection.recv(1))
    return False
