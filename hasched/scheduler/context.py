"""What the parts of the scheduler share during one epoch."""

import traceback
from collections.abc import Callable, Sequence
from typing import ParamSpec

from hasched.scheduler.maintenance import Maintenance
from hasched.scheduler.model.effects import Effects, Note
from hasched.scheduler.model.events import Subscribed
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_ids import place_of
from hasched.scheduler.model.work_queue import JobSubject, RankSubject, WorkQueue
from hasched.scheduler.placement.offer_cache import OfferCache
from hasched.scheduler.prerequisites import Prerequisites
from hasched.scheduler.services.moves import Moves

P = ParamSpec("P")

HEAD_START_S = 0.3


class Context:
    def __init__(
        self,
        state: State,
        store_id: str,
        framework_id: str,
        epoch: int,
        limits: Limits,
        roles: Sequence[str] = ("hasched",),
    ) -> None:
        """The first of `roles` is that of the jobs which name none."""
        self.state = state
        self.store_id = store_id
        self.first_framework_id = framework_id
        self.epoch = epoch
        self.limits = limits
        self.work_queue = WorkQueue()
        self.subscription: Subscribed | None = None
        self.subscribed_at = 0.0
        self.prerequisites = Prerequisites(state, roles)
        self.maintenance = Maintenance(state)
        self.offer_cache = OfferCache()
        # Not stored, so that the next leader, perhaps a mended release, tries these jobs again.
        self.faults: dict[str, str] = {}
        self.strays = state.strays
        # The tasks whose being unreachable the leading master has confirmed, on this stream.
        self.confirmed_unreachable: dict[str, None] = {}
        # By service and rank, since when it has waited for nothing but room.
        self.queued_since: dict[str, dict[int, float]] = {}
        self.moves = Moves()
        # These belong to the present step.
        self.by = ""  # who made the request that is being carried out
        self.now = 0.0
        self.effects = Effects()
        self._serials = 0
        self._tickets = 0

    @property
    def framework_id(self) -> str:
        return self.state.cluster.framework_id or self.first_framework_id

    @property
    def after_head_start(self) -> float:
        """When to begin going over a large state, so that a new leader first gets to launch."""
        is_large = len(self.state.attempts) > self.limits.tasks_per_reconcile
        return self.now + (HEAD_START_S if is_large else 0)

    @property
    def awaits_strays(self) -> bool:
        """Whether any rank may have a stray that Mesos has yet to report."""
        return self.state.cluster.expects_strays

    def review_rank_of(self, task_id: str) -> None:
        if place := place_of(task_id):
            self.work_queue.add(RankSubject(*place))
            self.work_queue.add(JobSubject(place.job))

    def new_serial(self) -> str:
        """One leader has each epoch of each store, so no serial is ever made twice."""
        self._serials += 1
        return f"{self.store_id}-{self.epoch}-{self._serials}"

    def confirm_master(self) -> int:
        """Asks whether this stream's master leads. MasterConfirmed brings the ticket back."""
        self._tickets += 1
        self.effects.confirm_master = self._tickets
        return self._tickets

    def note(self, what: str, *, alarming: bool = False, **details: object) -> None:
        self.effects.notes.append(Note(what, details, alarming))

    def guard(self, job: str, work: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> bool:
        """Does some of a job's work. If that raises, undoes it and sets the job aside."""
        effects = self.effects
        savepoint, calls, notes = self.state.savepoint(), len(effects.calls), len(effects.notes)
        try:
            work(*args, **kwargs)
        except Exception as error:
            self.undo(savepoint, calls, notes)
            if job not in self.faults:
                effects.set_aside.append(job)
                self.note("job set aside", alarming=True, job=job, trace=traceback.format_exc())
            self.faults[job] = f"{type(error).__name__}: {error}"
            return False
        return True

    def undo(self, savepoint: int, calls: int, notes: int) -> None:
        """Back to when there were so many of each. Only the notes of errors stay true."""
        self.state.roll_back(savepoint)
        del self.effects.calls[calls:]
        self.effects.notes[notes:] = [n for n in self.effects.notes[notes:] if "trace" in n.details]
