"""What a token allows, and what a route knows of its caller."""

import re
from dataclasses import dataclass
from typing import Literal, cast, get_args

from hasched.spec.names import namespace_of
from hasched.spec.values import NAMESPACE_NAME

Scope = Literal["read", "write", "admin"]  # each includes those before it

_WORD = re.compile(f"admin|read|(read|write):{NAMESPACE_NAME}(,{NAMESPACE_NAME})*")


@dataclass(frozen=True)
class Rights:
    scope: Scope
    namespaces: frozenset[str] | None = None  # None is all of them, and the cluster itself

    @classmethod
    def parse(cls, word: str) -> "Rights":
        """The inverse of `word`. Its ValueError does not quote the word, which may be a token."""
        if not _WORD.fullmatch(word):
            raise ValueError(
                "the scope must be `admin`, `read`, or name its namespaces with no spaces, "
                "as in `write:shop` or `read:shop,blog`"
            )
        scope, _, namespaces = word.partition(":")
        return cls(cast(Scope, scope), frozenset(namespaces.split(",")) if namespaces else None)

    @property
    def word(self) -> str:
        """As the tokens file has it."""
        return self.scope + (f":{','.join(sorted(self.namespaces))}" if self.namespaces else "")

    def __and__(self, other: "Rights") -> "Rights":
        """What both allow."""
        limits = [each.namespaces for each in (self, other) if each.namespaces is not None]
        scope = min(self.scope, other.scope, key=get_args(Scope).index)
        return Rights(scope, frozenset.intersection(*limits) if limits else None)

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
    chose_one: bool = False  # whether `?namespace=` named a single namespace

    def may_read(self, namespace: str) -> bool:
        return self.rights.may_read(namespace)

    def may_list(self, namespace: str) -> bool:
        """Whether it may read the namespace, and the list is not of another."""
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
