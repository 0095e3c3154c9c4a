"""What each agent last had to spare, as seen while ranks were waiting.

It explains a wait, and shows where a task or a gang could fit soon. Nothing is launched from it.
"""

import math
from collections import OrderedDict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hasched.scheduler.model.groups import Groups
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Resources, thousandths
from hasched.spec.job import Job as Spec

# Three times the longest gap between REVIVEs.
FRESH_FOR_S = 180.0
# Longer than the longest gap between REVIVEs.
LARGEST_KEPT_S = 90.0
MAX_GROUPINGS = 32


class Claim(NamedTuple):
    """Agents that are kept for a gang; `placement.claims` says why."""

    job: str
    priority: int
    agents: frozenset[str]

    def binds(self, spec: Spec) -> bool:
        return spec.kind == "batch" and spec.priority <= self.priority


class Delay(NamedTuple):
    """Why placement last passed over room that a job could have used."""

    reason: Literal["spread", "failures", "attributes", "reserving", "withheld"]
    until: float


class OfferCache:
    def __init__(self) -> None:
        self.claim: Claim | None = None
        self.has_seen_gpus = False
        self.delays: dict[str, Delay] = {}  # by job
        self._seen: OrderedDict[str, tuple[Offer, float]] = OrderedDict()
        self._largest: dict[str, tuple[Resources, float]] = {}
        self._groupings: dict[str, Groups[str | None, str]] = {}

    def see(self, offer: Offer, now: float) -> None:
        """Shows the offer itself, and so what is being taken from it, until `record`."""
        self.has_seen_gpus |= offer.has_gpus
        if self._groupings:
            self._regroup(self.last_offer(offer.agent_id), offer)
        self._seen[offer.agent_id] = offer, now
        self._seen.move_to_end(offer.agent_id)

    def record(self, offers: Sequence[Offer], now: float, in_use: Container[str]) -> None:
        for offer in offers:
            # Not the offer itself, which would keep the whole event that it came in alive.
            self.see(offer.copy(), now)
        self._prune(now, in_use, len(offers))

    def note_size(self, offer: Offer, now: float, *, was_used: bool) -> None:
        """A quota trims each offer to what the others leave, so the last may show too little."""
        resources, (largest, seen_at) = (
            offer.resources,
            self._largest.get(offer.agent_id, (None, 0)),
        )
        if (
            was_used
            or largest is None
            or seen_at < now - LARGEST_KEPT_S
            or any(amount > largest.free(name) for name, amount in resources.scalars.items())
            or resources.scalars == largest.scalars
        ):
            self._largest[offer.agent_id] = resources.copy(), now

    def forget_sizes(self) -> None:
        self._largest.clear()

    def at_largest(self, offer: Offer, now: float) -> Offer:
        """As it would be with the most that its agent has offered since our last launch there."""
        largest, seen_at = self._largest.get(offer.agent_id, (None, 0))
        if largest is None or seen_at < now - LARGEST_KEPT_S:
            return offer
        offer = offer.copy()
        for name, amount in largest.scalars.items():
            offer.resources.scalars[name] = max(amount, offer.resources.free(name))
        return offer

    def give_back(self, agent_id: str, amounts: Mapping[str, float], now: float) -> None:
        """For a task that has ended, until an offer shows what it has freed."""
        if offer := self.last_offer(agent_id):
            freed = {name: thousandths(amount) for name, amount in amounts.items()}
            offer.resources.add(freed, ())
            self._seen[agent_id] = offer, now
            if largest := self._largest.get(agent_id):
                largest[0].add(freed, ())

    def lose(self, agent_id: str) -> None:
        """For an agent that has become unreachable: its last offer shows no room any more."""
        if offer := self.last_offer(agent_id):
            self._seen[agent_id] = offer, -math.inf

    def last_offer(self, agent_id: str) -> Offer | None:
        seen = self._seen.get(agent_id)
        return seen[0] if seen else None

    def seen_at(self, agent_id: str) -> float:
        seen = self._seen.get(agent_id)
        return seen[1] if seen else -math.inf

    def fresh(self, now: float) -> Iterator[Offer]:
        since = now - FRESH_FOR_S
        return (offer for offer, seen_at in self._seen.values() if seen_at > since and offer.id)

    def newest_first(self) -> Iterator[Offer]:
        return (offer for offer, _ in reversed(self._seen.values()))

    def agents_by(self, attribute: str) -> Groups[str | None, str]:
        """The IDs of the agents that have each value of the attribute."""
        if attribute not in self._groupings:
            if len(self._groupings) == MAX_GROUPINGS:
                del self._groupings[next(iter(self._groupings))]
            groups = self._groupings[attribute] = Groups()
            for offer, _ in self._seen.values():
                groups.include(offer.value_of(attribute), offer.agent_id, True)
        return self._groupings[attribute]

    def _regroup(self, old: Offer | None, new: Offer | None) -> None:
        if old and new and (old.host, old.attributes) == (new.host, new.attributes):
            return
        for attribute, groups in self._groupings.items():
            for offer, present in ((old, False), (new, True)):
                if offer:
                    groups.include(offer.value_of(attribute), offer.agent_id, present)

    def _prune(self, now: float, in_use: Container[str], most: int) -> None:
        """An agent that our own tasks fill makes no offers, and is remembered for their sake."""
        for _ in range(min(len(self._seen), most)):
            agent_id, (offer, seen_at) = next(iter(self._seen.items()))
            if seen_at > now - FRESH_FOR_S:
                return
            if agent_id in in_use:
                self._seen.move_to_end(agent_id)
            else:
                self._regroup(offer, None)
                del self._seen[agent_id]
