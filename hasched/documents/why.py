"""Why a job is not at its goal."""

from typing import Literal

from pydantic import Field

from hasched.documents.base import Document, OfJob
from hasched.documents.tasks import TaskStatus

WaitReason = Literal[
    "paused",
    "halted",
    "no_mesos",
    "set_aside",
    "namespace",
    "role",
    "root",
    "secret",
    "needs",
    "after",
    "queued",
    "held",
    "stray",
    "backoff",
    "no_offers",
    "no_room",
    "quota",
    "fair_share",
    "preempted",
    "preempting",
    "claim_lapsed",
    "no_victims",
    "gang",
    "claimed",
    "volume",
    "peers",
    "stopped_rank",
    "unreachable",
    "launching",
    "init",
    "stopping",
    "unready",
    "promotion",
    "update_limits",
]


class Refusal(Document):
    """The agents that one test was the first to rule out."""

    test: Literal["role", "drained", "maintenance", "constraint", "resource", "ports"]
    subject: str = Field(description="The constraint, the resource or the role; else empty.")
    agents: int
    needed: float | None = None
    best: float | None = Field(default=None, description="The most that one of them offered.")
    label: str = Field(default="", description="The test, as a table's row would name it.")
    found: str | None = Field(default=None, description="Such as `needs 8GiB, best 3.5GiB`.")


class QuotaShortfall(Document):
    """The bound of its namespace that a task would pass. mem and disk are MiB."""

    bound: Literal["limit", "guarantee"]
    resource: str
    allowed: float
    used: float = Field(description="With what is kept for tasks that are about to start.")
    needed: float
    used_by: dict[str, float] = Field(description="The namespace's few largest jobs, by name.")


class Wait(Document):
    """One reason why a job is not at its goal."""

    reason: WaitReason
    detail: str
    next_step: str | None = Field(default=None, description="Commands are in backticks.")
    run: int | None = None
    agents: int | None = Field(default=None, description="How many agents made an offer lately.")
    refusals: list[Refusal] = Field(default_factory=list, description="In the order of the tests.")
    job: str | None = Field(default=None, description="The job of its namespace that it waits for.")
    tasks: list[str] = Field(default_factory=list, description="The IDs of a few that it is about.")
    findings: list[str] = Field(
        default_factory=list,
        description="What lies behind it, from the master or other jobs. Only in an explanation.",
    )
    quota: QuotaShortfall | None = None
    preempted_by: str | None = Field(
        default=None, description="The full name of the preemptor, if the token may read it."
    )


class Failure(Document):
    """The ranks whose tasks ended badly in the same way, and the latest of those tasks."""

    task: TaskStatus
    member: str | None = Field(
        default=None, description="The task's init step or sidecar, if that is what failed."
    )
    detail: str
    stderr: str | None = Field(description="Its last lines; null if the agent did not give them.")
    next_step: str
    count: int = Field(default=1, description="How many ranks failed like this.")
    ranks: list[int] = Field(default_factory=list, description="The lowest hundred of them.")
    stdout: str | None = Field(default=None, description="Its last lines, if stderr has none.")
    output_error: str | None = Field(default=None, description="Why `stderr` is null.")
    rolled_back: bool = Field(default=False, description="Whether its version has been undone.")


class Explanation(OfJob):
    state: str
    verdict: Literal["fine", "waiting", "failing"] = "fine"
    summary: str = Field(description="Where the job stands, in one sentence.")
    notes: list[str] = Field(description="What else bears on it, such as a rollback.")
    waiting: list[Wait]
    failures: list[Failure] = Field(description="The commonest few.")
    more_failures: int = Field(description="Ranks that failed in yet other ways.")
    next_step: str | None = Field(description="For the job as a whole, beside those above.")
