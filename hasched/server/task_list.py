"""Asks the master what strays run with and where, which their status updates do not say."""

import asyncio
from collections.abc import Awaitable, Callable, Container

from google.protobuf.message import DecodeError

from hasched.ha.mesos.interface import NoStream
from hasched.ha.mesos.text import base_url, text
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.scheduler.mesos.offers import attributes_of, volume_of
from hasched.scheduler.mesos.task_info import LAUNCH_LABEL
from hasched.scheduler.model.requests import ListedTask

ROWS_PER_SLICE = 200

Ask = Callable[[operator.Call], Awaitable[bytes]]

_GET_TASKS = operator.Call(type=operator.Call.GET_TASKS)
_GET_AGENTS = operator.Call(type=operator.Call.GET_AGENTS)


async def list_tasks(
    ask: Ask, scheme: str, framework_id: str, wanted: Container[str]
) -> dict[str, ListedTask]:
    """By task ID. Agents are taken to use the masters' `scheme`. Raises NoStream."""
    try:
        tasks = operator.Response.FromString(await ask(_GET_TASKS))
        agents = operator.Response.FromString(await ask(_GET_AGENTS))
        infos: dict[str, mesos.AgentInfo] = {}
        for position, row in enumerate(agents.get_agents.agents):
            await _give_way(position)
            info = operator.Agent.FromString(row).agent_info
            infos[text(info.id.value)] = info
        found = {}
        for position, row in enumerate(tasks.get_tasks.tasks):
            await _give_way(position)
            task = operator.Task.FromString(row)
            task_id, agent = text(task.task_id.value), infos.get(text(task.agent_id.value))
            if agent and task_id in wanted and task.framework_id.value == framework_id:
                found[task_id] = _listed_task(task, agent, scheme)
    except DecodeError:
        raise NoStream("the master's answer is not a list of tasks") from None
    return found


def _listed_task(task: operator.Task, agent: mesos.AgentInfo, scheme: str) -> ListedTask:
    # Ours comes after the job's own labels, so it wins over one of the same name.
    labels = {label.key: text(label.value) for label in task.labels.labels}
    launch_digest, _, needs_digest = labels.get(LAUNCH_LABEL, "").partition("-")
    return ListedTask(
        host=text(agent.hostname),
        agent_url=base_url(scheme, mesos.Address(hostname=text(agent.hostname), port=agent.port)),
        attributes=attributes_of(agent.attributes, agent.domain),
        is_running=task.state == mesos.TASK_RUNNING,
        launch_digest=launch_digest,
        needs_digest=int(needs_digest) % 2**32 if needs_digest.isdecimal() else 0,
        ports={text(port.name): port.number for port in task.discovery.ports.ports},
        executor_id=text(task.executor_id.value),
        volume_id=next(filter(None, map(volume_of, task.resources)), ""),
    )


async def _give_way(position: int) -> None:
    if position % ROWS_PER_SLICE == 0:
        await asyncio.sleep(0)
