"""The interface to ZooKeeper: the few operations that hasched needs.

`kazoo_client` implements it for real servers. Nothing else may assume more than is said here.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from hasched.errors import HaschedError

ANY_VERSION = -1

# Called at most once for each read that sets it: on a change, or when the connection ends.
Watch = Callable[[], None]


class Node(NamedTuple):
    data: bytes
    version: int


@dataclass(frozen=True, slots=True)
class Check:
    path: str
    version: int = ANY_VERSION


@dataclass(frozen=True, slots=True)
class Create:
    path: str
    data: bytes = b""
    ephemeral_sequential: bool = False


@dataclass(frozen=True, slots=True)
class Put:
    path: str
    data: bytes
    version: int = ANY_VERSION


@dataclass(frozen=True, slots=True)
class Delete:
    path: str


Operation = Check | Create | Put | Delete


class Cause(Enum):
    NO_NODE = auto()
    NODE_EXISTS = auto()
    BAD_VERSION = auto()
    NOT_EMPTY = auto()


class Refused(Exception):
    """A transaction changed nothing, because of `operation`."""

    def __init__(self, operation: Operation, cause: Cause) -> None:
        super().__init__(f"{cause.name} at {operation.path}")
        self.operation = operation
        self.cause = cause


class NoAnswer(Exception):
    """The outcome is unknown: a write may have been applied, or may yet be."""


class StoreError(HaschedError):
    """The store cannot be used until an operator acts: it is missing, damaged or closed to us."""


class NoStore(StoreError):
    """The path holds no store, nor any part of one."""


class ZooKeeper(Protocol):
    """Requests are sent when made, and answered in that order. Each may raise NoAnswer."""

    def get(self, path: str, watch: Watch | None = None) -> Awaitable[Node | None]:
        """None only when the server says that there is no such node; no watch is set then."""

    def exists(self, path: str, watch: Watch | None = None) -> Awaitable[bool]:
        """The watch is set either way."""

    def children(self, path: str, watch: Watch | None = None) -> Awaitable[list[str] | None]:
        """The names in no particular order, or None when there is no such node."""

    def sync(self, path: str) -> Awaitable[None]:
        """Lets this client's server catch up with the ensemble's leader."""

    def transact(self, operations: Sequence[Operation]) -> Awaitable[None]:
        """Applies all of the operations, or raises Refused."""
