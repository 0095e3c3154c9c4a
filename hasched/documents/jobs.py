"""Jobs, their versions and their runs."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hasched.documents.base import Document, OfJob
from hasched.documents.why import Wait
from hasched.spec.names import DEFAULT_NAMESPACE, full_name

JobState = Literal["pending", "running", "updating", "scheduled", "succeeded", "failed", "stopped"]
RunState = Literal["pending", "running", "succeeded", "failed", "stopped", "skipped"]


class Counts(Document):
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
    stopped: int = Field(default=0, description="A service's stopped ranks that have no task.")

    def short_of_goal(self, kind: str) -> list[str]:
        """The ranks that are neither ready nor done, as in ["2 launching", "1 waiting"]."""
        numbers = self.model_dump() | {"not ready": self.running - self.ready}
        first = ["not ready"] if kind == "service" else ["failed", "running"]
        names = [*first, "launching", "stopping", "unreachable", "waiting", "stopped"]
        return [f"{numbers[name]:,} {name}" for name in names if numbers[name] > 0]


class Rollout(Document):
    """A service's way to its present version."""

    state: Literal["rolling", "awaiting_promotion", "overdue", "complete"]
    updated: int = Field(description="Tasks that are ready on the present version.")
    canaries: int = Field(description="How many ranks get it before `promote`; 0 after that.")
    stable_version: int | None = Field(description="The last version that proved itself.")
    deadline_at: datetime | None = Field(description="When it is overdue, barring progress.")
    undoes: int | None = Field(description="The version that this rolls back, if it does.")
    restores: int | None = Field(default=None, description="The version that it goes back to.")
    automatic: bool = Field(description="Whether it does so because that version was overdue.")


class BackfillStatus(OfJob):
    """Each time of the range is in one of the four lists, oldest first."""

    number: int
    state: Literal["running", "succeeded", "failed", "cancelled"]
    cancelled: bool = Field(description="No waiting time starts. Those that are running go on.")
    timezone: str = Field(description="That in which the times have their dates.")
    parallelism: int
    params: dict[str, str] = Field(description="Hidden as a run's are.")
    waiting: list[datetime]
    running: list[datetime] = Field(description="Its run, or a run after that, has yet to end.")
    succeeded: list[datetime] = Field(description="In this backfill, or before it.")
    failed: list[datetime] = Field(description="Some job of the chain did not succeed for it.")


class JobStatus(Document):
    name: str
    namespace: str = DEFAULT_NAMESPACE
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
    stopped_ranks: list[int] = Field(default_factory=list, description="Each needs `start`.")
    deleting: bool
    fault: str | None = Field(description="Why the scheduler has set this job aside, if it has.")
    created_at: datetime
    updated_at: datetime
    rollout: Rollout | None = None
    last_run: RunState | None = Field(
        default=None,
        description="The state of `run`. Between runs, a schedule's job is `scheduled`, or "
        "`failed` if its last run failed.",
    )
    next_run_at: datetime | None = None
    last_success_at: datetime | None = Field(
        default=None, description="When a batch job's latest successful run ended."
    )
    expires_at: datetime | None = Field(
        default=None, description="The earliest that `expire_after` deletes a finished job."
    )
    timezone: str | None = Field(
        default=None,
        description="That of a batch job's schedule, or of the one that its `after` leads back to. "
        "Worked out only when the one job is fetched.",
    )
    backfill: BackfillStatus | None = Field(
        default=None, description="The latest. Worked out only when the one job is fetched."
    )
    hint: str | None = Field(
        default=None, description="In a list, a few words on what is wrong. `why` has the rest."
    )
    waiting: list[Wait] | None = Field(
        default=None, description="Worked out only when the one job is fetched; otherwise null."
    )
    shown_state: str = Field(
        default="",
        description="The word to show for the job: `state`, or else `fault`, `deleting`, or `idle` "
        "for a batch job of which only the latest run was stopped. An answer to a write omits it.",
    )

    @property
    def full_name(self) -> str:
        """`name@namespace`, or just `name` in the default namespace."""
        return full_name(self.namespace, self.name)

    @model_validator(mode="after")
    def _word_the_state(self) -> Self:
        is_idle = self.kind == "batch" and self.state == "stopped" and not self.stopped
        special = {"fault": self.fault, "deleting": self.deleting, "idle": is_idle}
        self.shown_state = next((word for word, holds in special.items() if holds), self.state)
        return self


class AppliedJob(JobStatus):
    change: Literal["created", "updated", "unchanged"]


class Follower(OfJob):
    """A job further down a run's `after` chain."""

    run: int | None = Field(description="The number of its run that stems from this one.")
    state: RunState | Literal["waiting", "not_started"] = Field(
        description="That run's. Without one: `waiting` for runs that are under way, or "
        "`not_started` if it also takes a run that nothing has started."
    )


class RunStatus(OfJob):
    number: int
    version: int
    state: RunState
    counts: Counts
    started_at: datetime = Field(description="When it was made. It may have queued since.")
    ended_at: datetime | None
    scheduled_at: datetime | None = None
    start_by: datetime | None = Field(
        default=None, description="Until it has started: when `start_deadline` would skip it."
    )
    reason: str | None = Field(default=None, description="Why it was skipped or stopped.")
    origin: int | None = Field(
        default=None,
        description="The number of the run at the head of its `after` chain, which is its own if "
        "it has none. Null if it was triggered in the middle of a chain.",
    )
    held: bool = Field(
        default=False, description="After a restore or an adoption: no rank starts until `start`."
    )
    params: dict[str, str] = Field(
        default={}, description="A token that may only read sees the names, and not the values."
    )
    failed_ranks: list[int] = Field(default=[], description="The lowest 100 of `counts.failed`.")
    retried: int = Field(default=0, description="How often `retry` has opened it again.")
    retried_at: datetime | None = None
    marked: int = Field(default=0, description="Ranks that a user has marked as succeeded.")
    backfill: int | None = Field(default=None, description="The backfill that it belongs to.")
    followers: list[Follower] | None = Field(
        default=None,
        description="Each after its predecessors. Worked out only when the one run is fetched.",
    )


class JobPage(Document):
    jobs: list[JobStatus]
    next: str | None
    total: int | None = Field(default=None, description="How many match, on all pages.")


class RunPage(Document):
    runs: list[RunStatus]
    next: str | None


class VersionStatus(OfJob):
    number: int
    spec: dict[str, Any]
    current: bool
    stable: bool = Field(description="Whether it is a service's last version that proved itself.")
    live_tasks: int = Field(description="For a service, not counting those being stopped.")
    by: str | None = Field(default=None, description="The token that made it, by name.")


class VersionPage(Document):
    versions: list[VersionStatus]
    next: str | None
