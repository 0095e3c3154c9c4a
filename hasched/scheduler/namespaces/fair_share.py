"""The order in which namespaces get room.

Those within their guarantee go first, and then the one that has borrowed least for its weight. What
a namespace has borrowed is measured by the resource of which it has the largest share (dominant
resource fairness). Priority orders only a namespace's own jobs, so raising it gains a team nothing.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.usage import Amounts, Quota, add_to
from hasched.scheduler.namespaces.quota import is_within_guarantee, quota_of
from hasched.scheduler.view import View

# A turn may put a namespace this far ahead of the next, since a turn for each task would be slow.
LEEWAY = 0.02


def capacity_of(state: Records, free: Iterable[Offer]) -> Amounts:
    """What our tasks use, and what agents have offered beyond that. Mesos tells no more."""
    capacity: Amounts = {}
    for usage in state.index.totals.by_namespace().values():
        add_to(capacity, usage.used)
    for offer in free:
        add_to(capacity, offer.resources.scalars)
    return capacity


def dominant_share(amounts: Amounts, capacity: Amounts) -> float:
    largest = 0.0
    for name, amount in amounts.items():
        total = capacity.get(name, 0)
        if amount and (share := amount / total if amount < total else 1.0) > largest:
            largest = share
    return largest


def borrowed_share(quota: Quota, use: Amounts, capacity: Amounts) -> float:
    """The dominant share of the part of `use` that is beyond the guarantee, over the weight."""
    borrowed = 0.0 if quota.guarantee.keys() & use.keys() else 1.0
    for name, guaranteed in quota.guarantee.items():
        if use.get(name, 0) > guaranteed:
            borrowed = max(borrowed, 1 - guaranteed / use[name])
    return dominant_share(use, capacity) * borrowed / quota.weight


class Standing(NamedTuple):
    """The lowest is served first."""

    borrows: bool
    share: float  # while it does not borrow: how much of its guarantee it uses


@dataclass(slots=True)
class Turn:
    queue: RankQueue
    most: int  # tasks
    is_guaranteed: bool = False
    served: int = 0  # the caller sets it


@dataclass(slots=True)
class _Contender:
    quota: Quota
    use: Amounts
    queues: deque[RankQueue]


class FairShare:
    """Gives out the turns of one round of offers."""

    def __init__(self, view: View, capacity: Amounts, offers: Sequence[Offer]) -> None:
        self._state = view.state
        self._capacity = capacity
        self._roles = {offer.role for offer in offers}
        self._room: Amounts = {}
        for offer in offers:
            add_to(self._room, offer.resources.scalars)

    def turns(
        self, queues: Iterable[RankQueue], has_no_room: Callable[[RankQueue], bool]
    ) -> Iterator[Turn]:
        """`queues` are in order of priority. One that is served in full gets further turns."""
        contenders: dict[str, _Contender] = {}
        totals = self._state.index.totals
        for queue in queues:
            if (name := queue.spec.namespace) not in contenders:
                quota = quota_of(self._state, name)
                contenders[name] = _Contender(quota, totals.of(name).expected(), deque())
            contenders[name].queues.append(queue)
        heap = [(self._standing(each), n, each) for n, each in enumerate(contenders.values())]
        heapq.heapify(heap)
        while heap:
            standing, position, contender = heapq.heappop(heap)
            queue, turn = contender.queues[0], None
            if not has_no_room(queue):
                most = self._most(contender, standing, heap[0][0] if heap else None, len(heap))
                yield (turn := Turn(queue, most, not standing.borrows))
                add_to(contender.use, queue.cost, turn.served)
                add_to(self._room, queue.cost, -turn.served)
            if turn is None or turn.served < turn.most or not queue.ranks:
                contender.queues.popleft()
            if contender.queues:
                heapq.heappush(heap, (self._standing(contender), position, contender))

    def _standing(self, contender: _Contender, tasks: int = 0) -> Standing:
        """As it is once that many more tasks of its first queue have started."""
        quota, queue, use = contender.quota, contender.queues[0], contender.use
        if tasks:
            add_to(use := use.copy(), queue.cost, tasks)
        next_tasks = queue.spec.instances if queue.spec.gang else 1
        if is_within_guarantee(quota, use, queue.cost, next_tasks):
            return Standing(False, dominant_share(use, quota.guarantee))
        # Having Mesos offer the room to another role takes time, which a small lead is not worth.
        handicap = 1 if queue.role in self._roles else 1 + LEEWAY
        return Standing(True, borrowed_share(quota, use, self._capacity) * handicap)

    def _most(
        self, contender: _Contender, standing: Standing, rival: Standing | None, rivals: int
    ) -> int:
        """Enough tasks to pass the next namespace, and more while there is plenty of room."""
        queue = contender.queues[0]
        if rival is None or queue.spec.gang:
            return max(1, len(queue.ranks))
        fitting = min(self._room.get(name, 0) // amount for name, amount in queue.cost.items())
        plenty = fitting // (4 * rivals)
        bound = Standing(rival.borrows, rival.share * (1 + LEEWAY))
        if not standing.borrows:
            bound = min(bound, Standing(False, math.inf))
        low, high = 1, max(1, min(len(queue.ranks), fitting))
        while low < high:
            middle = min((low + high) // 2, 2 * low)
            now = self._standing(contender, middle)
            if now <= bound or (middle < plenty and now.borrows == standing.borrows):
                low = middle + 1
            else:
                high = middle
        return low
