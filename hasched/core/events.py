"""What the core is told about Mesos, in its own words. `mesos.translate` builds these."""

from dataclasses import dataclass
from enum import IntEnum, auto

from hasched.core.resources import Resources
from hasched.proto.records_pb2 import NO_REASON, Reason


class Report(IntEnum):
    """What a status update says of a task, sorted by what may be concluded from it."""

    STAGING = auto()  # the master has it; the agent may not
    STARTING = auto()
    RUNNING = auto()
    KILLING = auto()
    UNREACHABLE = auto()  # the master cannot say
    NOT_FOUND = auto()  # the master knows the agent, but not the task; it can be wrong
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()
    DROPPED = auto()  # the master refused the launch
    LOST = auto()  # it is over, and may have run


@dataclass(slots=True)
class Update:
    task_id: str
    agent_id: str
    report: Report
    uuid: bytes = b""  # only updates that must be acknowledged have one
    reason: Reason.ValueType = NO_REASON
    message: str = ""
    exit_code: int | None = None


@dataclass(slots=True)
class Offer:
    id: str
    agent_id: str
    host: str
    agent_url: str
    resources: Resources
    original: object = None  # a launch must hand resources back as they came


@dataclass(frozen=True, slots=True)
class Rescinded:
    offer_id: str


@dataclass(frozen=True, slots=True)
class Subscribed:
    """A stream is open, and the fence has held since it opened."""

    stream: int
    master_id: str


@dataclass(frozen=True, slots=True)
class Unsubscribed:
    """Calls that were decided on the stream may or may not have arrived."""


@dataclass(frozen=True, slots=True)
class MasterConfirmed:
    """Others named this stream's master as the leader, after ConfirmMaster(ticket) was decided."""

    ticket: int


@dataclass(frozen=True, slots=True)
class FrameworkRemoved:
    pass


MesosEvent = (
    Update | Offer | Rescinded | Subscribed | Unsubscribed | MasterConfirmed | FrameworkRemoved
)
