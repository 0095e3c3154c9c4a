"""What the leader has yet to look at: now, at a set time, or whenever there is room.

It holds subjects, never actions. Each review works out afresh what is needed, so losing the
agenda with its leader loses nothing.
"""

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hasched.scheduler.model.index import Index


class JobSubject(NamedTuple):
    job: str


class RankSubject(NamedTuple):
    job: str
    run: int
    number: int


class AttemptSubject(NamedTuple):
    job: str
    task_id: str


# Tuples of equal values are equal whatever their class, so the next three carry a tag.


class MessageSubject(NamedTuple):
    job: str
    task_id: str
    tag: str = "messages"


class VolumeSubject(NamedTuple):
    job: str
    volume_id: str
    tag: str = "volume"


class ExecutorSubject(NamedTuple):
    job: str
    executor_id: str
    tag: str = "executor"


Subject = (
    JobSubject | RankSubject | AttemptSubject | MessageSubject | VolumeSubject | ExecutorSubject
)

# Sweeps seldom find anything to do, so they take a few milliseconds and then leave the loop free.
SWEEP_SLICE = 250
SWEEP_PAUSE_S = 0.01


def ranks_of(index: Index, job: str, *, only_vacant: bool = False) -> Iterator[Subject]:
    for number, run in list(index.of_job(job).by_run.items()):
        for rank in list(run.vacant if only_vacant else run.ranks):
            yield RankSubject(job, number, rank)


class WorkQueue:
    def __init__(self) -> None:
        self._due: OrderedDict[Subject, None] = OrderedDict()
        self._timers: list[tuple[float, int, Subject]] = []
        self._earliest: dict[Subject, float] = {}
        self._timers_set = 0
        self._sweeps: deque[Iterator[Subject]] = deque()
        self._sweep_at = -math.inf
        self._chores: list[Iterator[Subject]] = []
        self._chores_at = math.inf

    @property
    def has_due(self) -> bool:
        return bool(self._due)

    @property
    def is_sweeping(self) -> bool:
        return bool(self._sweeps or self._chores)

    @property
    def next_deadline(self) -> float:
        if self._due:
            return -math.inf
        return min(self._next_timer, self._chores_at, self._sweep_at if self._sweeps else math.inf)

    @property
    def _next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def is_due(self, subject: Subject) -> bool:
        return subject in self._due

    def add(self, subject: Subject) -> None:
        self._due[subject] = None

    def add_at(self, when: float, subject: Subject) -> None:
        """Only the earliest time counts; a review that comes too soon sets the later one again."""
        if when < self._earliest.get(subject, math.inf):
            self._earliest[subject] = when
            self._timers_set += 1
            heapq.heappush(self._timers, (when, self._timers_set, subject))

    def sweep(self, subjects: Iterable[Subject]) -> None:
        """For many subjects. The latest sweep goes first, so a small job waits for no large one."""
        self._sweeps.appendleft(iter(subjects))

    def sweep_last(self, subjects: Iterable[Subject], not_before: float) -> None:
        self._chores.append(iter(subjects))
        self._chores_at = min(self._chores_at, not_before)

    def take(self, now: float, most: int) -> Iterator[Subject]:
        """Also yields what is added along the way."""
        if now >= self._chores_at:
            self._sweeps += self._chores
            self._chores, self._chores_at = [], math.inf
        slice_left = SWEEP_SLICE
        for _ in range(most):
            if self._due:
                yield self._due.popitem(last=False)[0]
            elif self._next_timer <= now:
                when, _, subject = heapq.heappop(self._timers)
                if self._earliest.get(subject) == when:
                    del self._earliest[subject]
                    yield subject
            elif not self._sweeps or now < self._sweep_at:
                return
            elif (swept := next(self._sweeps[0], None)) is None:
                self._sweeps.popleft()
            else:
                if (slice_left := slice_left - 1) == 0:
                    self._sweep_at = now + SWEEP_PAUSE_S
                yield swept
