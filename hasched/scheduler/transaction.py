"""What a step may change: records, effects, and the queues of work that follows from them."""

import itertools
import traceback
from collections.abc import Callable
from typing import ParamSpec

from hasched.ha import transaction
from hasched.ha.tasks.work_queue import WorkQueue
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import JobSubject, Subject
from hasched.scheduler.model.effects import Effects
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.view import View

P = ParamSpec("P")

SWEEP_DELAY_S = 0.3


class Transaction(transaction.Transaction[Effects]):
    view: View  # the scheduler replaces it when the time or the subscription changes

    def __init__(self, state: State, launch_queue: LaunchQueue) -> None:
        super().__init__(state, Effects())
        self.state = state
        self.work_queue: WorkQueue[Subject] = WorkQueue()
        self.launch_queue = launch_queue
        # Not stored, so that the next leader, perhaps a corrected release, tries these jobs again.
        self.faults: dict[str, str] = {}
        self.ranks_opened: dict[str, int] = {}  # by service: the ranks below this have a record
        self.on_task_end: list[Callable[[Attempt], None]] = []
        self._serials = itertools.count(1)

    @property
    def sweep_start_at(self) -> float:
        """When to begin going over a large state, so that a new leader first gets to launch."""
        is_large = len(self.state.attempts) > self.view.limits.tasks_per_reconcile
        return self.now + (SWEEP_DELAY_S if is_large else 0)

    def new_serial(self) -> str:
        """Each epoch of each store has one leader, so no serial is ever made twice."""
        return f"{self.view.identity.store_id}-{self.view.epoch}-{next(self._serials)}"

    def review_job(self, name: str) -> None:
        self.work_queue.add(JobSubject(name))

    def review_rank(self, rank: RankId) -> None:
        """Queues the rank for review, and its job after it."""
        self.work_queue.add(rank)
        self.work_queue.add(JobSubject(rank.job))

    def is_due_or_wait(self, when: float, subject: Subject) -> bool:
        """Whether that time has come. If not, the subject is reviewed again then."""
        if when > self.now:
            self.work_queue.add_at(when, subject)
        return when <= self.now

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
