"""What a piece of work costs, in time and in the CPU of each process that takes part."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.contenders import Contender
from bench.testbed import Broken, cpu_seconds


@dataclass(frozen=True)
class Effort:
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
            f"{party} {used / self.seconds:.0%} ({used / self.tasks * 1000:.2f} ms a task)"
            for party, used in self.cpu_s.items()
        )
        return f"{self.tasks:,} tasks in {self.seconds:.1f} s; of one core, {shares}."


def measure(contender: Contender, submit: Callable[[], object]) -> Effort:
    """From `submit` until its tasks run or, if they are short, until each end is acknowledged."""
    bed, leader = contender.bed, contender.leader()
    parties = {
        "leader": [leader],
        "standbys": [process for process in contender.processes if process is not leader],
        "ZooKeeper": [bed.zookeeper.process],
        "stand-in": bed.mesos.daemons(),
    }
    before = bed.mesos.tally()
    cpu_before = {party: cpu_seconds(daemons) for party, daemons in parties.items() if daemons}
    began = time.monotonic()
    submit()
    after = bed.finish_work()
    last_finish_at = after.last_finish_at if after.finished > before.finished else None
    seconds = (last_finish_at or time.monotonic()) - began
    contender.settle()  # Work that was put off is part of the cost.
    if contender.leader() is not leader:
        raise Broken("the leader changed while its CPU was measured")
    cpu_s = {party: cpu_seconds(parties[party]) - used for party, used in cpu_before.items()}
    return Effort(after.launched - before.launched, seconds, cpu_s)
