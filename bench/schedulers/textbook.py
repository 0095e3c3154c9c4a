"""Runs three replicas of the textbook scheduler."""

import sys
from collections.abc import Sequence

from kazoo.client import KazooClient

from bench.programs import textbook
from bench.schedulers.base import FRAMEWORK_ID, LONG, REPLICAS, Scheduler, job_line
from bench.testbed import InvalidRun, Testbed
from hasched.local.processes import Daemon, wait_for


class Textbook(Scheduler):
    name = "textbook"

    def __init__(self, testbed: Testbed, *, no_revive: bool = False) -> None:
        super().__init__(testbed)
        self.zk = KazooClient(testbed.zookeeper_hosts, timeout=textbook.SESSION_S)
        self.zk.start()
        testbed.cleanup.callback(self.zk.close)
        testbed.cleanup.callback(self.zk.stop)
        self.zk.ensure_path(textbook.JOBS)
        for name in REPLICAS:
            arguments = [name, testbed.zookeeper_hosts, testbed.mesos.url, FRAMEWORK_ID]
            flags = ["--no-revive"] if no_revive else []
            self._add(name, [sys.executable, "-m", "bench.programs.textbook", *arguments, *flags])

    def leader(self) -> Daemon:
        name = wait_for(self._candidates, "an election")[0]
        return next(process for process in self.processes if process.name == name)

    def store_running_tasks(self, job: str, tasks: Sequence[textbook.Task]) -> None:
        """Stores running tasks as if it had launched them, which would take it minutes."""
        transaction = self.zk.transaction()
        transaction.create(f"{textbook.JOBS}/{job}", job_line(job, len(tasks), LONG))
        for rank, task in enumerate(tasks):
            transaction.create(f"{textbook.JOBS}/{job}/{rank}", task.encode())
        if any(isinstance(result, Exception) for result in transaction.commit()):
            raise InvalidRun(f"ZooKeeper refused the tasks of {job}")

    def _submit(self, name: str, tasks: int, command: str) -> None:
        self.zk.create(f"{textbook.JOBS}/{name}", job_line(name, tasks, command))

    def _candidates(self) -> list[str]:
        return list(self.zk.Election(textbook.ELECTION).contenders())

    def _wait_until_ready(self) -> None:
        wait_for(lambda: sorted(self._candidates()) == list(REPLICAS), "three candidates")
