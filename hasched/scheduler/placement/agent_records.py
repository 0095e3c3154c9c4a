"""Stores what placement must know of the agents in use, since a full agent makes no offer."""

import math
from collections.abc import Iterable

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Agent, Attribute
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Resources
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

PRUNE_EVERY_S = 600.0
RECALLED_PER_STEP = 1_000


def as_offer(view: View, agent: Agent) -> Offer:
    """An empty offer, with no ID, that describes the agent."""
    offer = Offer("", agent.id, agent.host, "", Resources({}, []), region=agent.region)
    offer.role = view.prerequisites.policy.roles[0]
    offer.attributes = {attribute.name: attribute.value for attribute in agent.attributes}
    offer.has_gpus, offer.avoided_until = agent.has_gpus, agent.avoided_until
    return offer


def describe_agent(view: View, agent_id: str) -> Offer | None:
    """Its last offer, or else its record as an offer. None unless its attributes are known."""
    if (offer := view.offers.last_offer(agent_id)) and offer.id:
        return offer
    agent = view.state.agents.get(agent_id)
    return as_offer(view, agent) if agent and (agent.attributes or agent.has_gpus) else None


class AgentRecords:
    def __init__(self, txn: Transaction, cache: OfferCache) -> None:
        self._txn = txn
        self._cache = cache
        self._agents = txn.state.agents
        self._prune_at = -math.inf
        self._to_recall: list[tuple[str, str]] | None = None

    def complete(self, offer: Offer) -> None:
        """Adds what an offer cannot say: one from an agent whose GPUs are in use lists none."""
        offer.has_gpus |= "gpus" in offer.resources.scalars
        if agent := self._agents.get(offer.agent_id):
            offer.has_gpus |= agent.has_gpus
            offer.avoided_until = agent.avoided_until

    def store(self, offers: Iterable[Offer]) -> None:
        for offer in offers:
            if not (offer.has_gpus or (offer.attributes and self._is_used(offer.agent_id))):
                continue
            old, attributes = self._agents.get(offer.agent_id), offer.attributes
            # Mesos lets an agent gain attributes under the same ID, but never lose or change one.
            if not old or (len(old.attributes), old.has_gpus) != (len(attributes), offer.has_gpus):
                agent = edit(old) if old else Agent(id=offer.agent_id)
                agent.host, agent.region, agent.has_gpus = offer.host, offer.region, offer.has_gpus
                del agent.attributes[:]
                agent.attributes.extend(Attribute(name=n, value=v) for n, v in attributes.items())
                self._agents.put(agent.id, agent)
                self._prune()

    def recall(self) -> None:
        """Adds to a new leader's offer cache the agents that are too full to make an offer."""
        if self._to_recall is None:
            hosts = self._txn.state.index.agents_of_host.items()
            self._to_recall = [(agent_id, host) for host, agents in hosts for agent_id in agents]
        for agent_id, host in self._to_recall[-RECALLED_PER_STEP:]:
            if not self._cache.last_offer(agent_id):
                agent = self._agents.get(agent_id) or Agent(id=agent_id, host=host)
                self._cache.see(as_offer(self._txn.view, agent), -math.inf)
        del self._to_recall[-RECALLED_PER_STEP:]

    def _is_used(self, agent_id: str) -> bool:
        index = self._txn.state.index
        return agent_id in index.on_agent or agent_id in index.volumes.on_agent

    def _prune(self) -> None:
        if (now := self._txn.now) < self._prune_at:
            return
        self._prune_at = now + PRUNE_EVERY_S
        for agent_id in list(self._agents):
            is_idle = not self._is_used(agent_id) and not self._cache.last_offer(agent_id)
            if is_idle and self._agents[agent_id].avoided_until <= now:
                self._agents.delete(agent_id)
