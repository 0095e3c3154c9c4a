"""What each agent last had to spare, as seen while ranks were waiting.

It explains a wait, and shows where a gang could fit. Nothing is ever launched from it.
"""

from collections import OrderedDict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from hasched.core.events import Offer
from hasched.spec.job import Job as Spec

# Three times the longest gap between REVIVEs.
FRESH_FOR_S = 180.0


class Claim(NamedTuple):
    """Agents that are kept for a gang; `placement.claims` says why."""

    job: str
    priority: int
    agents: frozenset[str]

    def binds(self, spec: Spec) -> bool:
        return spec.kind == "batch" and spec.priority <= self.priority


class Market:
    def __init__(self) -> None:
        self.claim: Claim | None = None
        self._seen: OrderedDict[str, tuple[Offer, float]] = OrderedDict()

    def record(self, offers: Sequence[Offer], now: float, in_use: Container[str]) -> None:
        for offer in offers:
            # Not the offer itself, which would keep the whole event that it came in alive.
            self._seen[offer.agent_id] = offer.copy(), now
            self._seen.move_to_end(offer.agent_id)
        self._prune(now, in_use, len(offers))

    def last_offer(self, agent_id: str) -> Offer | None:
        seen = self._seen.get(agent_id)
        return seen[0] if seen else None

    def fresh(self, now: float) -> Iterator[Offer]:
        return (offer for offer, seen_at in self._seen.values() if seen_at > now - FRESH_FOR_S)

    def _prune(self, now: float, in_use: Container[str], most: int) -> None:
        """An agent that our own tasks fill makes no offers, and is remembered for their sake."""
        for _ in range(min(len(self._seen), most)):
            agent_id, (_, seen_at) = next(iter(self._seen.items()))
            if seen_at > now - FRESH_FOR_S:
                return
            if agent_id in in_use:
                self._seen.move_to_end(agent_id)
            else:
                del self._seen[agent_id]
