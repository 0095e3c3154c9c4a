"""The answer to an operator's GET_TASKS. Unlike Mesos, it gives only a task's last status."""

from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import Task
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.http import Request, Response, document
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.proto import operator_pb2 as operator
from hasched.proto.mesos_pb2 import TASK_UNREACHABLE, TaskInfo


def answer(master: Master, request: Request) -> Response:
    if (form := formats.choose(request.headers.get("accept", "*/*"))) is None:
        return formats.NOT_ACCEPTABLE
    tasks = [_describe(t) for agent in master.cluster.agents.values() for t in agent.tasks.values()]
    unreachable = [_describe(t) for on in master.cluster.unreachable_tasks.values() for t in on]
    for task in unreachable:
        task.state = TASK_UNREACHABLE
    frameworks = master.cluster.frameworks.values()
    completed = [_describe(task) for each in frameworks for task in each.completed_tasks]
    lists = {"tasks": tasks, "unreachable_tasks": unreachable, "completed_tasks": completed}
    if form == formats.JSON:
        listed = {name: list(map(to_json, rows)) for name, rows in lists.items() if rows}
        return document({"type": "GET_TASKS", "get_tasks": listed})
    response = operator.Response(type=operator.Response.GET_TASKS)
    for name, rows in lists.items():
        getattr(response.get_tasks, name).extend(task.SerializeToString() for task in rows)
    return Response(200, response.SerializeToString(), {"Content-Type": form})


def _describe(task: Task) -> operator.Task:
    info = TaskInfo.FromString(task.info)
    described = operator.Task(
        name=info.name,
        state=task.state,
        resources=info.resources,
        labels=info.labels if info.HasField("labels") else None,
        discovery=info.discovery if info.HasField("discovery") else None,
        executor_id=info.executor.executor_id if info.HasField("executor") else None,
        health_check=info.health_check if info.HasField("health_check") else None,
    )
    described.task_id.value, described.agent_id.value = task.id, task.agent.info.id
    described.framework_id.value = task.framework.id
    described.statuses.add(task_id=described.task_id, state=task.state, healthy=task.checks.healthy)
    return described
