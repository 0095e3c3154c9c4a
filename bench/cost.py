"""Measures how long some tasks take, and the CPU that a scheduler and ZooKeeper spend on them."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.schedulers.base import Scheduler
from bench.testbed import InvalidRun, cpu_seconds


@dataclass(frozen=True)
class Cost:
    tasks: int
    seconds: float
    cpu_s: dict[str, float]  # of the "leader", the "standbys" and "ZooKeeper"

    def ms_per_task(self, group: str) -> float:
        return self.cpu_s[group] / self.tasks * 1000


def measure(scheduler: Scheduler, submit: Callable[[], object]) -> Cost:
    """Measures until the tasks run or, if they are short, until each end is acknowledged."""
    testbed, leader = scheduler.testbed, scheduler.leader()
    groups = {
        "leader": [leader],
        "standbys": [process for process in scheduler.processes if process is not leader],
        "ZooKeeper": [testbed.zookeeper.process],
    }
    before = testbed.mesos.tally()
    cpu_before = {group: cpu_seconds(daemons) for group, daemons in groups.items()}
    began = time.monotonic()
    submit()
    after = testbed.finish_work()
    last_finish_at = after.last_finish_at if after.finished > before.finished else None
    seconds = (last_finish_at or time.monotonic()) - began
    scheduler.wait_until_idle()  # Deferred work is part of the cost.
    if scheduler.leader() is not leader:
        raise InvalidRun("the leader changed while its CPU was measured")
    cpu_s = {group: cpu_seconds(groups[group]) - used for group, used in cpu_before.items()}
    return Cost(after.launched - before.launched, seconds, cpu_s)
