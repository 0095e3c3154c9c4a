"""The answer to an operator's GET_AGENTS.

Mesos also lists the agents that it expects back after a failover. The stand-in's registry keeps
only their IDs, so it leaves them out.
"""

from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import Agent
from hasched.local.mesos.model.resources.amounts import NOTHING
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.http import Request, Response, document
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.proto import operator_pb2 as operator


def answer(master: Master, request: Request) -> Response:
    if (form := formats.choose(request.headers.get("accept", "*/*"))) is None:
        return formats.NOT_ACCEPTABLE
    agents = [_describe(master, agent) for agent in master.cluster.agents.values()]
    if form == formats.JSON:
        listed = {"agents": list(map(to_json, agents))} if agents else {}
        return document({"type": "GET_AGENTS", "get_agents": listed})
    response = operator.Response(type=operator.Response.GET_AGENTS)
    response.get_agents.agents.extend(agent.SerializeToString() for agent in agents)
    return Response(200, response.SerializeToString(), {"Content-Type": form})


def _describe(master: Master, agent: Agent) -> operator.Agent:
    offered = sum((offer.resources for offer in agent.offers.values()), NOTHING)
    held = [task.resources for task in agent.tasks.values()]
    held += [executor.resources for executor in agent.executors.values()]
    is_draining = master.cluster.is_draining(agent.info.id)
    described = operator.Agent(
        agent_info=agent.info.to_proto(),
        active=agent.connected,
        deactivated=is_draining,
        version="stand-in",
        total_resources=agent.total.to_proto(),
        allocated_resources=sum(held, NOTHING).to_proto(),
        offered_resources=offered.to_proto(),
    )
    if is_draining:
        described.drain_info.SetInParent()
    return described
