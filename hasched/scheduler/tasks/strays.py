"""Keeps track of strays from Mesos's updates. A stray holds its rank until it is known to be over.

A leader hears of new ones from reconciliation. So after a restore, when some are to be expected,
nothing is launched until a leader has asked.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import FORGET_AGENT_AFTER_S, SIGNS_OF_LIFE
from hasched.ha.tasks.reconciliation import END_MARKER, Reconciliation
from hasched.ha.tasks.status import Report, Update
from hasched.ha.tasks.unreachable import UnreachableTracker
from hasched.proto.records_pb2 import AGENT_UNREACHABLE, Stray
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.model.task_ids import place_of


class StrayTracker:
    def __init__(
        self,
        context: Context,
        launch_queue: LaunchQueue,
        unreachable: UnreachableTracker,
        reconciliation: Reconciliation,
    ) -> None:
        self._context = context
        self._strays = context.state.strays
        self._launch_queue = launch_queue
        self._unreachable = unreachable
        self._reconciliation = reconciliation
        # Strays that a master denies knowing, and the confirmation that it leads which they await.
        self._denied: dict[str, int] = {}

    def stream_changed(self) -> None:
        self._denied.clear()

    def master_confirmed(self, ticket: int) -> None:
        for task_id in [task for task, needed in self._denied.items() if needed <= ticket]:
            self._forget(task_id)

    def observe(self, update: Update) -> None:
        """Takes an update about a task that has no attempt."""
        context, task_id, report = self._context, update.task_id, update.report
        if task_id == END_MARKER:
            if context.state.cluster.expects_strays:
                cluster = edit(context.state.cluster)
                cluster.expects_strays = False
                context.state.put_cluster(cluster)
            return
        if report is not Report.NOT_FOUND:
            self._denied.pop(task_id, None)
        if (stray := self._strays.get(task_id) or self._discover(update)) is None:
            return
        if report in SIGNS_OF_LIFE:
            self._unreachable.forget(task_id)
            self._set_unreachable_at(stray, 0)
            # It may be a late copy, of a task that has ended and been forgotten.
            if update.uuid:
                self._reconciliation.verify(task_id, stray.agent_id)
        elif report is Report.UNREACHABLE or (report is Report.NOT_FOUND and stray.was_unreachable):
            # A master never learns of a launch that reached its agent as that came back.
            self._mark_unreachable(stray)
        elif report is Report.NOT_FOUND and stray.master_id != self._master_id:
            self._denied.setdefault(task_id, context.session.confirm_master())
        else:
            self._forget(task_id)

    @property
    def _master_id(self) -> str:
        return self._context.subscription.master_id if self._context.subscription else ""

    def _discover(self, update: Update) -> Stray | None:
        context = self._context
        # At other times, this is an answer about a task that has just ended and been forgotten.
        is_cut_off = update.reason == AGENT_UNREACHABLE and context.awaits_strays
        if update.report not in SIGNS_OF_LIFE and not is_cut_off:
            return None
        if len(self._strays) >= context.limits.strays:
            return None
        stray = Stray(id=update.task_id, agent_id=update.agent_id, master_id=self._master_id)
        self._put(stray)
        what = "stray task, unless this update is stale" if update.uuid else "stray task"
        context.note(what, alarming=True, task=stray.id)
        return stray

    def _mark_unreachable(self, stray: Stray) -> None:
        now, place = self._context.now, place_of(stray.id)
        rank = self._context.state.rank(*place) if place else None
        if 0 < stray.unreachable_at < now - FORGET_AGENT_AFTER_S and (not rank or rank.holder):
            self._forget(stray.id)  # Mesos has forgotten its agent, and no rank waits for it
        else:
            self._set_unreachable_at(stray, stray.unreachable_at or now)
            self._unreachable.report(stray.id, stray.master_id)

    def _set_unreachable_at(self, stray: Stray, at: float) -> None:
        if stray.unreachable_at != at:
            stray = edit(stray)
            stray.unreachable_at, stray.was_unreachable = at, True
            self._put(stray)

    def _put(self, stray: Stray) -> None:
        self._strays.put(stray.id, stray)
        self._context.review_rank_of(stray.id)
        if place := place_of(stray.id):
            self._launch_queue.withdraw(*place)  # at once, as its review may come after an offer

    def _forget(self, task_id: str) -> None:
        self._denied.pop(task_id, None)
        if self._strays.get(task_id):
            self._unreachable.forget(task_id)
            self._strays.delete(task_id)
            self._context.review_rank_of(task_id)
