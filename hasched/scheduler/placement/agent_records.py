"""Stores what placement must know of the agents in use, since a full agent makes no offer."""

import math
from collections.abc import Iterable

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Agent, Attribute
from hasched.scheduler.context import Context
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Resources

PRUNE_EVERY_S = 600.0
RECALLED_PER_STEP = 1_000


def as_offer(context: Context, agent: Agent) -> Offer:
    """An empty offer, with no ID, that describes the agent."""
    return Offer(
        "",
        agent.id,
        agent.host,
        "",
        Resources({}, []),
        role=context.prerequisites.roles[0],
        attributes={attribute.name: attribute.value for attribute in agent.attributes},
        region=agent.region,
        has_gpus=agent.has_gpus,
        avoided_until=agent.avoided_until,
    )


def description(context: Context, agent_id: str) -> Offer | None:
    """None unless the agent's attributes are known."""
    if (offer := context.offer_cache.last_offer(agent_id)) and offer.id:
        return offer
    agent = context.state.agents.get(agent_id)
    return as_offer(context, agent) if agent and (agent.attributes or agent.has_gpus) else None


class AgentRecords:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._agents = context.state.agents
        self._prune_at = -math.inf
        self._to_recall: list[tuple[str, str]] | None = None

    def complete(self, offers: Iterable[Offer]) -> None:
        """Adds what an offer cannot say: one from an agent whose GPUs are in use lists none."""
        for offer in offers:
            offer.has_gpus |= "gpus" in offer.resources.scalars
            if agent := self._agents.get(offer.agent_id):
                offer.has_gpus |= agent.has_gpus
                offer.avoided_until = agent.avoided_until

    def store(self, offers: Iterable[Offer]) -> None:
        index = self._context.state.index
        for offer in offers:
            is_used = offer.agent_id in index.on_agent or offer.agent_id in index.volumes.on_agent
            if not (offer.has_gpus or (is_used and offer.attributes)):
                continue
            old = self._agents.get(offer.agent_id)
            # Mesos lets an agent gain attributes under the same ID, but never lose or change one.
            facts = len(offer.attributes), offer.has_gpus
            if old is None or (len(old.attributes), old.has_gpus) != facts:
                agent = edit(old) if old else Agent(id=offer.agent_id)
                agent.host, agent.region, agent.has_gpus = offer.host, offer.region, offer.has_gpus
                del agent.attributes[:]
                agent.attributes.extend(
                    Attribute(name=name, value=value) for name, value in offer.attributes.items()
                )
                self._agents.put(agent.id, agent)
                self._prune()

    def recall(self) -> None:
        """Tells a new leader's market of the agents that are too full to have made an offer."""
        context = self._context
        if self._to_recall is None:
            hosts = context.state.index.agents_of_host.items()
            self._to_recall = [(agent_id, host) for host, agents in hosts for agent_id in agents]
        for agent_id, host in self._to_recall[-RECALLED_PER_STEP:]:
            if not context.offer_cache.last_offer(agent_id):
                agent = self._agents.get(agent_id) or Agent(id=agent_id, host=host)
                context.offer_cache.see(as_offer(context, agent), -math.inf)
        del self._to_recall[-RECALLED_PER_STEP:]

    def _prune(self) -> None:
        """The table only grows in `store`, so that is often enough."""
        context, index = self._context, self._context.state.index
        if context.now < self._prune_at:
            return
        self._prune_at = context.now + PRUNE_EVERY_S
        for agent_id in list(self._agents):
            is_used = agent_id in index.on_agent or agent_id in index.volumes.on_agent
            is_idle = not is_used and not context.offer_cache.last_offer(agent_id)
            if is_idle and self._agents[agent_id].avoided_until <= context.now:
                self._agents.delete(agent_id)
