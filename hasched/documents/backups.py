"""What a backup holds, what a restore has made of it, and what a check has found."""

from datetime import datetime

from pydantic import Field

from hasched.documents.base import Document


class BackupSummary(Document):
    store_id: str
    framework_id: str
    position: int = Field(description="The last entry of the store's log that it includes.")
    taken_at: datetime
    last_event_at: datetime | None
    source: str = Field(description="The store's address, or a replica's name.")
    release: str
    latest: bool = Field(description="Whether nothing later could have run when it was taken.")
    records: dict[str, int] = Field(description="How many each table has.")
    format: int = Field(default=1, description="The oldest stored format that can hold it.")
    secret_key_ids: list[str] = Field(default=[], description="The keys that its secrets need.")
    doubts: list[str] = Field(default=[], description="Why one from replicas is not `latest`.")


class Restored(Document):
    backup: BackupSummary
    store: str
    store_id: str
    latest: bool = Field(description="Whether it was restored as if nothing had run since.")
    held_jobs: list[str]
    warnings: list[str]


class Verdict(Document):
    damage: list[str]
    warnings: list[str] = Field(default=[], description="These are no damage.")
    summary: BackupSummary | None = Field(default=None, description="Null if it cannot be loaded.")
