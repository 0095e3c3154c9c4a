"""What the HTTP API answers. The server builds these, and the client reads them.

A reader ignores fields it does not know, so that releases can add some.
"""

import base64
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

JobState = Literal["pending", "running", "updating", "scheduled", "succeeded", "failed", "stopped"]
RunState = Literal["pending", "running", "succeeded", "failed", "stopped", "skipped"]
TaskState = Literal[
    "launching", "running", "stopping", "unreachable", "succeeded", "failed", "killed", "lost"
]
Direction = Literal["to_executor", "from_executor"]
WaitReason = Literal[
    "paused",
    "no_mesos",
    "set_aside",
    "role",
    "secret",
    "needs",
    "after",
    "queued",
    "backoff",
    "no_offers",
    "no_room",
    "gang",
    "claimed",
    "volume",
    "unreachable",
    "stopping",
    "unready",
    "promotion",
    "update_limits",
]


class Counts(BaseModel):
    """A service's ranks and live tasks, or those of a batch run."""

    wanted: int = Field(description="Ranks in all; 0 for a stopped service.")
    waiting: int = Field(description="Ranks that have yet to get a task, or need another.")
    launching: int
    running: int
    stopping: int
    unreachable: int
    succeeded: int = Field(description="Batch ranks that are done.")
    failed: int = Field(description="Batch ranks that failed with no retry left.")
    ready: int = Field(
        default=0, description="A service's tasks that run, and pass their health check if any."
    )


class Rollout(BaseModel):
    """A service's way to its present version."""

    state: Literal["rolling", "awaiting_promotion", "overdue", "complete"]
    updated: int = Field(description="Tasks that are ready on the present version.")
    canaries: int = Field(description="How many ranks get it before `promote`; 0 after that.")
    stable_version: int | None = Field(description="The last version that proved itself.")
    deadline_at: datetime | None = Field(description="When it is overdue, barring progress.")
    undoes: int | None = Field(description="The version that this rolls back, if it does.")
    restores: int | None = Field(default=None, description="The version that it goes back to.")
    automatic: bool = Field(description="Whether it does so because that version was overdue.")


class Refusal(BaseModel):
    """The agents that one test was the first to rule out."""

    test: Literal["role", "drained", "maintenance", "constraint", "resource", "ports"]
    subject: str = Field(description="The constraint, the resource or the role; else empty.")
    agents: int
    needed: float | None = None
    best: float | None = Field(default=None, description="The most that one of them offered.")


class Wait(BaseModel):
    """One reason why a job is not at its goal."""

    reason: WaitReason
    detail: str
    run: int | None = None
    agents: int | None = Field(default=None, description="How many agents made an offer lately.")
    refusals: list[Refusal] = Field(default_factory=list)


class JobStatus(BaseModel):
    name: str
    kind: Literal["service", "batch"]
    version: int = Field(description="Rises with each change of `spec`. Also sent as the ETag.")
    state: JobState
    spec: dict[str, Any]
    counts: Counts = Field(description="For a batch job, those of its latest run.")
    run: int | None = Field(description="The number of a batch job's latest run.")
    # These two have defaults, to read the stored answers of a release that lacked them.
    instances: int | None = Field(
        default=None, description="The present size, which `scale` changes and `stop` does not."
    )
    stopped: bool = Field(
        default=False,
        description="Whether the job needs `start`. A batch job's `state` may be just its run's.",
    )
    deleting: bool
    fault: str | None = Field(description="Why the scheduler has set this job aside, if it has.")
    created_at: datetime
    updated_at: datetime
    rollout: Rollout | None = None
    last_run: RunState | None = Field(
        default=None,
        description="The state of `run`. Between runs, a schedule's job is `scheduled`.",
    )
    next_run_at: datetime | None = None
    waiting: list[Wait] | None = Field(
        default=None, description="Worked out only when the one job is fetched; otherwise null."
    )


class AppliedJob(JobStatus):
    change: Literal["created", "updated", "unchanged"]


class RunStatus(BaseModel):
    job: str
    number: int
    version: int
    state: RunState
    counts: Counts
    started_at: datetime
    ended_at: datetime | None
    scheduled_at: datetime | None = None
    reason: str | None = Field(default=None, description="Why it was skipped or stopped.")


class TaskStatus(BaseModel):
    id: str
    job: str
    run: int | None
    rank: int
    attempt: int = Field(description="Counts a rank's tasks from 1.")
    version: int
    state: TaskState
    host: str
    agent_id: str
    ports: dict[str, int]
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
    executor_id: str | None = None
    volume_id: str | None = None


class Message(BaseModel):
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


class VolumeStatus(BaseModel):
    """One rank's persistent volumes, and the reservation that holds them."""

    id: str
    job: str
    rank: int
    state: Literal["creating", "in_use", "idle", "releasing"]
    host: str
    agent_id: str
    role: str
    sizes: dict[str, float] = Field(description="MiB, by path.")
    created_at: datetime


class DrainStatus(BaseModel):
    host: str
    drained: bool
    moving: int = Field(description="Service tasks that have yet to leave.")
    finishing: int = Field(description="Batch tasks, which are left to finish.")
    staying: list[str] = Field(description="The IDs of the tasks with volumes, which stay.")


class Output(BaseModel):
    """A piece of a task's stdout or stderr. Empty `text` means there is no more for now."""

    text: str
    next_offset: int


class Stray(BaseModel):
    """A live task of this framework that hasched has no record of."""

    id: str
    agent_id: str


class JobPage(BaseModel):
    jobs: list[JobStatus]
    next: str | None


class RunPage(BaseModel):
    runs: list[RunStatus]
    next: str | None


class TaskPage(BaseModel):
    tasks: list[TaskStatus]
    next: str | None


class MessagePage(BaseModel):
    messages: list[Message]
    next: str | None


class VolumePage(BaseModel):
    volumes: list[VolumeStatus]
    next: str | None


class DrainPage(BaseModel):
    drains: list[DrainStatus]
    next: str | None


class StrayPage(BaseModel):
    strays: list[Stray]
    next: str | None


class ReplicaStatus(BaseModel):
    name: str
    url: str
    role: Literal["leader", "standby"]
    version: str
    reachable: bool = Field(description="Whether the answering replica is connected to it.")
    lag: int | None = Field(description="Log entries it has yet to read; null if unreachable.")


class ClusterStatus(BaseModel):
    """The cluster as the answering replica sees it."""

    name: str
    role: Literal["leader", "standby"]
    epoch: int
    framework_id: str
    subscribed: bool = Field(description="Whether the leader has a subscription to Mesos.")
    leader: str | None = Field(description="The leader's name.")
    replicas: list[ReplicaStatus]
    zookeeper: bool = Field(description="False when this view may be stale for want of ZooKeeper.")
    paused: bool
    halted: str | None = Field(description="Why scheduling has stopped, and how to recover.")
    mesos_error: str | None = Field(description="Why the leader is not subscribed.")
    strays: int
    tearing_down: bool = False


class Mode(BaseModel):
    """The answer to pause, resume and a framework's reset or teardown."""

    paused: bool
    framework_id: str
    tearing_down: bool = False


class Handover(BaseModel):
    previous: str
    leader: str
    epoch: int


class Problem(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    problems: list[str] | None = Field(default=None, description="Each mistake in a bad job.")
