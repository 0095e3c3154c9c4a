"""Chooses among the offers at hand for one queue's ranks, or decides to wait for better ones.

On a busy cluster, offers come from one agent at a time. Taking the first that fits would put a
retry back where it failed, and a whole service in one zone. So a rank waits, for a bounded time,
while a better agent is known to have room, or to run batch tasks that will leave room.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal

from hasched.proto.records_pb2 import Rank
from hasched.scheduler.memory.launch_queue import Delay, RankQueue
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement.failing_agents import MAX_FAILED_ON
from hasched.scheduler.placement.fitting import (
    MAX_AGENTS_EMPTIED,
    MAX_AGENTS_SEARCHED,
    Assignment,
    Fit,
    Ranking,
)
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.transaction import Transaction

# Room that Mesos has not offered within this time has gone to others.
OFFER_COMES_WITHIN_S = 5.0
SPREAD_WAIT_S = 5.0
# After a wait for an even spread that came to nothing, offers are taken as they come for this long.
SPREAD_PAUSE_S = 25.0
# To keep off an agent where it failed. A batch rank waits longer, since its retries are counted.
SERVICE_RETRY_WAIT_S = 5.0
BATCH_RETRY_WAIT_S = 60.0
# For an offer that shows the attributes of an agent whose tasks are older than a constraint.
ATTRIBUTES_WAIT_S = 2.0


def failed_on(rank: Rank) -> Sequence[str]:
    return rank.failed_on if rank.failures else ()


class Chooser:
    def __init__(self, txn: Transaction, cache: OfferCache, queue: RankQueue, fit: Fit) -> None:
        self._now = txn.now
        self._launch_queue = txn.launch_queue
        self._cache = cache
        self._queue = queue
        self._fit = fit
        self._searches_left = MAX_AGENTS_SEARCHED
        self._emptyings_left = MAX_AGENTS_EMPTIED
        self._unplaced = 0
        # By a count of tasks: how many more it takes to bring every agent or zone up to it.
        self._deficits: dict[int, int] = {}
        self.is_patient = True  # not with room that others were evicted from
        self.has_waited = False
        self.keeps_turn = False  # whether its job should stay first in line for the next offer

    def place(
        self, offers: Sequence[Offer], ranks: Iterable[Rank], waiting: int
    ) -> Iterator[tuple[Rank, Assignment]]:
        """`waiting` counts these ranks, and those behind them in the queue."""
        if self._fit.stored.has_unknown_agents and self.waits("attributes", ATTRIBUTES_WAIT_S):
            return
        now, queue, delays = self._now, self._queue, self._launch_queue.delays
        self._unplaced = waiting
        good = Ranking(self._fit, [offer for offer in offers if offer.avoided_until <= now])
        avoided = Ranking(self._fit, [offer for offer in offers if offer.avoided_until > now])
        is_refused = self._spoils_spread if self._minds_spread() else None
        self.keeps_turn |= is_refused is not None and queue.spec.kind == "service"
        for rank in ranks if good or avoided else ():
            failures, agents = rank.failures, failed_on(rank)
            if chosen := good.take(failures, agents, is_refused):
                queue.waits_since.pop("failures", None)
                if is_refused:
                    queue.waits_since.pop("spread", None)
            elif (self.has_waited and delays[queue.job].reason == "spread") or not (
                good or avoided
            ):
                return
            elif self._awaits_other_agent(agents, only_avoided=not good):
                if not agents:
                    return
            else:
                chosen = good.take(failures, agents[-1:]) or good.take(failures)
                chosen = chosen or avoided.take(failures)
            if chosen:
                self._unplaced -= 1
                yield rank, chosen

    def waits(self, reason: Literal["spread", "failures", "attributes"], most_s: float) -> bool:
        """True until the queue has waited that long for that reason. Offers are kept coming."""
        if (spec := self._queue.spec).kind == "service":
            most_s = min(most_s, spec.update.deadline / 4)  # or the wait makes its rollout overdue
        if self._now >= (until := self._since(reason) + most_s) or not self.is_patient:
            return False
        if reason not in self._queue.waits_since:
            self._queue.waits_since[reason] = self._now
            self._launch_queue.capacity_freed()  # the better agent's offer may have been declined
        self._launch_queue.revive_by(min(until, self._now + OFFER_COMES_WITHIN_S))
        self._launch_queue.delays[self._queue.job] = Delay(reason, until)
        self.has_waited = self.keeps_turn = True
        return True

    def _since(self, reason: str) -> float:
        return self._queue.waits_since.get(reason, self._now)

    def _awaits_other_agent(self, agents: Sequence[str], *, only_avoided: bool) -> bool:
        most_s = math.inf if only_avoided else BATCH_RETRY_WAIT_S
        most_s = most_s if self._queue.spec.kind == "batch" else SERVICE_RETRY_WAIT_S
        has_other = any(agent_id not in agents for agent_id in self._likely_agents)
        return has_other and self.waits("failures", most_s)

    @cached_property
    def _likely_agents(self) -> list[str]:
        """Enough of them that any rank finds one where it has not failed, if there is one."""
        known = islice(self._cache.newest_first(), MAX_AGENTS_SEARCHED)
        likely = (offer.agent_id for offer in known if self._is_likely(offer, "failures"))
        return list(islice(likely, MAX_FAILED_ON + 1))

    def _minds_spread(self) -> bool:
        if not self.is_patient:
            return False
        spec = self._queue.spec
        # Without batch work to compete with, Mesos offers every agent at once.
        competes = spec.kind == "service" and self._launch_queue.batch_queues
        if spec.placement.strategy == "pack" or not (spec.placement.by or competes):
            return False
        if self._now >= self._since("spread") + SPREAD_WAIT_S + SPREAD_PAUSE_S:
            del self._queue.waits_since["spread"]
        return self._now < self._since("spread") + SPREAD_WAIT_S

    def _spoils_spread(self, offer: Offer) -> bool:
        """Whether too few ranks would be left to bring emptier places up to this one's count."""
        count = self._fit.score(offer)[0]
        if count > 0 and count not in self._deficits:
            self._deficits[count] = 0
            for deficit in self._deficits_below(count):
                self._deficits[count] += deficit
                if self._deficits[count] >= self._unplaced:
                    break
        is_uneven = self._deficits.get(count, 0) >= self._unplaced
        return is_uneven and self.waits("spread", SPREAD_WAIT_S)

    def _deficits_below(self, count: int) -> Iterator[int]:
        """For each agent or zone with fewer tasks that is likely to be offered, how many fewer."""
        cache, fit = self._cache, self._fit
        if (by := self._queue.spec.placement.by) is None:
            for offer in islice(cache.newest_first(), MAX_AGENTS_SEARCHED):
                if (fewer := count - fit.score(offer)[0]) > 0 and self._is_likely(offer, "spread"):
                    yield fewer
            return
        for value, agent_ids in islice(cache.agents_by(by).items(), MAX_AGENTS_SEARCHED):
            if (fewer := count - fit.spread_count(by, value)) > 0:
                offers = filter(None, map(cache.last_offer, agent_ids))
                sample = islice(offers, max(1, self._searches_left // 2))
                if any(self._is_likely(offer, "spread") for offer in sample):
                    yield fewer

    def _is_likely(self, offer: Offer, reason: str) -> bool:
        """Whether the agent of this remembered offer should soon offer room for the task."""
        spec, claim, now = self._queue.spec, self._launch_queue.claim, self._now
        self._searches_left -= 1
        is_claimed = claim and claim.excludes(spec) and offer.agent_id in claim.agents
        if offer.avoided_until > now or is_claimed:
            return False
        if offer.role != self._queue.role:  # Mesos offers it to each of our roles in turn
            offer = as_offered_to(self._queue.role, offer)
        if (rejection := self._fit.rejection(offer)) is None:
            since = max(self._cache.seen_at(offer.agent_id), self._since(reason))
            return now < since + OFFER_COMES_WITHIN_S and self._fit.is_agent_present(offer)
        # A batch job that waited for tasks to end, only to be spread, would leave room idle.
        is_wasteful = spec.kind == "batch" and reason == "spread"
        if rejection.test not in ("resource", "ports") or is_wasteful:
            return False
        self._emptyings_left -= 1
        return self._emptyings_left >= 0 and self._fit.would_fit(offer)
