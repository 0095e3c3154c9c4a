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

from bench.contenders import Contender
from bench.testbed import Broken, happened
from hasched.local.processes import wait_for

# The fault comes at a random moment, so as not to fall in step with beats or polls.
_PAUSE_S = (0.3, 0.55)


@dataclass(frozen=True)
class Takeover:
    """Seconds from the fault until Mesos saw each step."""

    subscribed: float
    offered: float
    launched: float
    reconciled: float


def leave_a_task_waiting(contender: Contender) -> None:
    contender.bed.mesos.inject("offers/withhold")
    contender.submit_short(1)
    time.sleep(random.uniform(*_PAUSE_S))


def time_recovery(contender: Contender, begin: Callable[[], object]) -> Takeover:
    """From the call of `begin`, with one task waiting."""
    bed = contender.bed
    before = bed.mesos.tally()
    if before.launched != bed.long_tasks + bed.short_tasks - 1:
        raise Broken(f"exactly one task should be waiting: {before}")
    began = time.monotonic()
    begin()
    time.sleep(_PAUSE_S[0])  # Asking Mesos at once would take CPU from the takeover.
    bed.finish_work()
    tally = bed.wait_until(lambda tally: tally.reconciled_at, "reconciliation")
    if tally.subscriptions == before.subscriptions:
        raise Broken("the task was launched with no new subscription")
    moments = tally.subscribed_at, tally.first_offer_at, tally.last_launch_at, tally.reconciled_at
    return Takeover(*(happened(moment) - began for moment in moments))


def time_signal(contender: Contender, number: int = signal.SIGKILL) -> Takeover:
    """Sends the leader a signal. Afterwards it is started afresh, and the cluster is whole."""
    leader = contender.leader()
    leave_a_task_waiting(contender)
    takeover = time_recovery(contender, lambda: os.kill(leader.pid, number))
    if number == signal.SIGTERM:
        wait_for(lambda: not leader.alive(), "the old leader to finish its requests")
    leader.kill()
    contender.start()
    return takeover
