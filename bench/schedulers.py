"""The three schedulers behind one interface: their processes, their leader, and taking work."""

import json
import os
import pstats
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests
from kazoo.client import KazooClient

from bench.programs import replica, textbook
from bench.scale import TASKS_PER_JOB
from bench.testbed import TASK_RESOURCES, InvalidRun, Testbed, cpu_seconds
from hasched.client.client import Client
from hasched.local.loopback import ask
from hasched.local.ports import LOOPBACK, lease_free_port
from hasched.local.processes import Daemon, wait_for

PYMESOS_PYTHON = Path(sys.prefix) / "pymesos/bin/python"

_REPLICAS = ("replica-1", "replica-2", "replica-3")
# Shared, so that one contender can take over the tasks of another.
_FRAMEWORK_ID = "bench"
_SHORT, _LONG = "true", "sleep infinity"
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
        """Waits until what went before has no more work to cause."""
        daemons = [*filter(Daemon.alive, self.processes), *self.testbed.mesos.daemons()]

        def is_idle() -> bool:
            before = cpu_seconds(daemons)
            time.sleep(_IDLE_WINDOW_S)
            return cpu_seconds(daemons) - before < _IDLE_CORES * _IDLE_WINDOW_S

        wait_for(is_idle, f"{self.name} to come to rest", timeout=180)

    def submit_short(self, tasks: int) -> None:
        self._submit(f"short-{self.testbed.short_tasks}", tasks, _SHORT)
        self.testbed.short_tasks += tasks

    def submit_long(self, tasks: int) -> None:
        for done in range(0, tasks, TASKS_PER_JOB):
            size = min(TASKS_PER_JOB, tasks - done)
            self._submit(f"long-{self.testbed.long_tasks}", size, _LONG)
            self.testbed.long_tasks += size

    def _add(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        log = self.testbed.directory / f"{self.name}-{name}.log"
        self.processes.append(self.testbed.kill_on_close(Daemon(name, command, log, env)))


class JobScheduler(Scheduler):
    name = "hasched"

    def __init__(self, testbed: Testbed) -> None:
        super().__init__(testbed)
        self.urls: dict[str, str] = {}
        self._profile = testbed.directory / "leader.prof"
        store = f"--zk=zk://{testbed.zookeeper_hosts}/hasched"
        init = [sys.executable, "-m", "hasched", "init", store, f"--framework-id={_FRAMEWORK_ID}"]
        keyring = testbed.keyring
        init += _flags(keyring.store_settings()) if keyring else ["--insecure-open-store"]
        if (result := subprocess.run(init, capture_output=True, text=True)).returncode:
            raise InvalidRun(f"`hasched init` failed: {result.stderr.strip()}")
        for name in _REPLICAS:
            lease = lease_free_port()
            testbed.cleanup.callback(lease.release)
            self.urls[name] = f"{'https' if keyring else 'http'}://{LOOPBACK}:{lease.port}"
            command = [
                *(sys.executable, "-m", "bench.programs.replica", "serve", store, f"--name={name}"),
                *(f"--master={testbed.mesos.url}", f"--listen={LOOPBACK}:{lease.port}"),
                *_flags(keyring.replica_settings(name) if keyring else {}),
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
        """One more run of the same job, so that only what is forgotten keeps the store small."""
        job = _hasched_job("recurring", tasks, _SHORT) | {"parallelism": parallelism}
        self.client.apply(job, rerun=True)
        self.testbed.short_tasks += tasks

    def snapshots(self) -> int:
        return sum(p.log_path.read_text().count("log compacted") for p in self.processes)

    @contextmanager
    def profiling(self, record: Path | None) -> Iterator[None]:
        """Saves a profile of the leader's loop at `record`, and its top entries beside that."""
        if record is None:
            yield
            return
        leader = self.leader()
        os.kill(leader.pid, replica.PROFILE)
        yield
        os.kill(leader.pid, replica.PROFILE)
        leader.wait_for(self._profile.exists, "save its profile")
        self._profile.replace(record)
        with record.with_suffix(".txt").open("w") as top:
            stats = pstats.Stats(str(record), stream=top)
            stats.sort_stats("tottime").print_stats(40).sort_stats("cumtime").print_stats(60)

    def _submit(self, name: str, tasks: int, command: str) -> None:
        self.client.apply(_hasched_job(name, tasks, command))

    def _wait_until_ready(self) -> None:
        for process in self.processes:
            self._wait_for_replica(process)

    def _wait_for_replica(self, process: Daemon) -> None:
        process.wait_for(lambda: self._get(process, "/readyz"), "be ready", timeout=180)

    def _get(self, process: Daemon, path: str) -> requests.Response | None:
        """True only if the replica answers with success."""
        url = self.urls[process.name] + path
        return self.testbed.keyring.get(url) if self.testbed.keyring else ask("GET", url)


class Textbook(Scheduler):
    name = "textbook"

    def __init__(self, testbed: Testbed, *, no_revive: bool = False) -> None:
        super().__init__(testbed)
        self.zk = KazooClient(testbed.zookeeper_hosts, timeout=textbook.SESSION_S)
        self.zk.start()
        testbed.cleanup.callback(self.zk.close)
        testbed.cleanup.callback(self.zk.stop)
        self.zk.ensure_path(textbook.JOBS)
        for name in _REPLICAS:
            arguments = [name, testbed.zookeeper_hosts, testbed.mesos.url, _FRAMEWORK_ID]
            flags = ["--no-revive"] if no_revive else []
            self._add(name, [sys.executable, "-m", "bench.programs.textbook", *arguments, *flags])

    def leader(self) -> Daemon:
        name = wait_for(self._candidates, "an election")[0]
        return next(process for process in self.processes if process.name == name)

    def store_running_tasks(self, job: str, tasks: Sequence[textbook.Task]) -> None:
        """Stores running tasks as if it had launched them, which would take it minutes."""
        transaction = self.zk.transaction()
        transaction.create(f"{textbook.JOBS}/{job}", _plain_job(job, len(tasks), _LONG))
        for rank, task in enumerate(tasks):
            transaction.create(f"{textbook.JOBS}/{job}/{rank}", task.encode())
        if any(isinstance(result, Exception) for result in transaction.commit()):
            raise InvalidRun(f"ZooKeeper refused the tasks of {job}")

    def _submit(self, name: str, tasks: int, command: str) -> None:
        self.zk.create(f"{textbook.JOBS}/{name}", _plain_job(name, tasks, command))

    def _candidates(self) -> list[str]:
        return list(self.zk.Election(textbook.ELECTION).contenders())

    def _wait_until_ready(self) -> None:
        wait_for(lambda: sorted(self._candidates()) == list(_REPLICAS), "three candidates")


class Pymesos(Scheduler):
    name = "pymesos"

    def __init__(self, testbed: Testbed) -> None:
        super().__init__(testbed)
        pipe = testbed.directory / "orders"
        os.mkfifo(pipe)
        # Opened for reading too, so that this does not wait for the other end.
        self._orders = os.open(pipe, os.O_RDWR)
        testbed.cleanup.callback(os.close, self._orders)
        program = Path(__file__).parent / "programs/framework.py"
        master = urlsplit(testbed.mesos.url).netloc
        self._add("peer", [str(PYMESOS_PYTHON), "-I", str(program), master, str(pipe)])

    @staticmethod
    def version() -> str | None:
        """None unless it is installed."""
        if not PYMESOS_PYTHON.exists():
            return None
        command = [str(PYMESOS_PYTHON), "-I", "-c", "import pymesos; print(pymesos.__VERSION__)"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None

    def leader(self) -> Daemon:
        return self.processes[0]

    def _submit(self, name: str, tasks: int, command: str) -> None:
        os.write(self._orders, _plain_job(name, tasks, command) + b"\n")

    def _wait_until_ready(self) -> None:
        self.leader().wait_for(lambda: self.testbed.mesos.tally().subscriptions, "subscribe")


def _flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--{key}={value}" for key, value in settings.items()]


def _hasched_job(name: str, tasks: int, command: str) -> dict[str, object]:
    return {
        "name": name,
        "kind": "service" if command == _LONG else "batch",
        "instances": tasks,
        "command": command,
        "resources": TASK_RESOURCES,
    }


def _plain_job(name: str, tasks: int, command: str) -> bytes:
    job = {"name": name, "tasks": tasks, "command": command, "resources": TASK_RESOURCES}
    return json.dumps(job).encode()
