"""Tells a launch that repeats a stored one from a new one, and from another use of the same ID."""

import hashlib
import json
from typing import NamedTuple

from hasched.errors import HaschedError
from hasched.ha.dicts import Message
from hasched.ha.driver.operations import executor_of, tasks_of

# Every ID is kept, since a framework with no stored state repeats them all after a failover.
# Past the first number, the oldest that it has no need of are deleted.
KEEP_LAUNCHES = 100_000
MAX_LAUNCHES = 200_000

# These follow from the offer, so they may differ when a launch is repeated on another one.
_TASK_PLACEMENT = frozenset(
    {"agent_id", "resources", "limits", "discovery", "health_check", "check", "executor"}
)
_EXECUTOR_PLACEMENT = frozenset({"executor_id", "framework_id", "resources", "discovery"})
_CONTAINER_PLACEMENT = frozenset({"hostname", "network_infos"})
_canonical_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class LaunchRefused(HaschedError):
    """None of the tasks in this call is launched, and its offers are still the framework's."""


class RequestedTask(NamedTuple):
    id: str
    agent_id: str
    executor_id: str  # empty for a plain command
    work_digest: bytes


def requested_tasks(operation: Message) -> list[RequestedTask]:
    """Raises LaunchRefused for a task that could not be tracked."""
    found = []
    for task in tasks_of(operation):
        executor = executor_of(operation, task)
        work = _without(task, _TASK_PLACEMENT), _without(executor, _EXECUTOR_PLACEMENT)
        digest = hashlib.blake2b(_canonical_json(work).encode(), digest_size=16).digest()
        executor_id = _id(executor, "executor_id") if executor else ""
        found.append(
            RequestedTask(_id(task, "task_id"), _id(task, "agent_id"), executor_id, digest)
        )
    return found


def require_same_work(task: RequestedTask, known_digest: bytes) -> None:
    if known_digest not in (b"", task.work_digest):
        raise LaunchRefused(
            f"the task ID {task.id!r} was launched before for other work: its name, command, data, "
            "labels, container or executor differs. Give new work an ID of its own"
        )


def require_room(stored: int, deletable: int) -> None:
    if stored - deletable >= MAX_LAUNCHES:
        raise LaunchRefused(
            f"the store holds {MAX_LAUNCHES:,} task IDs, which is its limit. Call "
            "`driver.forget(task_id)` for those that will never be launched again"
        )


def _id(message: Message, field: str) -> str:
    wrapper = message.get(field)
    value = wrapper.get("value") if isinstance(wrapper, dict) else None
    if not value or not isinstance(value, str) or not value.isprintable():
        raise LaunchRefused(f"a task's {field} must be {{'value': TEXT}}, and not {wrapper!r}")
    return value


def _without(message: Message, placement: frozenset[str]) -> Message:
    work = {key: value for key, value in message.items() if key not in placement}
    if isinstance(container := work.get("container"), dict):
        work["container"] = kept = _without(container, _CONTAINER_PLACEMENT)
        if isinstance(docker := kept.get("docker"), dict):
            kept["docker"] = _without(docker, frozenset({"port_mappings"}))
    return work
