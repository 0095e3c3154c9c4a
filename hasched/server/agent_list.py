"""Asks the master about its agents, since offers give no totals and stop when nothing waits.

The answer is large and costs the master dear, so it is fetched only when a user asks, once for all
who ask at the time, and kept for a while.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, NamedTuple

from google.protobuf.message import DecodeError

from hasched.ha.mesos.interface import NoStream
from hasched.ha.mesos.text import text
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.scheduler.mesos.offers import attributes_of, is_of_another_framework, is_plain
from hasched.scheduler.model.resources import PortRange, thousandths
from hasched.views.agent_list import Agent, AgentList, Amounts, add_to

FRESH_FOR_S = 3.0
# Added for each agent, so that the share of time spent on this does not grow with the cluster.
FRESH_PER_AGENT_S = 0.002
# Well within the time for which a standby waits for the leader's answer.
TIMEOUT_S = 2.0
AGENTS_PER_SLICE = 100


class Reading(NamedTuple):
    agent_list: AgentList | None
    error: str | None  # why it is missing, or old


class AgentListCache:
    def __init__(self, ask: Callable[[operator.Call], Awaitable[bytes]]) -> None:
        self._ask = ask
        self._latest = Reading(None, None)
        self._fresh_until = -math.inf
        self._taking: asyncio.Task[None] | None = None

    async def read(self, *, latest: bool = False) -> Reading:
        """A slow master's answer is not waited for, but is kept for the next to ask.

        `latest` asks again as soon as the size of the cluster allows, unless the master has failed.
        """
        sooner_s = FRESH_FOR_S if latest and not self._latest.error else 0
        if asyncio.get_running_loop().time() < self._fresh_until - sooner_s:
            return self._latest
        if self._taking is None or self._taking.done():
            self._taking = asyncio.create_task(self._take())
        done, _ = await asyncio.wait([self._taking], timeout=TIMEOUT_S)
        if not done:
            return Reading(self._latest.agent_list, "the master is slow to list its agents")
        done.pop().result()
        return self._latest

    async def _take(self) -> None:
        agent_list, error = self._latest.agent_list, None
        call = operator.Call(type=operator.Call.GET_AGENTS)
        try:
            agent_list = await read_agent_list(await self._ask(call))
        except NoStream as failure:
            error = str(failure)
        except DecodeError:
            error = "the master's answer is not a list of agents"
        self._latest = Reading(agent_list, error)
        size = len(agent_list.agents) if agent_list and not error else 0
        now = asyncio.get_running_loop().time()
        self._fresh_until = now + FRESH_FOR_S + size * FRESH_PER_AGENT_S


async def read_agent_list(answer: bytes) -> AgentList:
    """In slices on the loop. A thread would hold the interpreter's lock for longer at a time."""
    response, agent_list = operator.Response.FromString(answer), AgentList()
    if response.type != operator.Response.GET_AGENTS:
        raise DecodeError
    for position, row in enumerate(response.get_agents.agents):
        if position % AGENTS_PER_SLICE == 0:
            await asyncio.sleep(0)
        _count(agent_list, operator.Agent.FromString(row))
    for position, row in enumerate(response.get_agents.recovered_agents):
        if position % AGENTS_PER_SLICE == 0:
            await asyncio.sleep(0)
        info = mesos.AgentInfo.FromString(row)
        _count(agent_list, operator.Agent(agent_info=info, total_resources=info.resources))
    return agent_list


def _count(agent_list: AgentList, agent: operator.Agent) -> None:
    state: Literal["active", "maintenance", "inactive"] = "inactive"
    if agent.HasField("drain_info"):
        state = "maintenance"
    elif agent.active and not agent.deactivated:
        state = "active"
        for resource in agent.total_resources:
            if resource.reservations and resource.name == "cpus":
                role = text(resource.reservations[-1].role)
                agent_list.reserved_cpus[role] += thousandths(resource.scalar.value)
    info = agent.agent_info
    total, allocated = _scalars(agent.total_resources), _scalars(agent.allocated_resources)
    attributes = attributes_of(info.attributes, info.domain)
    extra = [r.scalar.value for r in agent.total_resources if r.disk.HasField("source")]
    region = text(info.domain.fault_domain.region.name)
    counted = Agent(
        text(info.hostname), state, attributes, total, allocated, sum(extra), *_free(agent), region
    )
    agent_list.add(text(info.id.value), counted, _scalars(agent.offered_resources))


def _free(agent: operator.Agent) -> tuple[dict[str, Amounts], dict[str, list[PortRange]]]:
    """The scalars and ports that no task uses, by the role that they are reserved for."""
    amounts: dict[str, Amounts] = {}
    ports: dict[str, list[PortRange]] = {}
    for resources, sign in ((agent.total_resources, 1), (agent.allocated_resources, -1)):
        for resource in filter(is_plain, resources):
            if is_of_another_framework(resource):  # or of a volume: both have labels
                continue
            role = text(resource.reservations[-1].role) if resource.reservations else ""
            if resource.type == mesos.Value.SCALAR:
                add_to(
                    amounts.setdefault(role, {}), {text(resource.name): resource.scalar.value}, sign
                )
            elif resource.name == "ports":
                spans, known = (
                    [(r.begin, r.end) for r in resource.ranges.range],
                    ports.get(role, []),
                )
                ports[role] = known + spans if sign > 0 else _without(known, spans)
    return amounts, ports


def _without(spans: list[PortRange], taken: list[PortRange]) -> list[PortRange]:
    left = []
    for low, high in spans:
        start = low
        for begin, end in sorted(taken):
            if begin <= high and end >= start:
                left.append((start, begin - 1))
                start = end + 1
        left.append((start, high))
    return [(low, high) for low, high in left if low <= high]


def _scalars(resources: Iterable[mesos.Resource]) -> Amounts:
    """Revocable resources are lent out of the others, and would count them twice."""
    amounts: Amounts = {}
    for resource in resources:
        if resource.type == mesos.Value.SCALAR and not resource.HasField("revocable"):
            name = text(resource.name)
            amounts[name] = amounts.get(name, 0) + resource.scalar.value
    return amounts
