"""Validates a launch at the master, and works out which of the offer's resources it uses."""

from hasched.local.mesos.model.master import validation
from hasched.local.mesos.model.master.records import Offer
from hasched.local.mesos.model.messages import ExecutorReport, Launch
from hasched.local.mesos.model.resources.amounts import NOTHING, Resources
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import ExecutorInfo, TaskInfo

_RULE = "-" * 60


class InvalidTask(Exception):
    """The scheduler gets this error's message with TASK_ERROR."""


def plan(
    task: TaskInfo, offer: Offer, available: Resources, group: tuple[str, ...] = ()
) -> tuple[Launch, Resources]:
    """Returns the message for the agent, and the resources that the launch takes from the offer.

    Only the ID of a live task is refused. The ID of an ended task runs again.
    """
    framework, agent = offer.framework, offer.agent
    if problem := validation.task_problem(task, agent.info.id, offer.role, bool(group)):
        raise InvalidTask(problem)
    if task.task_id.value in framework.tasks:
        raise InvalidTask(f"Task has duplicate ID: {task.task_id.value}")
    resources = Resources.from_proto(task.resources)
    if not resources:
        raise InvalidTask("The task uses no resources")
    if agent.has_reserved:
        resources = resources.as_known_in(agent.reserved)
    own_copy = TaskInfo()  # Or the task would keep the whole call in memory.
    own_copy.CopyFrom(task)
    executor = _new_executor(own_copy.executor, offer) if task.HasField("executor") else None
    if task.task_id.value in group[1:]:
        executor = None  # The group's first task starts it.
    needed = resources + executor.resources if executor else resources
    if executor and executor.resources not in needed - resources:
        raise InvalidTask("There are overlapping resources in the task and its executor")
    if needed not in available:
        who = "The task, with its executor," if executor else "The task"
        raise InvalidTask(f"{who} needs {needed}, but only {available} is on offer")
    reserved = needed.reserved() if agent.has_reserved else None
    return Launch(framework.profile, own_copy, resources, reserved, executor, group), needed


def plan_group(
    group: mesos.Offer.Operation.LaunchGroup, offer: Offer, available: Resources
) -> tuple[list[Launch], Resources]:
    """Like `plan`, for all tasks of a group. One invalid task makes the whole group invalid."""
    if problem := validation.group_problem(group):
        raise InvalidTask(problem)
    task_ids = tuple(task.task_id.value for task in group.task_group.tasks)
    launches, used = [], NOTHING
    for task in group.task_group.tasks:
        task.executor.CopyFrom(group.executor)
        launch, needed = plan(task, offer, available - used, task_ids)
        launches.append(launch)
        used += needed
    return launches, used


def _new_executor(info: ExecutorInfo, offer: Offer) -> ExecutorReport | None:
    """Validates `info` and fills in its defaults. None if that executor is running already."""
    framework, agent = offer.framework, offer.agent
    if not info.HasField("framework_id"):
        info.framework_id.value = framework.id
    if problem := validation.executor_problem(info, framework.id, offer.role):
        raise InvalidTask(problem)
    for resource in info.resources:
        resource.allocation_info.role = offer.role
    resources = Resources.from_proto(info.resources).as_known_in(agent.reserved)
    existing = agent.executors.get((framework.id, info.executor_id.value))
    if existing is None:
        return ExecutorReport(framework.profile, info, resources)
    if existing.resources != resources or _compared_fields(existing.info) != _compared_fields(info):
        raise InvalidTask(
            "ExecutorInfo is not compatible with existing ExecutorInfo with same ExecutorID.\n"
            f"{_RULE}\nExisting ExecutorInfo:\n{existing.info}\n"
            f"{_RULE}\nExecutorInfo:\n{info}\n{_RULE}\n"
        )
    return None


def _compared_fields(info: ExecutorInfo) -> tuple[object, ...]:
    """The fields that Mesos compares. It ignores labels, the grace period and secrets' values."""
    command = info.command
    return (
        (info.HasField("type"), info.type, info.name, info.source, info.data),
        (info.container, info.discovery),
        {resource.allocation_info.role for resource in info.resources},
        (command.value, command.shell, command.user, list(command.arguments)),
        sorted((uri.value, uri.executable, uri.extract, uri.output_file) for uri in command.uris),
        sorted((variable.name, variable.value) for variable in command.environment.variables),
    )
