"""What every scheduler runs against: a real ZooKeeper, and the stand-in, which counts its work."""

import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import psutil

from bench.scale import ROOM_PER_AGENT
from chaos.secured import Keyring
from chaos.secured_zookeeper import SecuredZooKeeper
from hasched.errors import HaschedError
from hasched.local.mesos.server.tally import Tally
from hasched.local.mesos_cluster import PretendMesos
from hasched.local.mesos_handle import OPEN
from hasched.local.ports import LOOPBACK, lease_free_port
from hasched.local.processes import Daemon
from hasched.local.zookeeper import ZooKeeperServer

TASK_RESOURCES = {"cpus": 1, "mem": 128}
_AGENT_RESOURCES = ";".join(f"{name}:{n * ROOM_PER_AGENT}" for name, n in TASK_RESOURCES.items())
# Asking takes CPU from what is measured, and no figure depends on when the answer is fetched.
_POLL_S = 0.2
_TIMEOUT_S = 120


class InvalidRun(HaschedError):
    """A scheduler did not do its work correctly, so the row has no figure."""


def cpu_seconds(daemons: Iterable[Daemon]) -> float:
    """User and system time, over all threads."""
    return sum(sum(psutil.Process(daemon.pid).cpu_times()[:2]) for daemon in daemons)


def megabytes(daemon: Daemon) -> float:
    return psutil.Process(daemon.pid).memory_info().rss / 1e6


def require_time(moment: float | None) -> float:
    if moment is None:
        raise InvalidRun("Mesos did not see what was to be timed")
    return moment


class Testbed:
    """Closing `cleanup` stops the testbed, and every scheduler that was started on it."""

    __test__ = False

    def __init__(
        self,
        cleanup: ExitStack,
        directory: Path,
        agents: int,
        delay_s: float = 0,
        *,
        secured: bool = False,
    ):
        self.cleanup = cleanup
        self.directory = directory
        self.keyring = Keyring(directory / "etc") if secured else None
        # The usual tick, by which sessions expire. The one-machine cluster has a shorter one.
        home, settings = directory / "zookeeper", ["tickTime=2000"]
        zookeeper = (
            SecuredZooKeeper(home, self.keyring.ca, settings)
            if self.keyring
            else ZooKeeperServer(home, settings=settings)
        )
        self.zookeeper = cleanup.enter_context(zookeeper)
        self.zookeeper_hosts = self._delayed(delay_s) if delay_s else zookeeper.hosts
        security = self.keyring.mesos_security() if self.keyring else OPEN
        mesos = PretendMesos(
            directory / "mesos", agents=agents, resources=_AGENT_RESOURCES, security=security
        )
        self.mesos = cleanup.enter_context(mesos)
        # What has been submitted, to be compared with what Mesos has seen.
        self.long_tasks = self.short_tasks = 0

    def kill_on_close(self, daemon: Daemon) -> Daemon:
        self.cleanup.callback(daemon.kill)
        return daemon

    def wait_until(self, reached: Callable[[Tally], object], what: str) -> Tally:
        """Gives up only when Mesos has seen no progress for a long time."""
        previous, deadline = None, 0.0
        while not reached(tally := self.mesos.tally()):
            if tally != previous:
                previous, deadline = tally, time.monotonic() + _TIMEOUT_S
            elif time.monotonic() > deadline:
                raise InvalidRun(f"waited {_TIMEOUT_S} s in vain for {what}: {tally}")
            time.sleep(_POLL_S)
        return tally

    def finish_work(self) -> Tally:
        """Waits until long tasks run and short ones are over, and checks that each ran once."""
        tasks = self.long_tasks + self.short_tasks
        tally = self.wait_until(
            lambda t: t.failed or (t.started >= tasks and t.finished >= self.short_tasks),
            f"{tasks:,} tasks to start and {self.short_tasks:,} of them to finish",
        )
        seen = (tally.launched, tally.finished, tally.launched_again, tally.failed)
        if seen != (tasks, self.short_tasks, 0, 0):
            raise InvalidRun(
                f"{tasks:,} tasks were due, {self.short_tasks:,} of them short: {tally}"
            )
        return tally

    def stored_megabytes(self) -> float:
        with socket.create_connection((LOOPBACK, self.zookeeper.port), 30) as connection:
            connection.sendall(b"mntr")
            with connection.makefile() as answer:
                figures = dict(line.split("\t", 1) for line in answer)
        return int(figures["zk_approximate_data_size"]) / 1e6

    def _delayed(self, delay_s: float) -> str:
        lease = lease_free_port()
        self.cleanup.callback(lease.release)
        arguments = map(str, (lease.port, self.zookeeper.port, delay_s))
        command = [sys.executable, "-m", "bench.programs.delay", *arguments]
        relay = self.kill_on_close(Daemon("The relay", command, self.directory / "delay.log"))
        relay.start()
        relay.wait_for(lambda: "Listening" in relay.log_path.read_text(), "listen")
        return f"{LOOPBACK}:{lease.port}"
