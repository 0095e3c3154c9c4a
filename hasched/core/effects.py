"""What the core wants done. None of it may leave the process before its step is committed."""

from dataclasses import dataclass, field

from hasched.core.events import Offer
from hasched.core.requests import Answer, Request
from hasched.proto.records_pb2 import Attempt
from hasched.spec.job import Job as Spec


@dataclass(slots=True)
class Launch:
    attempt: Attempt
    spec: Spec
    size: int


@dataclass(slots=True)
class Accept:
    """Must be sent at most once: Mesos would refuse a copy under the IDs of the live tasks."""

    offer: Offer
    launches: list[Launch]


@dataclass(slots=True)
class Decline:
    offer_ids: list[str]
    refuse_s: float


@dataclass(slots=True)
class Revive:
    pass


@dataclass(slots=True)
class Suppress:
    pass


@dataclass(slots=True)
class Kill:
    task_id: str
    agent_id: str


@dataclass(slots=True)
class ShutDownExecutor:
    task_id: str
    agent_id: str


@dataclass(slots=True)
class Acknowledge:
    task_id: str
    agent_id: str
    uuid: bytes


@dataclass(slots=True)
class Reconcile:
    """Task and agent IDs. With none, it asks about every task that the master knows."""

    tasks: list[tuple[str, str]]


Call = Accept | Decline | Revive | Suppress | Kill | ShutDownExecutor | Acknowledge | Reconcile


@dataclass(slots=True)
class Note:
    """A decision or an observation that an operator would want in the log."""

    what: str
    details: dict[str, object]
    alarming: bool = False


@dataclass(slots=True)
class Effects:
    stream: int = 0  # the calls belong to this stream, and are void on any other
    calls: list[Call] = field(default_factory=list)
    confirm_master: int = 0  # a ticket for MasterConfirmed
    resubscribe: bool = False
    answers: list[tuple[Request, Answer]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
