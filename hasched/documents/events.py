"""What has happened."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document


class Event(Document):
    id: int = Field(description="Rises by one with each event, and is the same on every replica.")
    at: datetime
    epoch: int
    kind: str = Field(description="Such as `task.failed`. Later releases may add some.")
    summary: str
    job: str | None = None
    run: int | None = None
    task: str | None = None
    reason: str | None = None
    alarming: bool = False


class EventPage(Document):
    events: list[Event] = Field(description="Oldest first.")
    last_id: int = Field(description="Where to follow on from.")


class EpochStatus(Document):
    """One replica's time as leader."""

    epoch: int
    leader: str
    began_at: datetime
    cause: Literal["start", "handover", "crash", "silence", "vacancy"]


class EpochPage(Document):
    epochs: list[EpochStatus] = Field(description="Oldest first.")
