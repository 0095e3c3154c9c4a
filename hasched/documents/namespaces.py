"""Namespaces, and their use against their quotas. Amounts are as in a job's `resources`."""

from typing import Literal

from hasched.documents.base import Document


class NamespaceStatus(Document):
    name: str
    guarantee: dict[str, float]
    limit: dict[str, float]
    weight: float
    users: list[str]
    roles: list[str]
    host_access: bool
    used: dict[str, float]
    """By its volumes, and by its tasks until they have ended."""
    preemptible: dict[str, float]
    """The part of `used` that is preemptible."""
    borrowed: dict[str, float]
    """The part of `used` that is beyond the guarantee, for the resources that this names."""


class AppliedNamespace(NamespaceStatus):
    change: Literal["created", "updated", "unchanged", "deleted"]


class NamespacePage(Document):
    namespaces: list[NamespaceStatus]
    next: str | None = None
