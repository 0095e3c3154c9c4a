"""A queue of things to review, with immediate, timed and background entries.

It holds what to look at, never what to do. Each review works out afresh what is needed, so nothing
is lost when the queue goes with its leader.
"""

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# Sweeps seldom find anything to do, so they take a few milliseconds and then leave the loop free.
SWEEP_SLICE = 250
SWEEP_PAUSE_S = 0.01


class WorkQueue(Generic[T]):
    def __init__(self) -> None:
        self._due: OrderedDict[T, None] = OrderedDict()
        self._timers: list[tuple[float, int, T]] = []
        self._earliest: dict[T, float] = {}
        self._timers_set = 0
        self._sweeps: deque[Iterator[T]] = deque()
        self._sweep_at = -math.inf
        self._deferred: list[Iterator[T]] = []
        self._deferred_at = math.inf

    @property
    def has_due(self) -> bool:
        return bool(self._due)

    @property
    def is_sweeping(self) -> bool:
        return bool(self._sweeps or self._deferred)

    @property
    def next_deadline(self) -> float:
        if self._due:
            return -math.inf
        return min(
            self._next_timer, self._deferred_at, self._sweep_at if self._sweeps else math.inf
        )

    @property
    def _next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def is_due(self, item: T) -> bool:
        return item in self._due

    def add(self, item: T) -> None:
        self._due[item] = None

    def add_at(self, when: float, item: T) -> None:
        """Only the earliest time counts; a review that comes too soon sets the later one again."""
        if when < self._earliest.get(item, math.inf):
            self._earliest[item] = when
            self._timers_set += 1
            heapq.heappush(self._timers, (when, self._timers_set, item))

    def sweep(self, items: Iterable[T]) -> None:
        """For many items. The latest sweep goes first, so a small one waits for no large one."""
        self._sweeps.appendleft(iter(items))

    def sweep_last(self, items: Iterable[T], not_before: float) -> None:
        self._deferred.append(iter(items))
        self._deferred_at = min(self._deferred_at, not_before)

    def take(self, now: float, most: int) -> Iterator[T]:
        """Also yields what is added along the way."""
        if now >= self._deferred_at:
            self._sweeps += self._deferred
            self._deferred, self._deferred_at = [], math.inf
        slice_left = SWEEP_SLICE
        for _ in range(most):
            if self._due:
                yield self._due.popitem(last=False)[0]
            elif self._next_timer <= now:
                when, _, item = heapq.heappop(self._timers)
                if self._earliest.get(item) == when:
                    del self._earliest[item]
                    yield item
            elif not self._sweeps or now < self._sweep_at:
                return
            elif (swept := next(self._sweeps[0], None)) is None:
                self._sweeps.popleft()
            else:
                if (slice_left := slice_left - 1) == 0:
                    self._sweep_at = now + SWEEP_PAUSE_S
                yield swept
