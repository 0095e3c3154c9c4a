"""Finds out what became of the launches that were under way when a subscription ended.

This is for the driver without `zk=`. A call can be lost with its connection, and no update would
ever tell the framework. So the driver reconciles each task that has had no update yet, and passes
on only the answers that say that Mesos lacks the task.
"""

from hasched.ha.dicts import Message
from hasched.ha.driver.operations import PARTITION_AWARE_STATES, launched_tasks

_UNKNOWN_TO_MESOS = PARTITION_AWARE_STATES | {"TASK_LOST"}


class UnconfirmedLaunches:
    """Any thread may call `add`. The other methods are for the event loop."""

    def __init__(self) -> None:
        # The tasks that have had no update: their agents' IDs, by task ID.
        self._agent_ids: dict[str, str | None] = {}
        # The tasks whose reconciliation is unanswered, each with the reason why its stream ended.
        self._in_doubt: dict[str, str] = {}

    def add(self, accept: Message) -> None:
        for task in launched_tasks(accept):
            if task_id := _id_in(task, "task_id"):
                self._agent_ids[task_id] = _id_in(task, "agent_id")

    def stream_ended(self, why: str) -> None:
        self._in_doubt = dict.fromkeys(list(self._agent_ids), why) | self._in_doubt

    def to_reconcile(self) -> list[Message]:
        """Ask again from time to time: a new master does not answer until the agent is back."""
        self._in_doubt = {key: why for key, why in self._in_doubt.items() if key in self._agent_ids}
        return [
            {"task_id": {"value": task_id}}
            | ({"agent_id": {"value": agent_id}} if (agent_id := self._agent_ids[task_id]) else {})
            for task_id in self._in_doubt
        ]

    def is_for_framework(self, status: Message) -> bool:
        """Takes note of an update. False if it only answers the driver's own question."""
        task_id = status["task_id"]["value"]
        is_first = task_id in self._agent_ids
        self._agent_ids.pop(task_id, None)
        is_answer = status.get("reason") == "REASON_RECONCILIATION" and "uuid" not in status
        if not is_answer or (why := self._in_doubt.pop(task_id, None)) is None:
            return True
        status["message"] = f"{status.get('message')}. The launch's subscription ended: {why}"
        return is_first and status["state"] in _UNKNOWN_TO_MESOS


def _id_in(task: Message, field: str) -> str | None:
    """None for an ID that would make Mesos refuse the reconciliation too."""
    match task.get(field):
        case {"value": str(value)} if value.isprintable():
            return value
    return None
