"""The maintenance schedule, and the inverse offers that ask frameworks to leave an agent.

A window is only advice. Mesos itself does nothing when it opens, whatever the answers were.
"""

from hasched.local.mesos.model.master.allocator import Allocator, refusal_seconds
from hasched.local.mesos.model.master.cluster_state import ClusterState
from hasched.local.mesos.model.master.records import (
    Agent,
    Framework,
    Registry,
    Schedule,
    machine_of,
)
from hasched.local.mesos.model.messages import AGENT_IP
from hasched.local.mesos.model.runtime import Process, Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call, Event


class Maintenance:
    def __init__(
        self,
        runtime: Runtime,
        process: Process,
        allocator: Allocator,
        cluster: ClusterState,
        registry: Registry,
    ) -> None:
        self._runtime = runtime
        self._process = process
        self._allocator = allocator
        self._cluster = cluster
        self._registry = registry
        self._ticking = False
        self._keep_ticking()

    @property
    def schedule(self) -> Schedule:
        return self._registry.schedule

    def set_schedule(self, schedule: Schedule) -> None:
        """Replaces the schedule. Offers are rescinded even where a window has not changed."""
        self._registry.schedule = schedule
        for agent in self._cluster.agents.values():
            window = schedule.get(machine_of(agent.info))
            if window is None and agent.unavailability is None:
                continue
            agent.unavailability = window
            for framework in self._cluster.frameworks.values():
                framework.rescind_inverse_offer(agent.info.id)
                framework.inverse_filters.pop(agent.info.id, None)
            self._allocator.offer_again(agent)
        self._process.after(0, self._send_inverse_offers)
        self._keep_ticking()

    def answered(
        self, framework: Framework, answer: Call.AcceptInverseOffers | Call.DeclineInverseOffers
    ) -> None:
        """Accepting and declining are alike: the inverse offer returns when the filter ends."""
        offer_ids = {offer_id.value for offer_id in answer.inverse_offer_ids}
        until = self._runtime.now + refusal_seconds(answer.filters.refuse_seconds)
        for agent_id, offer_id in list(framework.inverse_offers.items()):
            if offer_id in offer_ids:
                del framework.inverse_offers[agent_id]
                framework.inverse_filters[agent_id] = until

    def _keep_ticking(self) -> None:
        if self.schedule and not self._ticking:
            self._ticking = True
            self._process.after(self._runtime.timings.allocation_interval, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        self._send_inverse_offers()
        self._keep_ticking()

    def _send_inverse_offers(self) -> None:
        """Sends inverse offers to each framework that uses the agent or holds an offer of it."""
        events: dict[Framework, Event] = {}
        for agent in self._cluster.agents.values():
            if agent.unavailability is None or not self._allocator.is_active(agent):
                continue
            for framework in self._cluster.frameworks.values():
                if self._is_due(framework, agent):
                    event = events.setdefault(framework, Event(type=Event.INVERSE_OFFERS))
                    offer = self._inverse_offer(framework, agent)
                    event.inverse_offers.inverse_offers.append(offer)
        for framework, event in events.items():
            framework.send(event)

    def _is_due(self, framework: Framework, agent: Agent) -> bool:
        if framework.stream_id is None or agent.info.id in framework.inverse_offers:
            return False
        if framework.inverse_filters.get(agent.info.id, 0) > self._runtime.now:
            return False
        return any(
            holder.framework.id == framework.id and holder.resources
            for holders in (agent.tasks, agent.executors, agent.offers)
            for holder in holders.values()
        )

    def _inverse_offer(self, framework: Framework, agent: Agent) -> mesos.InverseOffer:
        """The inverse offer lists no resources, which means all of the agent's."""
        info = agent.info
        offer = mesos.InverseOffer(unavailability=agent.unavailability)
        offer.id.value = framework.inverse_offers[info.id] = str(self._runtime.uuid())
        offer.framework_id.value, offer.agent_id.value = framework.id, info.id
        address = mesos.Address(hostname=info.hostname, ip=AGENT_IP, port=info.port)
        offer.url.CopyFrom(mesos.URL(scheme="http", address=address, path="/slave(1)"))
        return offer
