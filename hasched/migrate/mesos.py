"""Asks the leading master what it holds of one framework. It changes nothing."""

from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from hasched.errors import HaschedError, Unavailable
from hasched.ha.mesos.http import HttpMasters
from hasched.ha.mesos.interface import NoStream, Rejected
from hasched.ha.mesos.text import base_url, text
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.scheduler.mesos.offers import attributes_of
from hasched.scheduler.migration import Agent


@dataclass
class Listing:
    framework: operator.Framework | None  # None if the master does not know it
    tasks: list[operator.Task] = field(default_factory=list)  # completed and unreachable ones too
    agents: list[Agent] = field(default_factory=list)
    awaited_hosts: list[str] = field(default_factory=list)  # not yet back after a master failover


class Master:
    def __init__(self, masters: HttpMasters) -> None:
        self._masters = masters
        self.principal = masters.access.principal

    async def framework(self, framework_id: str) -> operator.Framework | None:
        response = await self._ask(operator.Call.GET_FRAMEWORKS)
        listed = response.get_frameworks.frameworks
        return next((f for f in listed if f.framework_info.id.value == framework_id), None)

    async def listing(self, framework_id: str) -> Listing:
        """Raises Unavailable if no master leads, and HaschedError if it would refuse hasched."""
        try:
            scheme = (await self._masters.check()).partition(":")[0]
        except NoStream as failure:
            raise _as_error(failure) from None
        # Agents first: one that is back by then has its tasks in the next answer.
        agents = (await self._ask(operator.Call.GET_AGENTS)).get_agents
        tasks = (await self._ask(operator.Call.GET_TASKS)).get_tasks
        rows = (*tasks.completed_tasks, *tasks.unreachable_tasks, *tasks.tasks)
        of_all = map(operator.Task.FromString, rows)
        own = {t.task_id.value: t for t in of_all if t.framework_id.value == framework_id}
        awaited = map(mesos.AgentInfo.FromString, agents.recovered_agents)
        return Listing(
            await self.framework(framework_id),
            list(own.values()),
            [_agent(operator.Agent.FromString(row), scheme) for row in agents.agents],
            sorted(text(info.hostname) for info in awaited),
        )

    async def _ask(self, kind: operator.Call.Type.ValueType) -> operator.Response:
        try:
            answer = await self._masters.operator_call(operator.Call(type=kind))
            return operator.Response.FromString(answer)
        except NoStream as failure:
            raise _as_error(failure) from None
        except DecodeError:
            raise HaschedError("--master does not answer as a Mesos master") from None


def _as_error(failure: NoStream) -> HaschedError:
    return (HaschedError if isinstance(failure, Rejected) else Unavailable)(f"Mesos: {failure}")


def _agent(agent: operator.Agent, scheme: str) -> Agent:
    info, host = agent.agent_info, text(agent.agent_info.hostname)
    url = base_url(scheme, mesos.Address(hostname=host, port=info.port))
    attributes = attributes_of(info.attributes, info.domain)
    return Agent(text(info.id.value), host, url, attributes, agent.total_resources)
