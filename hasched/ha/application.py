"""What a replica needs of the program that it makes highly available.

An application turns committed records, events and the time into changed records and effects. The
replica stores the first under the fence, and only then sends the second.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Protocol, TypeVar

from hasched.ha.log.layout import Identity
from hasched.ha.log.tables import Tables
from hasched.ha.mesos.messages import AnyCall, E
from hasched.ha.mesos.subscription import Subscriber
from hasched.ha.metrics import ReplicaMetrics
from hasched.ha.transaction import Effects
from hasched.proto.records_pb2 import Epoch

S = TypeVar("S", bound=Tables)
S_co = TypeVar("S_co", bound=Tables, covariant=True)


class NotLeading(Exception):
    """The epoch has ended. Work that was under way may or may not have been stored."""


class Leadership(Protocol[S_co]):
    """One epoch as leader, as the application sees it."""

    epoch: int
    cause: Epoch.Cause.ValueType
    name: str  # the replica's
    identity: Identity
    heartbeat_interval_s: float

    @property
    def state(self) -> S_co: ...

    @property
    def is_ending(self) -> bool:
        """No further step will be committed."""

    def replicas_below_format(self, format: int) -> list[str]:
        """The names of the candidates that raising `Cluster.format` to this would shut out."""

    def wake(self) -> None:
        """Asks for a step."""

    def committed(self) -> AbstractAsyncContextManager[None]:
        """Within this, `state` holds only what is stored. Raises NotLeading."""

    async def send_heartbeat(self) -> None:
        """For a step that waits. Without heartbeats, a standby takes over."""

    def resign(self, *, reason: str) -> None: ...


class Controller(Subscriber[E], Protocol[E]):
    """An application's decisions during one epoch. It queues the events that it is given."""

    @property
    def next_deadline(self) -> float:
        """When to step, even with no event."""

    @property
    def stray_count(self) -> int: ...

    async def may_subscribe(self, framework_id: str) -> bool:
        """Asked before each try to subscribe. After a no, it is soon asked again."""

    def begin(self, now: float) -> None:
        """May change records, which become the epoch's first commit."""

    async def step(self, now: float) -> Effects[AnyCall]:
        """Takes the queued events, and changes records. If it raises, all of that is undone."""

    def step_committed(self) -> None: ...

    def end_epoch(self) -> None:
        """The last call. What a step left uncommitted has been undone."""


C = TypeVar("C", bound=Controller[Any])


class Application(ABC, Generic[S, C]):
    metrics: ReplicaMetrics

    @property
    def key_ids(self) -> list[str]:
        """The IDs of the keys that this replica has for encrypted records. Its peers are told."""
        return []

    @abstractmethod
    def new_state(self) -> S:
        """Empty tables, for a replica to read the log into."""

    @abstractmethod
    def lead(self, leadership: Leadership[S]) -> C:
        """Called at each takeover, when the state holds the whole log."""
