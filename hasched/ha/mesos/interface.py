"""The interface to the Mesos masters. `http` implements it, and so does the simulator."""

from collections.abc import Sequence
from typing import Protocol

from hasched.ha.mesos.messages import AnyCall, E
from hasched.proto import operator_pb2
from hasched.proto.mesos_pb2 import MasterInfo


class NoStream(Exception):
    """A stream could not be opened, or has ended. The message says why."""


class Redirected(NoStream):
    def __init__(self, url: str) -> None:
        super().__init__(f"redirected to {url}")
        self.url = url


class Rejected(NoStream):
    """The master answered, and would answer any other replica the same."""


class Stream(Protocol[E]):
    """One subscription, with the calls that are made under its ID."""

    async def read(self) -> list[E]:
        """At least one event. Raises NoStream once the stream has ended or gone silent."""

    def send(self, calls: Sequence[AnyCall]) -> None:
        """Queues calls, in order. If an answer to an offer has no sure outcome, the stream ends."""

    async def drain(self) -> None:
        """Waits until every queued call has been answered, or the stream has ended."""

    def close(self, why: str) -> None:
        """Ends the stream; `read` then raises NoStream(why)."""


class Masters(Protocol):
    async def candidates(self) -> list[str]:
        """The URLs at which the leading master may be, likeliest first. Raises NoStream."""

    async def subscribe(self, url: str, call: AnyCall, event_type: type[E]) -> Stream[E]:
        """Sends one SUBSCRIBE, and follows no redirect. Raises NoStream."""

    async def leads(self, url: str, master: MasterInfo) -> bool | None:
        """Whether ZooKeeper, or a majority of masters, says that it leads. None if unknown."""

    async def unreachable_tasks(self, framework_id: str) -> dict[str, str]:
        """Maps unreachable tasks, which reconciliation omits, to their agents. Raises NoStream."""

    async def operator_call(self, call: operator_pb2.Call) -> bytes:
        """The leading master's answer to a call of its operator API. Raises NoStream."""

    async def reachable(self) -> bool:
        """Whether this process gets an answer from the leading master."""
