"""What Marathon and Mesos say of the tasks and agents that are taken over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hasched.proto import mesos_pb2 as mesos


@dataclass(frozen=True)
class Task:
    """A Mesos task that has not ended. Each container of a pod is one."""

    id: str
    agent_id: str
    state: mesos.TaskState.ValueType = mesos.TASK_RUNNING
    ports: Sequence[int] = ()  # the agent's, in the definition's order; 0 for one that has none
    address: str = ""  # its own, on a named network
    started_at: float = 0
    healthy: bool | None = True  # None until its first check has passed
    has_mesos_check: bool = False  # or else the leader makes its health check
    executor_id: str = ""  # only in a pod


@dataclass(frozen=True)
class Agent:
    id: str
    host: str
    url: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)
    resources: Sequence[mesos.Resource] = ()  # all that it has, in use or not


class Problem(NamedTuple):
    """Why a migration would kill or double a task, or strand data."""

    app_id: str  # empty if that is not known
    detail: str


class Refusal(Exception):
    """Its message is the detail of a problem with the app at hand."""
