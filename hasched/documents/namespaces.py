"""Namespaces, and their use against their quotas. Amounts are as in a job's `resources`."""

from typing import Literal

from pydantic import Field

from hasched.documents.base import Document
from hasched.documents.plan import Difference


class NamespaceStatus(Document):
    name: str
    guarantee: dict[str, float]
    limit: dict[str, float]
    weight: float
    users: list[str]
    roles: list[str]
    host_access: bool
    defined: bool = Field(default=True, description="False for `default` until it is defined.")
    used: dict[str, float] = Field(description="By its volumes, and its tasks until they end.")
    preemptible: dict[str, float] = Field(description="The part of `used` that is preemptible.")
    borrowed: dict[str, float] = Field(
        description="The part of `used` beyond the guarantee, for the resources that this names."
    )
    jobs: int | None = Field(
        default=None, description="This and the fields below are null in the answer to a write."
    )
    tasks: int | None = Field(default=None, description="Live tasks.")
    waiting: int | None = Field(default=None, description="Ranks that wait for room or for quota.")
    guarantee_unmet: bool | None = Field(
        default=None, description="Whether a task that is within the guarantee waits for room."
    )
    share: float | None = Field(
        default=None,
        description="Its largest share of any resource of the active agents, from 0 to 1. Null if "
        "the master did not list them, or no namespace is defined.",
    )


class AppliedNamespace(NamespaceStatus):
    change: Literal["created", "updated", "unchanged", "deleted"]
    warnings: list[str] = Field(
        default_factory=list, description="Such as that another namespace has the same Unix user."
    )


class NamespacePlan(Document):
    name: str
    change: Literal["created", "updated", "unchanged"]
    differences: list[Difference]
    warnings: list[str] = Field(default_factory=list, description="Those that applying would give.")
    refusal: str | None = Field(default=None, description="Why applying would be refused.")


class NamespacePage(Document):
    namespaces: list[NamespaceStatus]
    next: str | None = None
    notes: list[str] = Field(
        default_factory=list,
        description="Such as that guarantees exceed the cluster. Only for a cluster-wide token.",
    )
