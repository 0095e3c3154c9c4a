"""What task tracking leaves to the application: storing a task, and what its fate means.

A task's record is an `Attempt`. Task tracking uses its fields about Mesos, and none about jobs.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LOST, TaskState
from hasched.ha.tasks.status import Update
from hasched.proto.records_pb2 import Attempt, Reason


class TaskOwner(Protocol):
    @property
    def tasks(self) -> Mapping[str, Attempt]: ...

    # Questions.

    def unsettled_ids(self) -> Iterable[str]:
        """The tasks for which `is_unsettled` holds. Reconciliation asks about them first."""

    def live_ids(self) -> Iterable[str]:
        """Every task that may be running."""

    def agent_of(self, task_id: str) -> str | None:
        """The ID of its agent, if it may be running."""

    def is_relied_on(self, task: Attempt) -> bool:
        """Whether the application counts on it, and would start its work again if it ended."""

    def blocks_replacement(self, task: Attempt) -> bool:
        """For one that shows life after its end: whether other work waits for it to die."""

    def is_kill_paused(self, task: Attempt) -> bool: ...

    def kill_held_until(self, task: Attempt) -> float:
        """For one that must die: it is left alone until this time, and is then reviewed again."""

    def kill_grace_s(self, task: Attempt) -> float | None:
        """The grace period for a KILL. None leaves it to the task's launch."""

    def shutdown_grace_s(self, task: Attempt) -> float:
        """How long it may live on once its executor has been told to shut down."""

    def shares_executor(self, task: Attempt) -> bool: ...

    # Changes. Each of the first three stores `task`, and has it reviewed if it is unsettled.

    def progressed(self, old: Attempt, task: Attempt, update: Update) -> None:
        """A new update has left it live."""

    def ended(
        self, task: Attempt, state: TaskState, reason: Reason.ValueType, update: Update | None
    ) -> None:
        """Sets its final state. With no update, Mesos has reported no end, and never will."""

    def amended(self, old: Attempt, task: Attempt) -> None:
        """It had ended, and its record has gained detail, or `lingering` has changed."""

    def finished_late(self, task: Attempt) -> None:
        """It was recorded as over, and has now finished. This may change `task`."""

    def confirmed_unreachable(self, task_id: str) -> None:
        """The leading master cannot say what has become of it, so it may be replaced."""

    def untracked(self, update: Update) -> None:
        """Takes an update about a task that has no record."""

    def shut_down_executor(self, task: Attempt) -> None:
        """For a task that a KILL cannot reach, or that its custom executor does not stop."""

    def review_soon(self, task: Attempt) -> None:
        """Has `TaskTracker.review` called for it."""

    def guarded(self, task: Attempt, work: Callable[[], None]) -> bool:
        """Does some work on a task. False if that failed, and has been undone."""


def write_off(owner: TaskOwner, task: Attempt, reason: Reason.ValueType) -> None:
    """Records a live task as over, though Mesos has reported no end."""
    changed = edit(task)
    if task.lingering:
        changed.lingering = False
        owner.amended(task, changed)
    else:
        owner.ended(changed, LOST, reason, None)
