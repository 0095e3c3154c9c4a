"""Tasks, their output and their messages."""

import base64
from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document, OfJob

TaskState = Literal[
    "launching", "running", "stopping", "unreachable", "succeeded", "failed", "killed", "lost"
]
Direction = Literal["to_executor", "from_executor"]


class MemberRun(Document):
    """One launch of an init step or a sidecar. The routes that read a task take its `id` too."""

    id: str
    state: TaskState = Field(description="It is `launching` while it waits for an earlier step.")
    healthy: bool | None
    reason: str | None
    message: str | None
    exit_code: int | None
    started_at: datetime | None
    ended_at: datetime | None


class MemberStatus(MemberRun):
    """An init step or a sidecar, in its latest launch."""

    name: str
    restarts: int
    restart_at: datetime | None = Field(description="For a sidecar that is down.")
    last_failure: MemberRun | None = Field(description="A sidecar's. It may be the latest launch.")


class TaskStatus(OfJob):
    id: str
    run: int | None
    rank: int
    attempt: int = Field(description="Counts a rank's tasks from 1.")
    version: int
    state: TaskState
    host: str
    agent_id: str
    ports: dict[str, int]
    address: str | None = Field(default=None, description="Its own, on a named network.")
    address_ports: dict[str, int] = Field(default={}, description="Its ports at that address.")
    reason: str | None = Field(description="Why it ended, or why its fate is unknown.")
    stop_reason: str | None = Field(description="Why hasched stops it, if it does.")
    message: str | None = Field(description="What Mesos said about its end.")
    exit_code: int | None
    launched_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    healthy: bool | None = Field(
        default=None, description="Null until a health check has a result."
    )
    ready: bool | None = Field(
        default=None, description="Whether it runs, is meant to, and passes its checks."
    )
    ready_problem: str | None = Field(
        default=None, description="Why its `ready` check does not pass, while it runs."
    )
    executor_id: str | None = None
    volume_id: str | None = None
    init: list[MemberStatus] = Field(default_factory=list)
    sidecars: list[MemberStatus] = Field(default_factory=list)
    preemptible: bool = False
    preempted_by: str | None = Field(
        default=None,
        description="The full name of the job that it was evicted for. Null also if the token "
        "may not read that job; `stop_reason` is then still `preempted`.",
    )


class Message(Document):
    """A message to or from a task's custom executor."""

    id: int = Field(description="Counts the task's messages, both ways, from 1.")
    task: str
    direction: Direction
    state: Literal["pending", "delivered", "unconfirmed"] = Field(
        description="Unconfirmed: sent plain, or its task ended before it was acknowledged."
    )
    reliable: bool
    text: str | None = Field(description="The data, if it is UTF-8.")
    data_base64: str
    stored_at: datetime

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.data_base64)


class Output(Document):
    """A piece of a task's stdout or stderr. Empty `text` means there is no more for now."""

    text: str
    next_offset: int = Field(description="0 if the file was truncated to before the offset.")
    data_base64: str | None = Field(
        default=None, description="The bytes, only if they are not UTF-8 and so `text` lacks some."
    )

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.data_base64) if self.data_base64 else self.text.encode()


class Stray(Document):
    """A live task of this framework that hasched has no record of."""

    id: str
    agent_id: str
    state: Literal["running", "unreachable"] = "running"
    job: str | None = Field(
        default=None, description="Its full name. From the ID, as are the fields below."
    )
    namespace: str | None = None
    run: int | None = None
    rank: int | None = None


class StrayResult(Document):
    """The answer to adopting or killing strays."""

    done: list[str]
    refused: dict[str, str] = Field(description="Why, by task ID.")
    held: list[str] = Field(default_factory=list, description="Batch jobs that now need `start`.")


class TaskPage(Document):
    tasks: list[TaskStatus]
    next: str | None
    total: int | None = Field(default=None, description="How many match, on all pages.")


class MessagePage(Document):
    messages: list[Message]
    next: str | None


class StrayPage(Document):
    strays: list[Stray]
    next: str | None
