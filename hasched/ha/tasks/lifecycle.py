"""The states of a task, and the table of how each report from Mesos moves it between them."""

from typing import TypeAlias

from hasched.ha.tasks.status import Report
from hasched.proto.records_pb2 import Attempt, Reason

# By default, Mesos forgets an unreachable agent after two weeks.
FORGET_AGENT_AFTER_S = 14 * 24 * 3600.0

TaskState: TypeAlias = Attempt.State.ValueType

LAUNCHING = Attempt.LAUNCHING
RUNNING = Attempt.RUNNING
UNREACHABLE = Attempt.UNREACHABLE
SUCCEEDED = Attempt.SUCCEEDED
FAILED = Attempt.FAILED
KILLED = Attempt.KILLED
LOST = Attempt.LOST

OVER = frozenset({SUCCEEDED, FAILED, KILLED, LOST})
SIGNS_OF_LIFE = frozenset({Report.STAGING, Report.STARTING, Report.RUNNING, Report.KILLING})

# No state in OVER has a column: the first of them that a task reaches is final.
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


def next_state(state: TaskState, report: Report) -> TaskState:
    return state if state in OVER else _NEXT[state, report]


def is_live(task: Attempt) -> bool:
    """Whether it may be running, for all that is known."""
    return task.state not in OVER or task.lingering


def unreachable_since(task: Attempt) -> float:
    """0 unless it may be running, and cannot be reached."""
    if task.lingering:
        return task.lingering_unreachable_at
    return task.unreachable_at if task.state == UNREACHABLE else 0


def must_die(task: Attempt) -> bool:
    return task.lingering or (bool(task.stop_reason) and task.state not in OVER)


def is_unconfirmed_launch(task: Attempt) -> bool:
    """Whether it is launching, and Mesos has yet to show that the launch arrived."""
    return task.state == LAUNCHING and not task.may_have_started


def is_unsettled(task: Attempt) -> bool:
    """Whether it may be running, and is not simply running as it should."""
    if (state := task.state) in OVER:
        return task.lingering
    return state != RUNNING or bool(task.stop_reason)


def reason_name(reason: Reason.ValueType) -> str | None:
    if not reason:
        return None
    return Reason.Name(reason).lower() if reason in Reason.values() else f"reason_{reason}"
