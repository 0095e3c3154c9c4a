"""The inputs of a step, other than requests. `mesos/incoming.py` makes them from Mesos's events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from hasched.ha.mesos.session_events import (
    FrameworkRemoved,
    MasterConfirmed,
    Subscribed,
    Unsubscribed,
)
from hasched.ha.tasks.status import Update
from hasched.scheduler.model.resources import Disk, PortRange, Resources


class MaintenanceWindow(NamedTuple):
    """When an agent is due to be down for maintenance."""

    start: float
    end: float  # infinite if none is planned


@dataclass(slots=True)
class VolumeResources:
    """The part of an offer that is reserved under one volume's ID. Amounts are thousandths."""

    scalars: dict[str, int] = field(default_factory=dict)  # apart from the disks that were made
    made_disk: int = 0
    has_unlabelled_disks: bool = False  # they were made on space that is reserved for the role
    ports: list[PortRange] = field(default_factory=list)
    unlabelled_ports: list[int] = field(default_factory=list)  # those that its rank keeps
    disks: dict[str, Disk] = field(default_factory=dict)  # those that were made, by path
    spare_disk: dict[str, int] = field(default_factory=dict)  # the other labelled space, by root
    has_unlabelled_share: bool = False  # whether its unlabelled share of the offer has been added


@dataclass(slots=True)
class Offer:
    id: str
    agent_id: str
    host: str
    agent_url: str
    resources: Resources
    original: object = None  # a launch must hand resources back as they came
    role: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    volume_resources: dict[str, VolumeResources] = field(
        default_factory=dict
    )  # not counted in `resources`
    executor_ids: frozenset[str] = frozenset()
    window: MaintenanceWindow | None = None
    region: str = ""  # that of its agent's fault domain, if it has one
    # Placement fills these in from its record of the agent.
    has_gpus: bool = False
    avoided_until: float = 0.0
    merged: tuple["Offer", ...] = ()  # earlier offers of its agent and role, which it includes

    @property
    def ids(self) -> list[str]:
        return [self.id, *(each.id for each in self.merged)]

    def merge(self, earlier: "Offer") -> None:
        """Adds an offer with no idle volume. From then on, the two are answered as one."""
        self.resources.include(earlier.resources)
        for volume_id, spare in earlier.volume_resources.items():
            offered = self.volume_resources.setdefault(volume_id, VolumeResources())
            offered.ports += spare.ports
            offered.unlabelled_ports += spare.unlabelled_ports
            for name, amount in spare.scalars.items():
                offered.scalars[name] = offered.scalars.get(name, 0) + amount
        self.merged = (earlier, *earlier.merged)

    def value_of(self, attribute: str) -> str | None:
        return self.host if attribute == "hostname" else self.attributes.get(attribute)

    def copy(self) -> "Offer":
        """A copy to try placements on. It cannot be accepted."""
        return Offer(
            self.id,
            self.agent_id,
            self.host,
            self.agent_url,
            self.resources.copy(),
            None,
            self.role,
            self.attributes,
            self.volume_resources,
            self.executor_ids,
            self.window,
            self.region,
            self.has_gpus,
            self.avoided_until,
        )


@dataclass(frozen=True, slots=True)
class InverseOffer:
    id: str
    agent_id: str
    window: MaintenanceWindow


class OperationResult(Enum):
    """What Mesos says of an operation."""

    UNDER_WAY = auto()
    DONE = auto()
    NOT_DONE = auto()  # refused, dropped or unknown
    UNREACHABLE = auto()
    AGENT_GONE = auto()  # for good, says its operator


@dataclass(frozen=True, slots=True)
class OperationUpdate:
    operation_id: str
    agent_id: str
    result: OperationResult
    uuid: bytes = b""
    message: str = ""


@dataclass(frozen=True, slots=True)
class ExecutorMessage:
    executor_id: str
    agent_id: str
    data: bytes


@dataclass(frozen=True, slots=True)
class ExecutorEnded:
    executor_id: str


@dataclass(frozen=True, slots=True)
class Rescinded:
    offer_id: str


@dataclass(frozen=True, slots=True)
class SecretsListed:
    """The secrets that this replica can give to a task. Decisions never see their values."""

    in_folder: frozenset[str] = frozenset()  # full names
    key_ids: frozenset[str] = frozenset()  # it can decrypt the stored secrets that have these
    changed_at_ns: Mapping[str, int] = field(default_factory=dict)  # of each file in the folder


@dataclass(frozen=True, slots=True)
class ReadinessChanged:
    """From the leader's prober."""

    task_id: str
    problem: str  # empty if the task passes its `ready` check


@dataclass(frozen=True, slots=True)
class HealthChecked:
    """From the leader's prober, of a migrated task that Mesos does not check."""

    task_id: str
    has_passed: bool


@dataclass(frozen=True, slots=True)
class RivalFound:
    """Another scheduler is subscribed under the framework's ID."""

    description: str


NO_SECRETS = SecretsListed()

MesosInput = (
    Update
    | Offer
    | Rescinded
    | InverseOffer
    | OperationUpdate
    | ExecutorMessage
    | ExecutorEnded
    | Subscribed
    | Unsubscribed
    | MasterConfirmed
    | FrameworkRemoved
)
