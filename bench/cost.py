"""What a piece of work costs, in time and in the CPU of each process that takes part."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.schedulers.base import Scheduler
from bench.testbed import InvalidRun, cpu_seconds


@dataclass(frozen=True)
class Cost:
    tasks: int
    seconds: float
    cpu_s: dict[str, float]  # by party

    @property
    def leader_ms_per_task(self) -> float:
        return self.cpu_s["leader"] / self.tasks * 1000

    @property
    def tasks_per_second(self) -> float:
        return self.tasks / self.seconds

    def __str__(self) -> str:
        shares = ", ".join(
            f"{group} {used / self.seconds:.0%} ({used / self.tasks * 1000:.2f} ms a task)"
            for group, used in self.cpu_s.items()
        )
        return f"{self.tasks:,} tasks in {self.seconds:.1f} s; of one core, {shares}."


def measure(scheduler: Scheduler, submit: Callable[[], object]) -> Cost:
    """From `submit` until its tasks run or, if they are short, until each end is acknowledged."""
    testbed, leader = scheduler.testbed, scheduler.leader()
    groups = {
        "leader": [leader],
        "standbys": [process for process in scheduler.processes if process is not leader],
        "ZooKeeper": [testbed.zookeeper.process],
        "stand-in": testbed.mesos.daemons(),
    }
    before = testbed.mesos.tally()
    cpu_before = {group: cpu_seconds(daemons) for group, daemons in groups.items() if daemons}
    began = time.monotonic()
    submit()
    after = testbed.finish_work()
    last_finish_at = after.last_finish_at if after.finished > before.finished else None
    seconds = (last_finish_at or time.monotonic()) - began
    scheduler.wait_until_idle()  # Work that was put off is part of the cost.
    if scheduler.leader() is not leader:
        raise InvalidRun("the leader changed while its CPU was measured")
    cpu_s = {group: cpu_seconds(groups[group]) - used for group, used in cpu_before.items()}
    return Cost(after.launched - before.launched, seconds, cpu_s)
