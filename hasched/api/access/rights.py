"""What a token allows, and what a route knows of its caller."""

from dataclasses import dataclass
from typing import Literal

from hasched.spec.names import namespace_of

Scope = Literal["read", "write", "admin"]


@dataclass(frozen=True)
class Rights:
    scope: Scope
    namespaces: frozenset[str] | None = None  # None is all of them, and the cluster itself

    def may_read(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def may_write(self, namespace: str) -> bool:
        return self.scope != "read" and self.may_read(namespace)

    def __str__(self) -> str:
        where = f" in {', '.join(sorted(self.namespaces))}" if self.namespaces else ""
        return self.scope + where


ADMIN = Rights("admin")


@dataclass(frozen=True)
class Caller:
    """Who made a request that the guard has let through, and what the guard checked."""

    name: str  # the token's; empty if no token is asked for
    rights: Rights
    # The store's key for what the request names. Routes use this, and never the path's own text.
    target: str | None = None
    # That of the target, or else the one that a list was narrowed to.
    namespace: str | None = None

    def may_read(self, namespace: str) -> bool:
        return self.rights.may_read(namespace)

    def may_list(self, namespace: str) -> bool:
        """Whether it may read the namespace, and has not asked for another."""
        return self.rights.may_read(namespace) and self.namespace in (None, namespace)

    def lists(self, name: str) -> bool:
        """`may_list`, for a job's or a secret's full name, or a task's or a volume's ID."""
        return self.may_list(namespace_of(name))

    @property
    def is_confined(self) -> bool:
        """Whether its token is for some namespaces only."""
        return self.rights.namespaces is not None

    @property
    def confined_to(self) -> str | None:
        """The namespace of a write, unless admin makes it."""
        return self.namespace if self.is_confined else None

    @property
    def lists_everything(self) -> bool:
        return self.rights.namespaces is None and self.namespace is None
