"""Reads the tasks out of an ACCEPT, and words the updates that the driver itself gives."""

from collections.abc import Iterator

from hasched.ha.dicts import Message, as_list

# Mesos gives a framework that is not partition-aware TASK_LOST in place of each of these.
PARTITION_AWARE_STATES = frozenset(
    {"TASK_DROPPED", "TASK_GONE", "TASK_GONE_BY_OPERATOR", "TASK_UNREACHABLE", "TASK_UNKNOWN"}
)


def tasks_of(operation: Message) -> list[Message]:
    if operation.get("type") == "LAUNCH":
        return as_list(operation.get("launch", {}).get("task_infos"))
    if operation.get("type") == "LAUNCH_GROUP":
        return as_list(operation.get("launch_group", {}).get("task_group", {}).get("tasks"))
    return []


def launched_tasks(accept: Message) -> Iterator[Message]:
    for operation in accept.get("operations", ()):
        yield from tasks_of(operation)


def launch_of(tasks: list[Message]) -> Message:
    return {"type": "LAUNCH", "launch": {"task_infos": tasks}}


def executor_of(operation: Message, task: Message) -> Message:
    """Empty for a plain command."""
    executor: Message = task.get("executor") or operation.get("launch_group", {}).get("executor")
    return executor or {}


def update_event(status: Message) -> Message:
    return {"type": "UPDATE", "update": {"status": status}}


def own_status(task_id: object, agent_id: object, state: str, message: str) -> Message:
    """It has no UUID, so it needs no acknowledgement."""
    ids = {"task_id": task_id, "agent_id": agent_id}
    return ids | {"state": state, "source": "SOURCE_MASTER", "message": message}


def never_started(task_id: object, agent_id: object, is_aware: bool, why: str) -> Message:
    state = "TASK_DROPPED" if is_aware else "TASK_LOST"
    return own_status(task_id, agent_id, state, f"The task never started: {why}")


def undo_refused_call(refusal: Message) -> tuple[list[Message], Message | None]:
    """For an ACCEPT that Mesos could not read: an end for each task, and a DECLINE."""
    call = refusal["call"]
    if "accept" not in call:
        return [], None
    why = f"Mesos could not read the call that launches this task: {refusal['message']}"
    statuses = [
        own_status(task["task_id"], task.get("agent_id", {}), "TASK_ERROR", why)
        | {"reason": "REASON_TASK_INVALID"}
        for task in launched_tasks(call["accept"])
        if isinstance(task.get("task_id"), dict) and "value" in task["task_id"]
    ]
    offers = {"offer_ids": call["accept"]["offer_ids"]}
    return statuses, {"type": "DECLINE", "framework_id": call["framework_id"], "decline": offers}
