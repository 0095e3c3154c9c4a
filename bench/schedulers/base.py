"""The interface through which the benchmark runs any scheduler."""

import json
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from bench.scale import TASKS_PER_JOB
from bench.testbed import TASK_RESOURCES, InvalidRun, Testbed, cpu_seconds
from hasched.local.ports import lease_free_port
from hasched.local.processes import Daemon, wait_for

REPLICAS = ("replica-1", "replica-2", "replica-3")
# Shared, so that one scheduler can take over the tasks of another.
FRAMEWORK_ID = "bench"
SHORT, LONG = "true", "sleep infinity"
_IDLE_WINDOW_S = 0.3
_IDLE_CORES = 0.25


class Scheduler(ABC):
    name: str

    def __init__(self, testbed: Testbed) -> None:
        self.testbed = testbed
        self.processes: list[Daemon] = []

    @abstractmethod
    def leader(self) -> Daemon: ...

    @abstractmethod
    def _submit(self, name: str, tasks: int, command: str) -> None: ...

    @abstractmethod
    def _wait_until_ready(self) -> None: ...

    def start(self) -> None:
        """Starts the processes that are down, and waits until all are ready."""
        for process in self.processes:
            process.start()
        self._wait_until_ready()
        self.testbed.wait_until(lambda tally: tally.reconciled_at, "a subscription to reconcile")

    def stop(self) -> None:
        leader = self.leader()
        # The leader goes last, or another would take over.
        for process in sorted(self.processes, key=lambda process: process is leader):
            process.kill()

    def wait_until_idle(self) -> None:
        """Waits until the scheduler and the stand-in use almost no CPU."""
        daemons = [*filter(Daemon.alive, self.processes), *self.testbed.mesos.daemons()]

        def is_idle() -> bool:
            before = cpu_seconds(daemons)
            time.sleep(_IDLE_WINDOW_S)
            return cpu_seconds(daemons) - before < _IDLE_CORES * _IDLE_WINDOW_S

        wait_for(is_idle, f"{self.name} to become idle", timeout=180)

    def submit_short(self, tasks: int) -> None:
        self._submit(f"short-{self.testbed.short_tasks}", tasks, SHORT)
        self.testbed.short_tasks += tasks

    def submit_long(self, tasks: int) -> None:
        for done in range(0, tasks, TASKS_PER_JOB):
            size = min(TASKS_PER_JOB, tasks - done)
            self._submit(f"long-{self.testbed.long_tasks}", size, LONG)
            self.testbed.long_tasks += size

    def profiling(self, path: Path | None) -> AbstractContextManager[None]:
        """Saves a profile of the leader at `path`. Only the job scheduler can."""
        return nullcontext()

    def _init_store(self) -> str:
        """Runs `hasched init`, and returns the new store's address."""
        store, keyring = f"zk://{self.testbed.zookeeper_hosts}/hasched", self.testbed.keyring
        init = [sys.executable, "-m", "hasched", "init", f"--zk={store}"]
        init.append(f"--framework-id={FRAMEWORK_ID}")
        init += as_flags(keyring.store_settings()) if keyring else ["--insecure-open-store"]
        if (result := subprocess.run(init, capture_output=True, text=True)).returncode:
            raise InvalidRun(f"`hasched init` failed: {result.stderr.strip()}")
        return store

    def _lease_port(self) -> int:
        lease = lease_free_port()
        self.testbed.cleanup.callback(lease.release)
        return lease.port

    def _add(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        log = self.testbed.directory / f"{self.name}-{name}.log".replace(" ", "-")
        self.processes.append(self.testbed.kill_on_close(Daemon(name, command, log, env)))


def as_flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--{key}={value}" for key, value in settings.items()]


def job_line(name: str, tasks: int, command: str) -> bytes:
    """A job as the textbook scheduler and the framework read it."""
    job = {"name": name, "tasks": tasks, "command": command, "resources": TASK_RESOURCES}
    return json.dumps(job).encode()
