"""Times a change of leader, in the same way for every scheduler.

Mesos withholds its offers until the next SUBSCRIBE, and one task is submitted. So the old leader
cannot launch that task, and the new one can as soon as it has subscribed.
"""

import os
import random
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.schedulers.base import Scheduler
from bench.testbed import InvalidRun, Testbed, require_time
from hasched.local.processes import wait_for

# The fault comes at a random moment, so as not to fall in step with heartbeats or polls.
_PAUSE_S = (0.3, 0.55)
_BUSY_JOBS = 10
_BUSY_JOB_INTERVAL_S = 0.05


@dataclass(frozen=True)
class Failover:
    """Seconds from the fault until Mesos saw each step."""

    subscribed: float
    offered: float
    launched: float  # the new subscription's first launch
    reconciled: float


def leave_a_task_waiting(scheduler: Scheduler) -> None:
    scheduler.testbed.mesos.inject("offers/withhold")
    scheduler.submit_short(1)
    time.sleep(random.uniform(*_PAUSE_S))


def time_recovery(scheduler: Scheduler, begin: Callable[[], object]) -> Failover:
    """Times from the call of `begin`, with one task waiting."""
    testbed = scheduler.testbed
    if (tally := testbed.mesos.tally()).launched != testbed.long_tasks + testbed.short_tasks - 1:
        raise InvalidRun(f"exactly one task should be waiting: {tally}")
    return _time(testbed, begin)


def time_signal(scheduler: Scheduler, number: int = signal.SIGKILL) -> Failover:
    """Sends an idle leader a signal, and afterwards restarts it as a standby."""
    leader = scheduler.leader()
    leave_a_task_waiting(scheduler)
    failover = time_recovery(scheduler, lambda: os.kill(leader.pid, number))
    if number == signal.SIGTERM:
        wait_for(lambda: not leader.alive(), "the old leader to finish its requests")
    leader.kill()
    scheduler.start()
    return failover


def time_busy_crash(scheduler: Scheduler, tasks_per_second: int) -> Failover:
    """Kills a leader that is launching short tasks, and submits one more in the same instant."""
    leader = scheduler.leader()
    interval_s = _BUSY_JOB_INTERVAL_S
    for pause_s in [interval_s] * _BUSY_JOBS + [random.uniform(0, interval_s)]:
        scheduler.submit_short(round(tasks_per_second * interval_s))
        time.sleep(pause_s)

    def crash() -> None:
        os.kill(leader.pid, signal.SIGKILL)
        scheduler.submit_short(1)

    failover = _time(scheduler.testbed, crash)
    leader.kill()
    scheduler.start()
    return failover


def repeat(
    scheduler: Scheduler, times: int, fault: Callable[[Scheduler], Failover] = time_signal
) -> list[Failover]:
    failovers = []
    for _ in range(times):
        failovers.append(fault(scheduler))
        scheduler.wait_until_idle()
    return failovers


def median_ms(failovers: Sequence[Failover]) -> float:
    return median(failover.launched for failover in failovers) * 1000


def worst_ms(failovers: Sequence[Failover]) -> float:
    return max(failover.launched for failover in failovers) * 1000


def describe_steps(failovers: Sequence[Failover]) -> str:
    subscribing = median(each.subscribed for each in failovers) * 1000
    offering = median(each.offered - each.subscribed for each in failovers) * 1000
    launching = median(each.launched - each.offered for each in failovers) * 1000
    return (
        f"{subscribing:.0f} ms until SUBSCRIBE, {offering:.0f} ms for the stand-in's offers, "
        f"and {launching:.0f} ms from there to the launch."
    )


def _time(testbed: Testbed, begin: Callable[[], object]) -> Failover:
    began = time.monotonic()
    begin()
    time.sleep(_PAUSE_S[0])  # Asking Mesos at once would take CPU from the new leader.
    testbed.finish_work()
    tally = testbed.wait_until(lambda tally: tally.reconciled_at, "reconciliation")
    if require_time(tally.subscribed_at) < began:
        raise InvalidRun("the work was done with no new subscription")
    times = tally.subscribed_at, tally.first_offer_at, tally.first_launch_at, tally.reconciled_at
    return Failover(*(require_time(each) - began for each in times))
