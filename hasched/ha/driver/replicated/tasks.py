"""A framework's tasks: their records, and which updates the framework gets.

`TaskTracker` decides what is true of a task. This turns its verdicts into updates, so that each
launch gets one terminal update, and no update comes twice.
"""

import base64
import json
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from hasched.ha.dicts import Message
from hasched.ha.driver.operations import PARTITION_AWARE_STATES, never_started, own_status
from hasched.ha.driver.replicated.launches import RequestedTask
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.log.table import edit
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.lifecycle import (
    KILLED,
    LOST,
    OVER,
    SIGNS_OF_LIFE,
    UNREACHABLE,
    TaskState,
    is_live,
    reason_name,
)
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.status import Report, Update, read_update
from hasched.ha.tasks.tracker import TaskTracker
from hasched.ha.tasks.work_queue import WorkQueue
from hasched.ha.transaction import Effects, Transaction
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.driver_pb2 import Launch
from hasched.proto.records_pb2 import Attempt, Reason

# A master's answer can tell of a task's end before the agent's own update, which alone has the
# task's data, and which the agent sends again as soon as the framework subscribes.
AGENT_UPDATE_TIMEOUT_S = 15.0
# More tries than this within one epoch suggest that the master cannot read the call.
MAX_RESENDS = 5
SHUTDOWN_GRACE_S = 5.0  # Mesos's default

_STATES = dict(mesos.TaskState.items())
_SOURCES = dict(mesos.TaskStatus.Source.items())
_REASONS = dict(mesos.TaskStatus.Reason.items())
_AGENTS_OUTCOMES = ("TASK_FINISHED", "TASK_FAILED", "TASK_KILLED")
_REPEATS = ("REASON_RECONCILIATION", "REASON_AGENT_REREGISTERED", "REASON_SLAVE_REREGISTERED")


class News(NamedTuple):
    """An update for the framework."""

    task_id: str
    status: Message
    is_stored: bool = True  # otherwise it only answers the framework's own question


def parse_status(status: Message) -> Update:
    report, reason = _report_and_reason(
        _STATES.get(status.get("state", "")),
        _SOURCES.get(status.get("source", "")),
        _REASONS.get(status.get("reason", "")),
    )
    task_id, agent_id = status["task_id"]["value"], status.get("agent_id", {}).get("value", "")
    return Update(task_id, agent_id, report, base64.b64decode(status.get("uuid", "")), reason)


@cache
def _report_and_reason(
    state: mesos.TaskState.ValueType | None,
    source: mesos.TaskStatus.Source.ValueType | None,
    reason: mesos.TaskStatus.Reason.ValueType | None,
) -> tuple[Report, Reason.ValueType]:
    update = read_update(mesos.TaskStatus(state=state, source=source, reason=reason))
    return update.report, update.reason


