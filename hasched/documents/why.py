"""Why a job is not at its goal."""

from typing import Literal

from pydantic import Field

from hasched.documents.base import Document
from hasched.documents.tasks import TaskStatus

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


class Refusal(Document):
    """The agents that one test was the first to rule out."""

    test: Literal["role", "drained", "maintenance", "constraint", "resource", "ports"]
    subject: str = Field(description="The constraint, the resource or the role; else empty.")
    agents: int
    needed: float | None = None
    best: float | None = Field(default=None, description="The most that one of them offered.")


class Wait(Document):
    """One reason why a job is not at its goal."""

    reason: WaitReason
    detail: str
    next_step: str | None = None
    run: int | None = None
    agents: int | None = Field(default=None, description="How many agents made an offer lately.")
    refusals: list[Refusal] = Field(default_factory=list)


class Failure(Document):
    """A rank's latest task that ended badly."""

    task: TaskStatus
    detail: str
    stderr: str | None = Field(description="Its last lines; null if the agent did not give them.")
    next_step: str


class Explanation(Document):
    job: str
    state: str
    summary: str = Field(description="Where the job stands, in one sentence.")
    notes: list[str] = Field(description="What else bears on it, such as a rollback.")
    waiting: list[Wait]
    failures: list[Failure] = Field(description="The latest few.")
    more_failures: int
    next_step: str | None = Field(description="If no wait or failure has one of its own.")
