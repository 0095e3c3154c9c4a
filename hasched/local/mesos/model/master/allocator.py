"""The allocator: decides which framework is offered which free resources, and when.

A round looks only at the agents where something has changed. As in Mesos, it takes them in
random order, and offers each first to roles that are below their quota's guarantee, and then by
the lowest weighted dominant share.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from hasched.local.mesos.model.master.offers_event import offers_event
from hasched.local.mesos.model.master.records import (
    Agent,
    Framework,
    Offer,
    OrderedIds,
    RolePolicy,
)
from hasched.local.mesos.model.master.shares import Shares
from hasched.local.mesos.model.messages import Capability
from hasched.local.mesos.model.resources.amounts import NOTHING, Resources
from hasched.local.mesos.model.resources.attributes import MASTERS_DOMAIN, parse_domain
from hasched.local.mesos.model.runtime import Process, Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Event

# Resources below both of these minimums are not offered. In thousandths.
_MIN_CPUS = 10
_MIN_MEM = 32_000
_DEFAULT_REFUSE_SECONDS = 5
_MAX_REFUSE_SECONDS = 365 * 24 * 3600


@dataclass(eq=False)
class _FrameworkRole:
    """One role of a framework that wants offers."""

    framework: Framework
    role: str
    # By agent ID: what was refused, and until when.
    filters: dict[str, list[tuple[Resources, float]]] = field(default_factory=dict)
    expiries: list[tuple[float, str]] = field(default_factory=list)

    def wants(self, agent: Agent, free: Resources) -> bool:
        capabilities = self.framework.profile.capabilities
        if Capability.GPU_RESOURCES not in capabilities and agent.info.resources.total("gpus"):
            return False
        if Capability.REGION_AWARE not in capabilities and _is_remote(agent):
            return False
        filters = self.filters.get(agent.info.id)
        return not (filters and any(free in refused for refused, _ in filters))

    def expire_filters(self, now: float) -> OrderedIds:
        """Returns the agents that lost a filter."""
        agent_ids: OrderedIds = {}
        while self.expiries and self.expiries[0][0] <= now:
            agent_ids[heapq.heappop(self.expiries)[1]] = None
        for agent_id in agent_ids:
            filters = self.filters.pop(agent_id, ())
            if left := [(refused, until) for refused, until in filters if until > now]:
                self.filters[agent_id] = left
        return agent_ids


class Allocator:
    def __init__(
        self, runtime: Runtime, process: Process, master_id: str, policy: RolePolicy
    ) -> None:
        self._policy = policy
        self._runtime = runtime
        self._process = process
        self._master_id = master_id
        # By framework ID and role, in round-robin order.
        self._roles: dict[tuple[str, str], _FrameworkRole] = {}
        self._active: dict[str, Agent] = {}
        self._with_free: OrderedIds = {}
        self._changed: OrderedIds = {}
        self._ticking = False
        self._round_is_due = False
        self._withholding = False

    def activate(self, agent: Agent) -> None:
        self._active[agent.info.id] = agent
        self.give_back(agent, NOTHING)
        self._allocate_soon()

    def deactivate(self, agent: Agent) -> None:
        self._active.pop(agent.info.id, None)
        self._with_free.pop(agent.info.id, None)
        self.rescind_offers(agent)

    def set_quota(
        self, role: str, limits: dict[str, int], guarantees: dict[str, int] | None = None
    ) -> None:
        """With neither limits nor guarantees, the role has no quota."""
        for by_role, amounts in (
            (self._policy.limits, limits),
            (self._policy.guarantees, guarantees),
        ):
            by_role.pop(role, None)
            if amounts:
                by_role[role] = amounts
        self._offer_all_again()

    def set_weight(self, role: str, weight: float) -> None:
        self._policy.weights[role] = weight
        self._offer_all_again()

    def _offer_all_again(self) -> None:
        for agent in self._active.values():
            self.offer_again(agent)
        self._changed |= self._with_free

    def withhold(self) -> None:
        self._withholding = True
        for agent in self._active.values():
            self.rescind_offers(agent)

    def stop_withholding(self) -> None:
        self._withholding = False

    def rescind_offers(self, agent: Agent) -> None:
        for offer in list(agent.offers.values()):
            self.withdraw(offer)
            offer_id = mesos.OfferID(value=offer.id)
            offer.framework.send(
                Event(type=Event.RESCIND, rescind=Event.Rescind(offer_id=offer_id))
            )

    def offer_again(self, agent: Agent) -> None:
        self.rescind_offers(agent)
        self._allocate_soon()

    def is_active(self, agent: Agent) -> bool:
        return agent.info.id in self._active

    def revive(self, framework: Framework, roles: list[str]) -> None:
        for role in roles:
            self._roles[framework.id, role] = _FrameworkRole(framework, role)
        if roles:
            framework.inverse_filters.clear()
            self._changed |= self._with_free
            self._allocate_soon()

    def suppress(self, framework: Framework, roles: list[str]) -> None:
        for role in roles:
            self._roles.pop((framework.id, role), None)

    def remove_framework(self, framework: Framework) -> None:
        """Removes the offers and filters of a framework whose stream has ended."""
        self.suppress(framework, framework.profile.roles)
        framework.inverse_offers.clear()
        framework.inverse_filters.clear()
        for offer in list(framework.offers.values()):
            self.withdraw(offer)

    def take(self, offer: Offer) -> None:
        """Removes the offer. The caller must use its resources or give them back."""
        del offer.framework.offers[offer.id], offer.agent.offers[offer.id]

    def withdraw(self, offer: Offer) -> None:
        self.take(offer)
        self.give_back(offer.agent, offer.resources)

    def give_back(self, agent: Agent, resources: Resources) -> None:
        agent.free += resources
        if agent.info.id in self._active:
            self._with_free[agent.info.id] = self._changed[agent.info.id] = None

    def recount(self, agent: Agent) -> None:
        agent.recount()
        self.give_back(agent, NOTHING)

    def refuse(self, offer: Offer, resources: Resources, seconds: float) -> None:
        """Frees the rest of a taken offer, and filters it from the role's offers for `seconds`."""
        self.give_back(offer.agent, resources)
        candidate = self._roles.get((offer.framework.id, offer.role))
        if candidate and resources and seconds:
            at_least = self._runtime.timings.allocation_interval
            until = self._runtime.now + max(refusal_seconds(seconds), at_least)
            candidate.filters.setdefault(offer.agent.info.id, []).append((resources, until))
            heapq.heappush(candidate.expiries, (until, offer.agent.info.id))

    def _allocate_soon(self) -> None:
        if self._roles and not self._round_is_due:
            self._round_is_due = True
            self._process.after(0, self._allocate)
        if self._roles and not self._ticking:
            self._ticking = True
            self._process.after(self._runtime.timings.allocation_interval, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        for candidate in self._roles.values():
            self._changed |= candidate.expire_filters(self._runtime.now)
        self._allocate_soon()

    def _allocate(self) -> None:
        self._round_is_due = False
        if self._withholding:
            return
        offers: defaultdict[Framework, list[Offer]] = defaultdict(list)
        changed, self._changed = list(self._changed), {}
        if self._policy.has_quotas:
            # What a quota keeps back may be offered in any later round, on any agent.
            changed = list(self._with_free)
        shares = None
        if changed and (self._policy.has_quotas or len(self._roles) > 1):
            self._runtime.random.shuffle(changed)
            shares = Shares(self._active.values(), self._policy)
        for agent_id in changed:
            agent = self._active.get(agent_id)
            for offer in self._offer_agent(agent, shares) if agent else ():
                offers[offer.framework].append(offer)
            if agent is None or not _is_offerable(agent.free):
                self._with_free.pop(agent_id, None)
        for framework, made in offers.items():
            framework.send(offers_event(made))
            self._runtime.observer.offered()

    def _offer_agent(self, agent: Agent, shares: Shares | None) -> Iterator[Offer]:
        candidates = list(self._roles.values())
        if shares:
            candidates.sort(key=lambda each: shares.precedence(each.role, each.framework.id))
        for candidate in candidates:
            resources = agent.free.open_to(candidate.role) if agent.has_reserved else agent.free
            if shares and self._policy.has_quotas:
                resources = shares.within_quotas(candidate.role, resources)
            if _is_offerable(resources) and candidate.wants(agent, resources):
                yield (offer := self._offer(candidate, agent, resources))
                if shares:
                    shares.add_offer(offer)

    def _offer(self, candidate: _FrameworkRole, agent: Agent, resources: Resources) -> Offer:
        framework = candidate.framework
        offer_id = f"{self._master_id}-O{self._runtime.serial()}"
        offer = Offer(offer_id, framework, candidate.role, agent, resources)
        framework.offers[offer_id] = agent.offers[offer_id] = offer
        agent.free = NOTHING if resources is agent.free else agent.free - resources
        if len(self._roles) > 1:
            key = framework.id, candidate.role
            self._roles[key] = self._roles.pop(key)
        return offer


def refusal_seconds(asked: float) -> float:
    return min(asked, _MAX_REFUSE_SECONDS) if asked >= 0 else _DEFAULT_REFUSE_SECONDS


def _is_remote(agent: Agent) -> bool:
    domain = parse_domain(agent.info.attributes) or MASTERS_DOMAIN
    return domain.fault_domain.region != MASTERS_DOMAIN.fault_domain.region


def _is_offerable(free: Resources) -> bool:
    return (
        free.scalars.get("cpus", 0) >= _MIN_CPUS
        or free.total("cpus") >= _MIN_CPUS
        or free.total("mem") >= _MIN_MEM
    )
