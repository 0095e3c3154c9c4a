"""Timing one change of leader, in the same way for every contender.

Mesos withholds its offers until the next SUBSCRIBE, and one task is submitted. So the old leader
cannot launch that task, and the new one can as soon as it likes.
"""

import os
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.schedulers.base import Scheduler
from bench.testbed import InvalidRun, require_time
from hasched.local.processes import wait_for

# The fault comes at a random moment, so as not to fall in step with beats or polls.
_PAUSE_S = (0.3, 0.55)


@dataclass(frozen=True)
class Failover:
    """Seconds from the fault until Mesos saw each step."""

    subscribed: float
    offered: float
    launched: float
    reconciled: float


def leave_a_task_waiting(scheduler: Scheduler) -> None:
    scheduler.testbed.mesos.inject("offers/withhold")
    scheduler.submit_short(1)
    time.sleep(random.uniform(*_PAUSE_S))


def time_recovery(scheduler: Scheduler, begin: Callable[[], object]) -> Failover:
    """From the call of `begin`, with one task waiting."""
    testbed = scheduler.testbed
    before = testbed.mesos.tally()
    if before.launched != testbed.long_tasks + testbed.short_tasks - 1:
        raise InvalidRun(f"exactly one task should be waiting: {before}")
    began = time.monotonic()
    begin()
    time.sleep(_PAUSE_S[0])  # Asking Mesos at once would take CPU from the takeover.
    testbed.finish_work()
    tally = testbed.wait_until(lambda tally: tally.reconciled_at, "reconciliation")
    if tally.subscriptions == before.subscriptions:
        raise InvalidRun("the task was launched with no new subscription")
    moments = tally.subscribed_at, tally.first_offer_at, tally.last_launch_at, tally.reconciled_at
    return Failover(*(require_time(moment) - began for moment in moments))


def time_signal(scheduler: Scheduler, number: int = signal.SIGKILL) -> Failover:
    """Sends the leader a signal. Afterwards it is started afresh, and the cluster is whole."""
    leader = scheduler.leader()
    leave_a_task_waiting(scheduler)
    failover = time_recovery(scheduler, lambda: os.kill(leader.pid, number))
    if number == signal.SIGTERM:
        wait_for(lambda: not leader.alive(), "the old leader to finish its requests")
    leader.kill()
    scheduler.start()
    return failover
