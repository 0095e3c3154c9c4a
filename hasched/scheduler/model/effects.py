"""The calls and answers that a step decides on. None may leave before the step is committed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import NamedTuple

from hasched.ha import transaction
from hasched.ha.tasks.calls import TaskCall
from hasched.proto.records_pb2 import Attempt, Volume
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.requests import Answer, Request
from hasched.scheduler.model.resources import Disk
from hasched.spec.job import Job as Spec


@dataclass(slots=True)
class Launch:
    attempt: Attempt
    spec: Spec
    size: int
    services: Mapping[str, str] = field(default_factory=dict)  # variables, with their addresses
    scheduled_at: float = 0.0
    gang: Sequence[Attempt] = ()  # every member, in rank order
    volume: Volume | None = None  # its reservation is used first, and then the rest of the offer
    pays_for_executor: bool = False  # false if it is running, or an earlier launch here pays
    timezone: tzinfo = UTC  # in which `scheduled_at` has its date
    restarted: Attempt | None = None  # a sidecar of the running attempt, which is launched alone
    executor_info: bytes = b""  # the translation sets this, for the restarts of its sidecars
    params: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class MakeVolume:
    """Reserves unreserved resources under the volume's ID, and creates its disks on them."""

    volume: Volume
    reserve_id: str
    create_id: str
    spaces: Sequence[Disk] = ()  # for its disks, in order; by default, unreserved sandbox space


@dataclass(slots=True)
class ReserveRoom:
    """Reserves unreserved resources for members of a gang, under the ID of a diskless volume."""

    volume: Volume
    reserve_id: str
    ports: list[int]


@dataclass(slots=True)
class ReleaseVolume:
    """Destroys whichever of its disks the offer has, and unreserves all of its resources."""

    volume: Volume
    destroy_id: str
    unreserve_id: str  # empty to leave the reservation for a later call


class Growth(NamedTuple):
    path: str
    addition: int  # thousandths of a MiB
    space: Disk  # the part of that which the volume has yet to reserve


@dataclass(slots=True)
class ChangeVolume:
    """Grows idle volumes, and changes which ports are reserved with them."""

    volume: Volume
    growths: list[Growth]
    new_ports: list[int] = field(default_factory=list)
    surplus_ports: list[int] = field(default_factory=list)
    # One for each operation that it may need, in order.
    growth_ids: list[str] = field(default_factory=list)
    port_ids: list[str] = field(default_factory=list)


Operation = MakeVolume | ChangeVolume | ReserveRoom | ReleaseVolume


@dataclass(slots=True)
class Accept:
    """Must be sent at most once: Mesos would refuse a copy under the IDs of the live tasks."""

    offer: Offer
    launches: list[Launch]
    operations: list[Operation] = field(default_factory=list)


@dataclass(slots=True)
class Decline:
    offer_ids: list[str]
    refuse_s: float


@dataclass(slots=True)
class AnswerInverseOffer:
    offer_id: str
    can_leave: bool
    refuse_s: float


@dataclass(slots=True)
class Revive:
    roles: list[str]


@dataclass(slots=True)
class Suppress:
    roles: list[str]


@dataclass(slots=True)
class SendMessage:
    executor_id: str
    agent_id: str
    data: bytes


@dataclass(slots=True)
class AcknowledgeOperation:
    operation_id: str
    agent_id: str
    uuid: bytes


@dataclass(slots=True)
class ReconcileOperation:
    operation_id: str
    agent_id: str


Call = (
    Accept
    | Decline
    | AnswerInverseOffer
    | Revive
    | Suppress
    | TaskCall
    | SendMessage
    | AcknowledgeOperation
    | ReconcileOperation
)


@dataclass(slots=True)
class Effects(transaction.Effects[Call]):
    answers: list[tuple[Request, Answer]] = field(default_factory=list)
    # Each request that came with a token, and the part of `State.changes` that it made.
    attributed: list[tuple[Request, range]] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)  # jobs
    ended: list[Attempt] = field(default_factory=list)
