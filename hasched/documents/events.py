"""The documents for events and epochs."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document
from hasched.spec.names import DEFAULT_NAMESPACE, full_name


class Event(Document):
    id: int = Field(description="Rises by one with each event, and is the same on every replica.")
    cursor: str = Field(
        default="", description="The ID with that of the store. Give it as `after` to go on."
    )
    at: datetime
    epoch: int
    kind: str = Field(description="Such as `task.failed`. Later releases may add some.")
    summary: str
    namespace: str | None = Field(default=None, description="Null if it concerns the cluster.")
    job: str | None = None
    run: int | None = None
    rank: int | None = None
    task: str | None = None
    member: str | None = Field(default=None, description="The init step or the sidecar.")
    version: int | None = None
    host: str | None = None
    volume: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    alarming: bool = False
    by: str | None = Field(default=None, description="The token whose request caused it, by name.")
    secret: str | None = None
    preempted_by: str | None = Field(
        default=None, description="The full name of that job, if the token may read it."
    )
    preempted_by_namespace: str | None = None
    changes: str | None = Field(
        default=None, description="A namespace's old and new values, cut at 1,000 characters."
    )

    @property
    def full_job(self) -> str | None:
        """`job@namespace`, or just `job` in the default namespace."""
        return self.job and full_name(self.namespace or DEFAULT_NAMESPACE, self.job)


class EventPage(Document):
    events: list[Event] = Field(description="Oldest first.")
    last_id: int = Field(description="Where to follow on from.")
    cursor: str = Field(default="", description="`last_id` with the ID of the store.")
    complete_from: int = Field(
        default=1, description="Every event from this ID on is kept; before it, only milestones."
    )


class AuditPage(Document):
    events: list[Event] = Field(description="Newest first.")
    next: str | None


class EpochStatus(Document):
    """One replica's time as leader."""

    epoch: int
    leader: str
    began_at: datetime
    cause: Literal["start", "handover", "crash", "silence", "vacancy"]


class EpochPage(Document):
    epochs: list[EpochStatus] = Field(description="Oldest first.")
