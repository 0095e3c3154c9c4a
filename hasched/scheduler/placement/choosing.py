"""Chooses among the offers at hand for one queue's ranks, or decides to wait for better ones.

On a busy cluster, offers come from one agent at a time. Taking the first that fits would put a
retry back where it failed, and a whole service in one zone. So a rank waits, for a bounded time,
while a better agent is known to have room, or to run batch tasks that will leave room.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from hasched.proto.records_pb2 import Rank
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue, Queue
from hasched.scheduler.memory.offer_cache import FRESH_FOR_S, Delay
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement.failing_agents import MAX_FAILED_ON
from hasched.scheduler.placement.fitting import (
    MAX_AGENTS_EMPTIED,
    MAX_AGENTS_SEARCHED,
    Fit,
    Ranking,
    Spot,
)

# Room that Mesos has not offered within this time has gone to others.
OFFER_COMES_WITHIN_S = 5.0
SPREAD_WAIT_S = 5.0
# After a wait for an even spread that came to nothing, offers are taken as they come for this long.
SPREAD_PAUSE_S = 25.0
# To keep off an agent where it failed. A batch rank waits longer, since its retries are counted.
SERVICE_RETRY_WAIT_S = 5.0
BATCH_RETRY_WAIT_S = 60.0
# For an offer that shows the attributes of an agent with tasks from before a rule.
ATTRIBUTES_WAIT_S = 2.0


def failed_on(rank: Rank) -> Sequence[str]:
    return rank.failed_on if rank.failures else ()


class Chooser:
    def __init__(self, context: Context, launch_queue: LaunchQueue, queue: Queue, fit: Fit) -> None:
        self._context = context
        self._launch_queue = launch_queue
        self._queue = queue
        self._fit = fit
        self._searches_left = MAX_AGENTS_SEARCHED
        self._emptyings_left = MAX_AGENTS_EMPTIED
        self._left = 0  # ranks that still need a place
        self._lags_at: dict[int, int] = {}  # by a count of tasks: how many it takes to reach it
        self.has_waited = False
        self.keeps_turn = False  # whether its job should stay first in line for the next offer

    def place(
        self, offers: Sequence[Offer], ranks: Iterable[Rank], waiting: int
    ) -> Iterator[tuple[Rank, Spot]]:
        """`waiting` counts these ranks, and those behind them in the queue."""
        if self._awaits_attributes():
            return
        now, queue, self._left = self._context.now, self._queue, waiting
        good = Ranking(self._fit, [offer for offer in offers if offer.avoided_until <= now])
        avoided = Ranking(self._fit, [offer for offer in offers if offer.avoided_until > now])
        is_refused = self._spoils_spread if self._minds_spread() else None
        self.keeps_turn |= is_refused is not None and queue.spec.kind == "service"
        for rank in ranks if good or avoided else ():
            failures, agents = rank.failures, failed_on(rank)
            if spot := good.take(failures, agents, is_refused):
                queue.waits_since.pop("failures", None)
                if is_refused:
                    queue.waits_since.pop("spread", None)
            elif (
                self.has_waited and self._context.offer_cache.delays[queue.job].reason == "spread"
            ) or not (good or avoided):
                return
            elif self._awaits_other_agent(agents, is_avoided=not good):
                if not agents:
                    return
            else:
                spot = good.take(failures, agents[-1:]) or good.take(failures)
                spot = spot or avoided.take(failures)
            if spot:
                self._left -= 1
                yield rank, spot

    def waits(self, delay: Delay) -> bool:
        """If the delay has yet to end, records it, and has Mesos offer everything again then."""
        if self._context.now >= delay.until:
            return False
        if delay.reason not in self._queue.waits_since:
            self._queue.waits_since[delay.reason] = self._context.now
            self._launch_queue.capacity_freed()  # the better agent's offer may have been declined
        self._launch_queue.revive_at(min(delay.until, self._context.now + OFFER_COMES_WITHIN_S))
        self._context.offer_cache.delays[self._queue.job] = delay
        self.has_waited = self.keeps_turn = True
        return True

    def since(self, reason: str) -> float:
        return self._queue.waits_since.get(reason, self._context.now)

    def retry_wait_ends(self, *, is_avoided: bool) -> float:
        if self._queue.spec.kind != "batch":
            return self.since("failures") + SERVICE_RETRY_WAIT_S
        return math.inf if is_avoided else self.since("failures") + BATCH_RETRY_WAIT_S

    def _awaits_attributes(self) -> bool:
        until = self.since("attributes") + ATTRIBUTES_WAIT_S
        return self._fit.stored.lacks_agents and self.waits(Delay("attributes", until))

    def _awaits_other_agent(self, agents: Sequence[str], *, is_avoided: bool) -> bool:
        has_other = any(agent_id not in agents for agent_id in self._likely_agents)
        until = self.retry_wait_ends(is_avoided=is_avoided)
        return has_other and self.waits(Delay("failures", until))

    @cached_property
    def _likely_agents(self) -> list[str]:
        """Enough of them that any rank finds one where it has not failed, if there is one."""
        known = islice(self._context.offer_cache.newest_first(), MAX_AGENTS_SEARCHED)
        likely = (offer.agent_id for offer in known if self._is_likely(offer, "failures"))
        return list(islice(likely, MAX_FAILED_ON + 1))

    def _minds_spread(self) -> bool:
        spec, waits_since = self._queue.spec, self._queue.waits_since
        if spec.placement.strategy == "pack":
            return False
        # Without batch work to compete with, Mesos offers every agent at once.
        if not spec.placement.by and (
            spec.kind == "batch" or not self._launch_queue.has_batch_work
        ):
            return False
        if self._context.now >= self.since("spread") + SPREAD_WAIT_S + SPREAD_PAUSE_S:
            del waits_since["spread"]
        return self._context.now < self.since("spread") + SPREAD_WAIT_S

    def _spoils_spread(self, offer: Offer) -> bool:
        """Whether too few ranks would be left to bring emptier places up to this one's count."""
        count = self._fit.score(offer)[0]
        if count > 0 and count not in self._lags_at:
            self._lags_at[count] = 0
            for lag in self._lags(count):
                self._lags_at[count] += lag
                if self._lags_at[count] >= self._left:
                    break
        until = self.since("spread") + SPREAD_WAIT_S
        return self._lags_at.get(count, 0) >= self._left and self.waits(Delay("spread", until))

    def _lags(self, count: int) -> Iterator[int]:
        """For each place with fewer tasks that is likely to be offered, how many it lacks."""
        offer_cache, fit = self._context.offer_cache, self._fit
        if (by := self._queue.spec.placement.by) is None:
            for offer in islice(offer_cache.newest_first(), MAX_AGENTS_SEARCHED):
                if (lag := count - fit.score(offer)[0]) > 0 and self._is_likely(offer, "spread"):
                    yield lag
            return
        for value, agent_ids in islice(offer_cache.agents_by(by).items(), MAX_AGENTS_SEARCHED):
            if (lag := count - fit.spread_count(by, value)) > 0:
                offers = filter(None, map(offer_cache.last_offer, agent_ids))
                sample = islice(offers, max(1, self._searches_left // 2))
                if any(self._is_likely(offer, "spread") for offer in sample):
                    yield lag

    def _is_likely(self, offer: Offer, reason: str) -> bool:
        """Whether the agent of this remembered offer should soon offer room for the task."""
        context, spec, agent_id = self._context, self._queue.spec, offer.agent_id
        self._searches_left -= 1
        claim = context.offer_cache.claim
        if offer.avoided_until > context.now or (
            claim and claim.binds(spec) and agent_id in claim.agents
        ):
            return False
        if (objection := self._fit.objection(offer)) is None:
            seen_at = context.offer_cache.seen_at(agent_id)
            is_due = context.now < max(seen_at, self.since(reason)) + OFFER_COMES_WITHIN_S
            is_known = (
                seen_at > context.now - FRESH_FOR_S or agent_id in context.state.index.on_agent
            )
            return is_due and is_known
        # A batch job that waited for tasks to end, only to be spread, would leave room idle.
        if objection.test not in ("resource", "ports") or (spec.kind, reason) == (
            "batch",
            "spread",
        ):
            return False
        self._emptyings_left -= 1
        return self._emptyings_left >= 0 and self._fit.would_fit(offer)
