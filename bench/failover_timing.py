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
from bench.testbed import InvalidRun, require_time
from hasched.local.processes import wait_for

# The fault comes at a random moment, so as not to fall in step with heartbeats or polls.
_PAUSE_S = (0.3, 0.55)
_BUSY_PAUSE_S = (0.05, 0.2)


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


def time_recovery(scheduler: Scheduler, begin: Callable[[], object], waiting: int = 1) -> Failover:
    """Times from the call of `begin`. At least one task must be waiting, and at most `waiting`."""
    testbed = scheduler.testbed
    before = testbed.mesos.tally()
    if not 0 < testbed.long_tasks + testbed.short_tasks - before.launched <= waiting:
        raise InvalidRun(f"1 to {waiting} tasks should be waiting: {before}")
    began = time.monotonic()
    begin()
    time.sleep(_PAUSE_S[0])  # Asking Mesos at once would take CPU from the new leader.
    testbed.finish_work()
    tally = testbed.wait_until(lambda tally: tally.reconciled_at, "reconciliation")
    if tally.subscriptions == before.subscriptions:
        raise InvalidRun("the work was done with no new subscription")
    times = tally.subscribed_at, tally.first_offer_at, tally.first_launch_at, tally.reconciled_at
    return Failover(*(require_time(each) - began for each in times))


def time_signal(scheduler: Scheduler, number: int = signal.SIGKILL) -> Failover:
    """Sends an idle leader a signal, and afterwards restarts it as a standby."""
    leave_a_task_waiting(scheduler)
    return _signal_and_restart(scheduler, number, waiting=1)


def time_busy_crash(scheduler: Scheduler, tasks: int) -> Failover:
    """Kills the leader part of the way through these short tasks. No offer is withheld."""
    scheduler.submit_short(tasks)
    time.sleep(random.uniform(*_BUSY_PAUSE_S))
    return _signal_and_restart(scheduler, signal.SIGKILL, waiting=tasks)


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


def _signal_and_restart(scheduler: Scheduler, number: int, waiting: int) -> Failover:
    leader = scheduler.leader()
    failover = time_recovery(scheduler, lambda: os.kill(leader.pid, number), waiting)
    if number == signal.SIGTERM:
        wait_for(lambda: not leader.alive(), "the old leader to finish its requests")
    leader.kill()
    scheduler.start()
    return failover
