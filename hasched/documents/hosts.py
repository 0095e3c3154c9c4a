"""The documents for agents, volumes and drains."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document, OfJob


class VolumeStatus(OfJob):
    """One rank's persistent volumes, and the reservation that holds them."""

    id: str
    rank: int
    state: Literal["creating", "in_use", "idle", "releasing"]
    host: str
    agent_id: str
    role: str
    sizes: dict[str, float] = Field(description="MiB, by path.")
    ports: dict[str, int] = Field(default_factory=dict, description="That its rank keeps, by name.")
    created_at: datetime


class DrainStatus(Document):
    host: str
    drained: bool
    moving: int = Field(description="Service tasks that have yet to leave.")
    finishing: int = Field(description="Batch tasks, which are left to finish.")
    staying: list[str] = Field(description="The IDs of the tasks with volumes, which stay.")
    forced: bool = Field(default=False, description="Whether services' tasks are stopped at once.")
    blocked: dict[str, str] = Field(
        default_factory=dict, description="By a job's full name, why its tasks do not leave yet."
    )


class VolumePage(Document):
    volumes: list[VolumeStatus]
    next: str | None


class DrainPage(Document):
    drains: list[DrainStatus]
    next: str | None


class AgentStatus(Document):
    id: str
    host: str
    state: Literal["active", "drained", "maintenance", "inactive", "unreachable"]
    avoided_until: datetime | None = Field(
        default=None, description="Set while tasks go elsewhere, because they keep failing here."
    )
    attributes: dict[str, str]
    tasks: int = Field(description="hasched's live tasks.")
    used: dict[str, float] = Field(description="By those tasks. mem and disk are MiB.")
    allocated: dict[str, float] | None = Field(description="To every framework's tasks.")
    total: dict[str, float] | None = Field(description="Null if the master did not say.")


class AgentPage(Document):
    agents: list[AgentStatus]
    next: str | None
    total: int = Field(description="How many match, on all pages.")
    mesos_error: str | None = Field(description="Why the master's figures are missing or old.")
