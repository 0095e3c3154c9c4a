"""What the parts of the scheduler share during one epoch."""

import traceback
from collections.abc import Callable, Sequence
from typing import ParamSpec

from hasched.ha.mesos.session_events import Subscribed
from hasched.ha.tasks.session import Session
from hasched.ha.transaction import Transaction
from hasched.scheduler.memory.maintenance import Maintenance
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.memory.prerequisites import Prerequisites
from hasched.scheduler.memory.subjects import JobSubject, RankSubject, WorkQueue
from hasched.scheduler.memory.waiting import Moves
from hasched.scheduler.model.effects import Effects
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_ids import place_of

P = ParamSpec("P")

HEAD_START_S = 0.3


class Context(Transaction[Effects]):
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
        super().__init__(state, Effects())
        self.state = state
        self.session = Session(epoch, self)
        self.store_id = store_id
        self.first_framework_id = framework_id
        self.epoch = epoch
        self.limits = limits
        self.work_queue = WorkQueue()
        self.subscribed_at = 0.0
        self.prerequisites = Prerequisites(state, roles)
        self.maintenance = Maintenance(state)
        self.offer_cache = OfferCache()
        # Not stored, so that the next leader, perhaps a mended release, tries these jobs again.
        self.faults: dict[str, str] = {}
        self.strays = state.strays
        # By service and rank, since when it has waited for nothing but room.
        self.queued_since: dict[str, dict[int, float]] = {}
        self.moves = Moves()
        # These belong to the present step.
        self.by = ""  # who made the request that is being carried out
        self._serials = 0

    @property
    def subscription(self) -> Subscribed | None:
        return self.session.subscription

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

    def guard(self, job: str, work: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> bool:
        """Does some of a job's work. If that raises, undoes it and sets the job aside."""
        savepoint = self.savepoint()
        try:
            work(*args, **kwargs)
        except Exception as error:
            self.roll_back(savepoint)
            if job not in self.faults:
                self.effects.set_aside.append(job)
                self.note("job set aside", alarming=True, job=job, trace=traceback.format_exc())
            self.faults[job] = f"{type(error).__name__}: {error}"
            return False
        return True
