"""Keeps track of strays: tasks that Mesos reports, and whose launch hasched has no record of.

A stray blocks its rank until it is known to be over. Strays are stored, because Mesos leaves out
unreachable tasks when a new leader asks what is running. A leader hears of new ones from
reconciliation, so after a restore nothing is launched until a leader has asked.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import FORGET_AGENT_AFTER_S, KILLED, SIGNS_OF_LIFE, reason_name
from hasched.ha.tasks.reconciliation import END_MARKER
from hasched.ha.tasks.session import Session
from hasched.ha.tasks.status import Report, Update
from hasched.ha.tasks.tracker import TaskTracker
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Reason, Stray
from hasched.scheduler.model.task_ids import rank_of
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction


def to_attempt(txn: Transaction, stray: Stray, host: str = "") -> Attempt:
    """Deletes the stray, and returns the attempt that the caller completes and stores."""
    job, run, rank = rank_of(stray.id) or ("", 0, 0)
    txn.state.strays.delete(stray.id)
    attempt = Attempt(id=stray.id, job=job, run=run, rank=rank, launched_at=txn.now)
    attempt.agent_id, attempt.host = stray.agent_id, host or stray.agent_id
    attempt.master_id, attempt.generation = stray.master_id, txn.state.cluster.generation
    attempt.adopted = attempt.may_have_started = True
    return attempt


def kill_stray(txn: Transaction, stray: Stray, reason: Reason.ValueType, host: str = "") -> None:
    """As with any task that shows life after its end, its rank waits until it is dead."""
    attempt = to_attempt(txn, stray, host)
    attempt.state, attempt.lingering, attempt.ended_at = KILLED, True, txn.now
    attempt.reason = attempt.stop_reason = reason
    attempt.lingering_unreachable_at = stray.unreachable_at
    attempts.put(txn, attempt)
    txn.note("stopping stray", task=stray.id, reason=reason_name(reason))


class StrayTracker:
    def __init__(self, txn: Transaction, session: Session, tracker: TaskTracker) -> None:
        self._txn = txn
        self._session = session
        self._tracker = tracker
        # Strays that a master denies knowing, each with the ticket that will confirm that it leads.
        self._denied: dict[str, int] = {}

    def stream_changed(self) -> None:
        self._denied.clear()

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._denied.items() if needed <= ticket]:
            self._forget(task_id)

    def observe(self, update: Update) -> None:
        """Takes an update about a task that has no attempt."""
        state, task_id, report = self._txn.state, update.task_id, update.report
        if task_id == END_MARKER:
            if state.cluster.expects_strays:
                cluster = edit(state.cluster)
                cluster.expects_strays = False
                state.put_cluster(cluster)
            return
        if report is not Report.NOT_FOUND:
            self._denied.pop(task_id, None)
        if (stray := state.strays.get(task_id) or self._discover(update)) is None:
            return
        if report in SIGNS_OF_LIFE:
            self._tracker.unreachable.forget(task_id)
            self._set_unreachable_at(stray, 0)
            # The update may be a late copy, about a task that has ended and been forgotten.
            if update.uuid:
                self._tracker.reconciliation.verify(task_id, stray.agent_id)
        elif report is Report.UNREACHABLE or (report is Report.NOT_FOUND and stray.was_unreachable):
            # A master never learns of a launch that reached its agent as that came back.
            self._mark_unreachable(stray)
        elif report is Report.NOT_FOUND and stray.master_id != self._master_id:
            self._denied.setdefault(task_id, self._session.confirm_master())
        else:
            self._forget(task_id)

    @property
    def _master_id(self) -> str:
        return self._session.subscription.master_id if self._session.subscription else ""

    def _discover(self, update: Update) -> Stray | None:
        txn = self._txn
        # At other times, this is an answer about a task that has just ended and been forgotten.
        is_cut_off = update.reason == records.AGENT_UNREACHABLE and txn.state.cluster.expects_strays
        may_be_live = update.report in SIGNS_OF_LIFE or is_cut_off
        if not may_be_live or len(txn.state.strays) >= txn.view.limits.strays:
            return None
        stray = Stray(id=update.task_id, agent_id=update.agent_id, master_id=self._master_id)
        self._put(stray)
        what = "stray task, unless this update is stale" if update.uuid else "stray task"
        txn.note(what, alarming=True, task=stray.id)
        return stray

    def _mark_unreachable(self, stray: Stray) -> None:
        now, rank_id = self._txn.now, rank_of(stray.id)
        rank = self._txn.state.rank(*rank_id) if rank_id else None
        if 0 < stray.unreachable_at < now - FORGET_AGENT_AFTER_S and (not rank or rank.holder):
            self._forget(stray.id)  # Mesos has forgotten its agent, and no rank waits for it
        else:
            self._set_unreachable_at(stray, stray.unreachable_at or now)
            self._tracker.unreachable.report(stray.id, stray.master_id)

    def _set_unreachable_at(self, stray: Stray, at: float) -> None:
        if stray.unreachable_at != at:
            stray = edit(stray)
            stray.unreachable_at, stray.was_unreachable = at, True
            self._put(stray)

    def _put(self, stray: Stray) -> None:
        self._txn.state.strays.put(stray.id, stray)
        if rank := rank_of(stray.id):
            self._txn.review_rank(rank)
            self._txn.launch_queue.withdraw(rank)  # at once, as its review may come after an offer

    def _forget(self, task_id: str) -> None:
        self._denied.pop(task_id, None)
        if task_id in self._txn.state.strays:
            self._tracker.unreachable.forget(task_id)
            self._txn.state.strays.delete(task_id)
            if rank := rank_of(task_id):
                self._txn.review_rank(rank)
