"""The documents for events and epochs."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document


class Event(Document):
    id: int = Field(description="Rises by one with each event, and is the same on every replica.")
    cursor: str = Field(
        default="", description="The ID with that of the store. Give it as `after` to go on."
    )
    at: datetime
    epoch: int
    kind: str = Field(description="Such as `task.failed`. Later releases may add some.")
    summary: str
    job: str | None = None
    run: int | None = None
    rank: int | None = None
    task: str | None = None
    version: int | None = None
    host: str | None = None
    volume: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    alarming: bool = False
    by: str | None = Field(default=None, description="The token whose request caused it, by name.")


class EventPage(Document):
    events: list[Event] = Field(description="Oldest first.")
    last_id: int = Field(description="Where to follow on from.")
    cursor: str = Field(default="", description="`last_id` with the ID of the store.")
    complete_from: int = Field(
        default=1, description="Every event from this ID on is kept; before it, only milestones."
    )


class EpochStatus(Document):
    """One replica's time as leader."""

    epoch: int
    leader: str
    began_at: datetime
    cause: Literal["start", "handover", "crash", "silence", "vacancy"]


class EpochPage(Document):
    epochs: list[EpochStatus] = Field(description="Oldest first.")
