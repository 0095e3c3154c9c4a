"""Runs three replicas of `hasched serve`."""

import os
import pstats
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import requests

from bench.programs import replica
from bench.scale import GRACE_S
from bench.schedulers.base import LONG, REPLICAS, SHORT, Scheduler, as_flags
from bench.testbed import TASK_RESOURCES, Testbed
from hasched.client.client import Client
from hasched.local.loopback import ask
from hasched.local.ports import LOOPBACK
from hasched.local.processes import Daemon, wait_for


class JobScheduler(Scheduler):
    name = "job scheduler"

    def __init__(self, testbed: Testbed, roles: Sequence[str] = ()) -> None:
        super().__init__(testbed)
        self.urls: dict[str, str] = {}
        self._profile = testbed.directory / "leader.prof"
        store = f"--zk={self._init_store()}"
        keyring = testbed.keyring
        for name in REPLICAS:
            port = self._lease_port()
            self.urls[name] = f"{'https' if keyring else 'http'}://{LOOPBACK}:{port}"
            command = [
                *(sys.executable, "-m", "bench.programs.replica", "serve", store, f"--name={name}"),
                *(f"--master={testbed.mesos.url}", f"--listen={LOOPBACK}:{port}"),
                *([f"--roles={','.join(roles)}"] if roles else []),
                *as_flags(keyring.replica_settings(name) if keyring else {}),
            ]
            self._add(name, command, {replica.PROFILE_VARIABLE: str(self._profile)})
        connect = keyring.client if keyring else Client
        self.client = testbed.cleanup.enter_context(connect(list(self.urls.values()), timeout=120))

    def leader(self) -> Daemon:
        def leads(process: Daemon) -> bool:
            answer = self._get(process, "/v1/cluster")
            return bool(answer and answer.json()["role"] == "leader")

        return wait_for(lambda: next(filter(leads, self.processes), None), "a replica to lead")

    def rerun_short(self, tasks: int, parallelism: int | None = None) -> None:
        """Reruns one job, so the store stays small only if old runs are deleted."""
        job = _hasched_job("recurring", tasks, SHORT) | {"parallelism": parallelism}
        self.client.apply(job, rerun=True)
        self.testbed.short_tasks += tasks

    def submit_preemptible(self, name: str, namespace: str, tasks: int, command: str) -> None:
        job = _hasched_job(name, tasks, command) | {"kind": "batch", "stop_grace": GRACE_S}
        self.client.apply(job | {"namespace": namespace, "preemptible": True})

    def submit_service(self, name: str, namespace: str, tasks: int) -> None:
        self.client.apply(_hasched_job(name, tasks, LONG) | {"namespace": namespace})

    def snapshots(self) -> int:
        return sum(p.log_path.read_text().count("log compacted") for p in self.processes)

    @contextmanager
    def profiling(self, path: Path | None) -> Iterator[None]:
        """Saves a profile of the leader's loop at `path`, and its top entries beside that."""
        if path is None:
            yield
            return
        leader = self.leader()
        os.kill(leader.pid, replica.PROFILE)
        yield
        os.kill(leader.pid, replica.PROFILE)
        leader.wait_for(self._profile.exists, "save its profile")
        self._profile.replace(path)
        with path.with_suffix(".txt").open("w") as top:
            stats = pstats.Stats(str(path), stream=top)
            stats.sort_stats("tottime").print_stats(40).sort_stats("cumtime").print_stats(60)

    def _submit(self, name: str, tasks: int, command: str) -> None:
        self.client.apply(_hasched_job(name, tasks, command))

    def _wait_until_ready(self) -> None:
        for process in self.processes:
            self._wait_for_replica(process)

    def _wait_for_replica(self, process: Daemon) -> None:
        process.wait_for(lambda: self._get(process, "/readyz"), "be ready", timeout=180)

    def _get(self, process: Daemon, path: str) -> requests.Response | None:
        """The result is truthy only if the replica answers with success."""
        url = self.urls[process.name] + path
        return self.testbed.keyring.get(url) if self.testbed.keyring else ask("GET", url)


def _hasched_job(name: str, tasks: int, command: str) -> dict[str, object]:
    return {
        "name": name,
        "kind": "service" if command == LONG else "batch",
        "instances": tasks,
        "command": command,
        "resources": TASK_RESOURCES,
    }
