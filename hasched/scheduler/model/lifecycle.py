"""The states of an attempt, and the table of how each report from Mesos moves it between them."""

from collections.abc import Mapping
from typing import TypeAlias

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
from hasched.scheduler.model.events import Report

AttemptState: TypeAlias = Attempt.State.ValueType

LAUNCHING = Attempt.LAUNCHING
RUNNING = Attempt.RUNNING
UNREACHABLE = Attempt.UNREACHABLE
SUCCEEDED = Attempt.SUCCEEDED
FAILED = Attempt.FAILED
KILLED = Attempt.KILLED
LOST = Attempt.LOST

OVER = frozenset({SUCCEEDED, FAILED, KILLED, LOST})
SIGNS_OF_LIFE = frozenset({Report.STAGING, Report.STARTING, Report.RUNNING, Report.KILLING})

# No state in OVER has a column: the first of them that an attempt reaches is final.
# fmt: off
_COLUMNS =               (LAUNCHING,   RUNNING,     UNREACHABLE)
_ROWS = {
    Report.STAGING:      (LAUNCHING,   RUNNING,     LAUNCHING),
    Report.STARTING:     (LAUNCHING,   RUNNING,     LAUNCHING),
    Report.RUNNING:      (RUNNING,     RUNNING,     RUNNING),
    Report.KILLING:      (LAUNCHING,   RUNNING,     RUNNING),
    Report.UNREACHABLE:  (UNREACHABLE, UNREACHABLE, UNREACHABLE),
    Report.NOT_FOUND:    (UNREACHABLE, UNREACHABLE, UNREACHABLE),
    Report.FINISHED:     (SUCCEEDED,   SUCCEEDED,   SUCCEEDED),
    Report.FAILED:       (FAILED,      FAILED,      FAILED),
    Report.KILLED:       (KILLED,      KILLED,      KILLED),
    Report.DROPPED:      (LOST,        LOST,        LOST),
    Report.LOST:         (LOST,        LOST,        LOST),
}
# fmt: on
_NEXT = {
    (state, report): after
    for report, row in _ROWS.items()
    for state, after in zip(_COLUMNS, row, strict=True)
}


def next_state(state: AttemptState, report: Report) -> AttemptState:
    return state if state in OVER else _NEXT[state, report]


def shown_state(attempt: Attempt) -> str:
    """The state that users see, in which goal and observation are merged."""
    if attempt.stop_reason and attempt.state in (LAUNCHING, RUNNING):
        return "stopping"
    return _NAMES[attempt.state]


def is_live(attempt: Attempt) -> bool:
    """Whether it may be running, for all that is known."""
    return attempt.state not in OVER or attempt.lingering


def unreachable_since(attempt: Attempt) -> float:
    """0 unless it may be running, and cannot be reached."""
    if attempt.lingering:
        return attempt.lingering_unreachable_at
    return attempt.unreachable_at if attempt.state == UNREACHABLE else 0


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


def must_die(attempt: Attempt) -> bool:
    return attempt.lingering or (bool(attempt.stop_reason) and attempt.state not in OVER)


def is_past_saving(attempt: Attempt) -> bool:
    """It is to be stopped, and no KILL can reach it."""
    return bool(attempt.stop_reason) and attempt.state == UNREACHABLE


def is_reprieved(attempt: Attempt, cluster: Cluster) -> bool:
    """What a user asked for goes on during a pause; what hasched decided for itself waits."""
    return cluster.paused and attempt.stop_reason in (REPLACED, RETURNED)


_NAMES = {number: name.lower() for name, number in Attempt.State.items()}
