"""The facts that only a framework's history has: what its code saw, and what its store held."""

from dataclasses import dataclass
from typing import Any

from chaos.history import Fact

# What the framework's code saw and did, whether or not the callback was committed.


@dataclass(frozen=True, slots=True)
class PlanChosen(Fact):
    """The parts of a `Plan` that the judge needs."""

    ranks: int
    uses_state: bool
    is_partition_aware: bool
    reconciles: bool


@dataclass(frozen=True, slots=True)
class SchedulerFact(Fact):
    scheduler: str  # names one scheduler object, of which each epoch makes a new one
    replica: str


@dataclass(frozen=True, slots=True)
class Registered(SchedulerFact):
    pass


@dataclass(frozen=True, slots=True)
class LaunchRequested(SchedulerFact):
    task_id: str


@dataclass(frozen=True, slots=True)
class KillRequested(SchedulerFact):
    task_id: str
    gives_up: bool  # the task is unreachable, and the framework replaces it without waiting


@dataclass(frozen=True, slots=True)
class UpdateDelivered(SchedulerFact):
    task_id: str
    state: str
    identity: str  # the same for each delivery of one update; empty for a master's answer
    awaits_acknowledgement: str  # the UUID in hex, if the framework must acknowledge it


@dataclass(frozen=True, slots=True)
class AcknowledgementRequested(SchedulerFact):
    uuid: str


@dataclass(frozen=True, slots=True)
class WorkFinished(SchedulerFact):
    """Every rank has succeeded, and the framework calls `stop`."""


# What ZooKeeper stored. `commit` is the number of the commit's last log entry.


@dataclass(frozen=True, slots=True)
class LaunchStored(Fact):
    commit: int
    task_id: str
    awaits_offer: bool
    state: str  # these three are of the latest update for the framework
    message: str
    is_terminal: bool


@dataclass(frozen=True, slots=True)
class ItemStored(Fact):
    """A key of `driver.state`."""

    commit: int
    key: str
    value: Any
