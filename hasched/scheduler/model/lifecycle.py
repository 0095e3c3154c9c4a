"""What an attempt's state means for its job, and how users see it."""

from collections.abc import Mapping

from hasched.ha.tasks.lifecycle import LAUNCHING, RUNNING, SUCCEEDED, UNREACHABLE
from hasched.proto.records_pb2 import (
    AGENT_DRAINED,
    NEVER_STARTED,
    REPLACED,
    RETURNED,
    TIMED_OUT,
    UNHEALTHY,
    Attempt,
    Cluster,
    Rank,
)


def shown_state(attempt: Attempt) -> str:
    """The state that users see, in which goal and observation are merged."""
    if attempt.stop_reason and attempt.state in (LAUNCHING, RUNNING):
        return "stopping"
    return _NAMES[attempt.state]


def is_ready(attempt: Attempt) -> bool:
    """Whether it can be counted on to serve."""
    is_well = attempt.health in (Attempt.UNCHECKED, Attempt.PASSING)
    return attempt.state == RUNNING and is_well and not attempt.stop_reason


def serving_task(attempts: Mapping[str, Attempt], rank: Rank) -> Attempt | None:
    """The ready task of a service's rank. The old one, while a surge has two."""
    held = (attempts[task_id] for task_id in (rank.predecessor, rank.holder) if task_id)
    return next(filter(is_ready, held), None)


def is_failure(attempt: Attempt) -> bool:
    """For one that has ended, or is given up: whether that is held against its rank."""
    if attempt.state == SUCCEEDED:
        return not attempt.run and not attempt.stop_reason  # a service is not meant to end
    if attempt.stop_reason:
        return attempt.stop_reason in (TIMED_OUT, UNHEALTHY)
    return attempt.reason not in (NEVER_STARTED, AGENT_DRAINED)


def is_past_saving(attempt: Attempt) -> bool:
    """It is to be stopped, and no KILL can reach it."""
    return bool(attempt.stop_reason) and attempt.state == UNREACHABLE


def is_kill_paused(attempt: Attempt, cluster: Cluster) -> bool:
    """What a user asked for goes on during a pause; what hasched decided for itself waits."""
    return cluster.paused and attempt.stop_reason in (REPLACED, RETURNED)


_NAMES = {number: name.lower() for name, number in Attempt.State.items()}
