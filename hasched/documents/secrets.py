"""What is known of secrets. No document holds a value, or anything derived from one."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from hasched.documents.base import Document
from hasched.spec.names import DEFAULT_NAMESPACE, full_name


class SecretStatus(Document):
    name: str
    namespace: str = DEFAULT_NAMESPACE
    source: Literal["stored", "folder", "missing"] = Field(
        description="`folder` is the leader's --secrets-dir. `missing` means that a job names it."
    )
    version: int | None = Field(default=None, description="Counts a stored secret's values.")
    updated_at: datetime | None = None
    by: str | None = Field(default=None, description="The name of the token that set the value.")
    key: str | None = Field(default=None, description="The ID of the key that encrypts it.")
    usable: bool = Field(description="Whether the leader can give it to a task.")
    hides_file: bool = Field(
        default=False, description="The folder has this name too, and the stored value wins."
    )
    jobs: list[str] = Field(description="The first 100 of the namespace's jobs that use it.")
    job_count: int

    @property
    def full_name(self) -> str:
        return full_name(self.namespace, self.name)


class ChangedSecret(SecretStatus):
    change: Literal["created", "updated", "unchanged", "deleted"]
    restarted: list[str] = Field(description="The namespace's services that a rotation restarts.")
    blocked: dict[str, str] = Field(
        default_factory=dict,
        description="Those that keep the old value until they can start a task, with the cause.",
    )


class SecretPage(Document):
    secrets: list[SecretStatus]
    next: str | None = None


class RekeyResult(Document):
    key: str = Field(description="The ID of the newest key.")
    secrets: int = Field(description="How many stored secrets it encrypts now.")
    left: int = Field(description="How many others there are, which the leader cannot decrypt.")
