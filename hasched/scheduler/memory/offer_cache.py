"""The last offer of each agent, as seen while ranks were waiting.

It explains a wait, and shows where a task or a gang could fit soon. Nothing is launched from it.
"""

import math
from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.groups import Groups
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Resources, thousandths

# Three times the longest gap between REVIVEs.
FRESH_FOR_S = 180.0
# Longer than the longest gap between REVIVEs.
LARGEST_KEPT_S = 90.0
MAX_GROUPINGS = 32


class LastOffers:
    """The read-only side of the `OfferCache`."""

    def __init__(self) -> None:
        self.has_seen_gpus = False
        # By agent ID, each with the time at which it was seen.
        self._seen: OrderedDict[str, tuple[Offer, float]] = OrderedDict()
        self._of_other_roles: dict[str, dict[str, tuple[Offer, float]]] = {}  # then by role
        self._largest: dict[str, tuple[Resources, float]] = {}
        # The agents to whose last offer an ended task's room was added. It may count twice.
        # Each has the time at which the offer itself was seen.
        self.estimated: dict[str, float] = {}
        self.estimated_at = -math.inf

    def last_offer(self, agent_id: str) -> Offer | None:
        seen = self._seen.get(agent_id)
        return seen[0] if seen else None

    def seen_at(self, agent_id: str) -> float:
        seen = self._seen.get(agent_id)
        return seen[1] if seen else -math.inf

    def of_other_roles(self, agent_id: str) -> Iterable[tuple[Offer, float]]:
        """The last offer to each of our roles but that of `last_offer`, and when it was seen."""
        return self._of_other_roles.get(agent_id, {}).values()

    def newest_first(self) -> Iterator[Offer]:
        return (offer for offer, _ in reversed(self._seen.values()))

    def fresh(self, now: float) -> Iterator[Offer]:
        since = now - FRESH_FOR_S
        return (offer for offer, seen_at in self._seen.values() if seen_at > since and offer.id)

    def fresh_at_largest(self, now: float) -> Iterator[Offer]:
        """Each with the most that its agent has offered since our last launch there."""
        for offer in self.fresh(now):
            if largest := self._recent_largest(offer.agent_id, now):
                offer = offer.copy()
                for name, amount in largest.scalars.items():
                    offer.resources.scalars[name] = max(amount, offer.resources.free(name))
                for name, amount in largest.reserved.items():
                    offer.resources.reserved[name] = max(
                        amount, offer.resources.free(name, "reserved")
                    )
            yield offer

    def _recent_largest(self, agent_id: str, now: float) -> Resources | None:
        largest, seen_at = self._largest.get(agent_id, (None, 0))
        return largest if seen_at >= now - LARGEST_KEPT_S else None


class OfferCache(LastOffers):
    def __init__(self) -> None:
        super().__init__()
        self._groupings: dict[str, Groups[str | None, str]] = {}  # by attribute

    def see(self, offer: Offer, now: float) -> None:
        """Keeps the offer itself until `record`, so that what a round takes from it shows."""
        self.has_seen_gpus |= offer.has_gpus
        if self._groupings:
            self._regroup(self.last_offer(offer.agent_id), offer)
        if (last := self._seen.get(offer.agent_id)) and last[0].role != offer.role:
            others = self._of_other_roles.setdefault(offer.agent_id, {})
            others[last[0].role] = last[0], self.estimated.get(offer.agent_id, last[1])
            others.pop(offer.role, None)
        self._seen[offer.agent_id] = offer, now
        self._seen.move_to_end(offer.agent_id)
        self.estimated.pop(offer.agent_id, None)

    def record(self, offers: Sequence[Offer], now: float, in_use: Container[str]) -> None:
        for offer in offers:
            # Not the offer itself, which would keep the whole event that it came in alive.
            self.see(offer.copy(), now)
        self._prune(now, in_use, len(offers))

    def note_size(self, offer: Offer, now: float, *, was_used: bool) -> None:
        """A quota trims each offer to what the others leave, so the last may show too little."""
        resources, largest = offer.resources, self._recent_largest(offer.agent_id, now)
        has_grown = not largest or any(
            n > largest.free(name) for name, n in resources.scalars.items()
        )
        if was_used or has_grown or (largest and resources.scalars == largest.scalars):
            self._largest[offer.agent_id] = resources.copy(), now

    def forget_sizes(self) -> None:
        self._largest.clear()

    def give_back(self, task: Attempt, amounts: Mapping[str, float], now: float) -> None:
        """Adds what an ended task has freed, until an offer shows it."""
        if offer := self.last_offer(agent_id := task.agent_id):
            freed = {name: thousandths(amount) for name, amount in amounts.items()}
            offer.resources.add_freed(task, freed)
            self.estimated.setdefault(agent_id, self.seen_at(agent_id))
            self._seen[agent_id] = offer, now
            self.estimated_at = now
            if largest := self._largest.get(agent_id):
                largest[0].add_freed(task, freed)

    def agent_lost(self, agent_id: str) -> None:
        """The last offer of an agent that has become unreachable is no longer fresh."""
        if offer := self.last_offer(agent_id):
            self._seen[agent_id] = offer, -math.inf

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
                self._of_other_roles.pop(agent_id, None)
                self.estimated.pop(agent_id, None)
