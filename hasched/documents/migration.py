"""What `hasched migrate marathon` says that it would take over, or has."""

from datetime import datetime

from pydantic import Field

from hasched.documents.base import Document


class MigratedApp(Document):
    id: str = Field(description="The app's or the pod's ID in Marathon.")
    job: str
    instances: int
    tasks: int = Field(description="How many are adopted. A pod's instance counts as one.")
    volumes: int
    needs_root: bool = Field(description="Whether new tasks need --allow-root to run as before.")
    secrets: list[str] = Field(description="Those that must be set before a new task can start.")
    losses: list[str] = Field(description="The fields that new tasks will lack, each with why.")
    notes: list[str]


class Obstacle(Document):
    app: str | None
    detail: str

    def __str__(self) -> str:
        return f"{self.app}: {self.detail}" if self.app else self.detail


class MigrationPlan(Document):
    marathon: str
    version: str
    read_at: datetime
    framework_id: str
    principal: str | None
    roles: list[str]
    user: str = Field(description="Who the tasks of an app with no `user` run as.")
    failover_timeout: float = Field(description="Seconds for which Mesos waits for a scheduler.")
    apps: list[MigratedApp]
    obstacles: list[Obstacle] = Field(description="Any one of them stops the migration.")
    warnings: list[str]