class FrameworkTasks:
    """The driver's `TaskOwner`, where most methods are described."""

    def __init__(
        self,
        tables: FrameworkTables,
        transaction: Transaction[Effects[Any]],
        session: Session,
        *,
        is_partition_aware: bool,
    ) -> None:
        self._tables = tables
        self._transaction = transaction
        self._session = session
        self._is_aware = is_partition_aware
        self.tasks = tables.tasks
        self.tracker = TaskTracker(tables, transaction, session, self)
        self.reviews: WorkQueue[str] = WorkQueue()
        self.news: deque[News] = deque()
        self.never_arrived: list[str] = []  # for `Offers`, which sends these launches again
        self._status: Message = {}  # the one that the tracker is applying
        self._asked: set[str] = set()  # by the framework
        self._unreachable_statuses: dict[str, Message] = {}
        self._early_outcomes: dict[str, tuple[float, Message]] = {}
        self._resends: dict[str, int] = {}

    # What the framework asks for.

    def record_launch(self, task: RequestedTask, operation: str) -> None:
        subscription = self._session.subscription
        record = Attempt(
            id=task.id,
            agent_id=task.agent_id,
            executor_id=task.executor_id,
            master_id=subscription.master_id if subscription else "",
            epoch=self._session.epoch,
            stream=subscription.stream if subscription else 0,
            generation=self._tables.cluster.generation,
            launched_at=self._transaction.now,
        )
        launch = Launch(task_id=task.id, work_digest=task.work_digest, operation=operation)
        self._tables.launches.put(task.id, launch)
        self.tracker.reconciler.reset_backoff(task.id)
        self._put(record)

    def kill(self, task_id: str) -> bool:
        """False if the task has no record."""
        if (task := self.tasks.get(task_id)) is None:
            return False
        if task.state not in OVER and not task.stop_reason:
            task = edit(task)
            task.stop_reason = records.KILL_REQUESTED
            self._put(task)
            if self._tables.launches[task_id].awaits_offer:
                self.drop(task_id, "")
        return True

    def ask(self, task_id: str, agent_id: str) -> None:
        """The framework gets the master's answer, unless that would be a false or second end."""
        self._asked.add(task_id)
        self.tracker.reconciliation.ask(task_id, self.agent_of(task_id) or agent_id)

    def drop(self, task_id: str, why: str) -> None:
        """Ends a task that never started."""
        task = edit(self.tasks[task_id])
        if task.stop_reason:
            status = self._own_status(task, "TASK_KILLED", "It was killed before it started")
            self._end(task, KILLED, task.stop_reason, status)
        else:
            ids = {"value": task.id}, {"value": task.agent_id}
            self._end(task, LOST, records.NEVER_STARTED, never_started(*ids, self._is_aware, why))

    # What Mesos says.

    def receive(self, status: Message, update: Update) -> None:
        task_id, task = update.task_id, self.tasks.get(update.task_id)
        if task is None and (update.uuid or update.report in SIGNS_OF_LIFE):
            task = self._adopt(update)
        self._status = status
        self._unreachable_statuses.pop(task_id, None)
        if task is not None and task.state not in OVER and not update.uuid:
            if (weighed := self._weigh_answer(task, status, update)) is None:
                self.tracker.reconciliation.answered(task_id)
                return
            update = weighed
        told = len(self.news)
        self.tracker.receive(update)
        if task_id in self._asked and not update.uuid:
            self._asked.discard(task_id)
            is_live_task = task is not None and task.state not in OVER
            is_answer = task is None or (is_live_task and self._is_reportable(status, update))
            if is_answer and len(self.news) == told:
                self.news.append(News(task_id, self._for_framework(status), is_stored=False))

    def review(self, task_id: str) -> None:
        due_at, status = self._early_outcomes.get(task_id, (0, None))
        if status is not None and self._transaction.now >= due_at:
            self._status = status
            self.tracker.receive(parse_status(status))
        elif status is not None:
            self.reviews.add_at(due_at, task_id)
        if (again_at := self.tracker.review(task_id)) is not None:
            self.reviews.add_at(again_at, task_id)

    def end_all(self, message: str) -> None:
        for task in [edit(self.tasks[task_id]) for task_id in self._tables.live]:
            if task.state not in OVER:
                status = self._own_status(task, "TASK_GONE", message)
                self._end(task, LOST, records.FRAMEWORK_REMOVED, status)

    def _weigh_answer(self, task: Attempt, status: Message, update: Update) -> Update | None:
        """For the master's own word on a live task. Returns what the tracker is to be told."""
        if update.report not in SIGNS_OF_LIFE and self._tables.launches[task.id].awaits_offer:
            if update.report is not Report.NOT_FOUND:
                self.drop(task.id, "its launch did not reach Mesos, and its agent is lost")
            return None
        if status.get("state") in _AGENTS_OUTCOMES and status.get("reason") in _REPEATS:
            due_at = self._transaction.now + AGENT_UPDATE_TIMEOUT_S
            self._early_outcomes.setdefault(task.id, (due_at, status))
            self.reviews.add(task.id)
            return Update(task.id, task.agent_id, Report.STARTING)
        if update.report not in SIGNS_OF_LIFE and task.id in self._early_outcomes:
            self._status = self._early_outcomes[task.id][1]  # its agent will send nothing now
            return parse_status(self._status)
        return update

    def _is_reportable(self, status: Message, update: Update) -> bool:
        if update.report is Report.UNREACHABLE:
            return self._is_aware and update.task_id in self._session.confirmed_unreachable
        return update.report in SIGNS_OF_LIFE and status.get("state") not in _AGENTS_OUTCOMES

    def _adopt(self, update: Update) -> Attempt:
        """For a task from before the store was made, or that a restored backup lacks."""
        self.record_launch(RequestedTask(update.task_id, update.agent_id, "", b""), "")
        task = edit(self.tasks[update.task_id])
        task.adopted = task.may_have_started = True
        self._put(task)
        return task

    # The TaskOwner's questions.

    def unsettled_ids(self) -> Iterable[str]:
        return self._tables.unsettled

    def live_ids(self) -> Iterable[str]:
        return self._tables.live

    def agent_of(self, task_id: str) -> str | None:
        task = self.tasks.get(task_id)
        return task.agent_id if task and is_live(task) else None

    def is_relied_on(self, task: Attempt) -> bool:
        return task.state not in OVER and not task.stop_reason

    def blocks_replacement(self, task: Attempt) -> bool:
        return False

    def is_kill_paused(self, task: Attempt) -> bool:
        return False

    def kill_held_until(self, task: Attempt) -> float:
        return 0

    def kill_grace_s(self, task: Attempt) -> float | None:
        return None

    def shutdown_grace_s(self, task: Attempt) -> float:
        return SHUTDOWN_GRACE_S

    def shares_executor(self, task: Attempt) -> bool:
        return bool(task.executor_id)  # it may, and only the framework knows

    # The TaskOwner's changes.

    def progressed(self, old: Attempt, task: Attempt, update: Update) -> None:
        self._put(task)
        if task.state == UNREACHABLE:
            self._unreachable_statuses[task.id] = self._status
            if task.id in self._session.confirmed_unreachable:
                self._report_unreachable(task)
            return
        is_back = old.state == UNREACHABLE and self._was_told_unreachable(task.id)
        if update.uuid or (is_back and task.id not in self._early_outcomes):
            self.news.append(News(task.id, self._status))
        elif self._tables.launches[task.id].awaits_offer:
            self._tables.change_launch(task.id, awaits_offer=False)  # it has arrived after all

    def ended(
        self, task: Attempt, state: TaskState, reason: Reason.ValueType, update: Update | None
    ) -> None:
        if update is not None:
            self._end(task, state, reason, self._status)
        elif reason != records.NEVER_STARTED:
            message = f"Mesos does not know the task any more ({reason_name(reason)})"
            self._end(task, state, reason, self._own_status(task, "TASK_GONE", message))
        elif task.stop_reason or not self._tables.launches[task.id].operation:
            self.drop(task.id, "its launch did not reach Mesos")
        elif (resends := self._resends.get(task.id, 0)) >= MAX_RESENDS:
            self.drop(task.id, "Mesos keeps refusing or losing the call; the driver's log says why")
        else:
            self._resends[task.id] = resends + 1
            self._tables.change_launch(task.id, awaits_offer=True)
            self.never_arrived.append(task.id)

    def amended(self, old: Attempt, task: Attempt) -> None:
        self._put(task)

    def finished_late(self, task: Attempt) -> None:
        """The framework has had its one terminal update."""

    def confirmed_unreachable(self, task_id: str) -> None:
        # While the tracker applies an update, the record is not yet stored; `progressed` follows.
        if task_id in self._unreachable_statuses:
            self._report_unreachable(self.tasks[task_id])

    def untracked(self, update: Update) -> None:
        if update.task_id == END_MARKER and self._tables.cluster.expects_strays:
            cluster = edit(self._tables.cluster)
            cluster.expects_strays = False
            self._tables.put_cluster(cluster)

    def shut_down_executor(self, task: Attempt) -> None:
        if not task.executor_id and not task.adopted:  # Mesos's own has its task's ID
            self._transaction.effects.calls.append(ShutDownExecutor(task.id, task.agent_id))

    def review_soon(self, task: Attempt) -> None:
        self.reviews.add(task.id)

    def guarded(self, task: Attempt, work: Callable[[], None]) -> bool:
        work()
        return True

    def _report_unreachable(self, task: Attempt) -> None:
        status = self._unreachable_statuses.pop(task.id)
        if not self._is_aware:
            # To such a framework it is lost, and may be replaced. So it must not run on.
            task = edit(task)
            task.lingering, task.lingering_unreachable_at = True, task.unreachable_at
            task.stop_reason = task.stop_reason or records.REPLACED
            self._end(task, LOST, records.AGENT_UNREACHABLE, status)
        elif not self._was_told_unreachable(task.id):
            # TASK_GONE is terminal, and in answer to a question it can be wrong.
            is_denial = status["state"] == "TASK_GONE"
            self.news.append(
                News(task.id, status | {"state": "TASK_UNKNOWN"} if is_denial else status)
            )

    def _was_told_unreachable(self, task_id: str) -> bool:
        status = json.loads(self._tables.launches[task_id].status or "{}")
        return status.get("state") in ("TASK_UNREACHABLE", "TASK_UNKNOWN")

    def _end(
        self, task: Attempt, state: TaskState, reason: Reason.ValueType, status: Message
    ) -> None:
        task.state, task.reason, task.ended_at = state, reason, self._transaction.now
        self._put(task)
        for memory in (self._unreachable_statuses, self._early_outcomes, self._resends):
            memory.pop(task.id, None)
        self.news.append(News(task.id, self._for_framework(status)))

    def _put(self, task: Attempt) -> None:
        self.tasks.put(task.id, task)
        self.reviews.add(task.id)

    def _own_status(self, task: Attempt, state: str, message: str) -> Message:
        return own_status({"value": task.id}, {"value": task.agent_id}, state, message)

    def _for_framework(self, status: Message) -> Message:
        """The driver is partition-aware, whether or not the framework is."""
        is_unknown_state = not self._is_aware and status.get("state") in PARTITION_AWARE_STATES
        return status | {"state": "TASK_LOST"} if is_unknown_state else status
