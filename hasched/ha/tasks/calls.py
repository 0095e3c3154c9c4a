"""The calls that task tracking decides on, and their form for Mesos."""

from dataclasses import dataclass

from hasched.proto.scheduler_pb2 import Call


@dataclass(slots=True)
class Kill:
    task_id: str
    agent_id: str
    grace_s: float | None = None  # in place of the one that the task was launched with


@dataclass(slots=True)
class ShutDownExecutor:
    executor_id: str
    agent_id: str


@dataclass(slots=True)
class Acknowledge:
    task_id: str
    agent_id: str
    uuid: bytes


@dataclass(slots=True)
class Reconcile:
    """Task and agent IDs. With none, it asks about every task that the master knows."""

    tasks: list[tuple[str, str]]


@dataclass(slots=True)
class Teardown:
    pass


TaskCall = Kill | ShutDownExecutor | Acknowledge | Reconcile | Teardown


def to_mesos(decided: TaskCall, framework_id: str) -> Call:
    call = Call()
    call.framework_id.value = framework_id
    match decided:
        case Acknowledge():
            call.type, body = Call.ACKNOWLEDGE, call.acknowledge
            body.uuid = decided.uuid
            body.task_id.value, body.agent_id.value = decided.task_id, decided.agent_id
        case Kill(task_id, agent_id, grace_s):
            call.type = Call.KILL
            call.kill.task_id.value, call.kill.agent_id.value = task_id, agent_id
            if grace_s is not None:
                call.kill.kill_policy.grace_period.nanoseconds = round(grace_s * 1e9)
        case ShutDownExecutor(executor_id, agent_id):
            call.type = Call.SHUTDOWN
            call.shutdown.executor_id.value, call.shutdown.agent_id.value = executor_id, agent_id
        case Reconcile(tasks):
            call.type = Call.RECONCILE
            call.reconcile.SetInParent()
            for task_id, agent_id in tasks:
                task = call.reconcile.tasks.add()
                task.task_id.value = task_id
                if agent_id:
                    task.agent_id.value = agent_id
        case Teardown():
            call.type = Call.TEARDOWN
    return call
