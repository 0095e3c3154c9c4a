"""The changes that users can ask for."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hasched.spec.job import Job as Spec


@dataclass(frozen=True)
class Apply:
    job: str
    spec: Spec
    if_version: int | None = None
    rerun: bool = False


@dataclass(frozen=True)
class Scale:
    job: str
    instances: int


@dataclass(frozen=True)
class Stop:
    job: str
    run: int | None = None


@dataclass(frozen=True)
class Start:
    job: str


@dataclass(frozen=True)
class Restart:
    job: str


@dataclass(frozen=True)
class Promote:
    job: str


@dataclass(frozen=True)
class RollBack:
    job: str
    to: int | None = None


@dataclass(frozen=True)
class Trigger:
    job: str
    at: float | None = None


@dataclass(frozen=True)
class Delete:
    job: str
    purge: bool = False


@dataclass(frozen=True)
class KillTask:
    task_id: str


@dataclass(frozen=True)
class AbandonTask:
    task_id: str


@dataclass(frozen=True)
class Send:
    task_id: str
    data: bytes
    plain: bool = False


@dataclass(frozen=True)
class PurgeVolume:
    volume_id: str


@dataclass(frozen=True)
class SetDrained:
    host: str
    drained: bool


@dataclass(frozen=True)
class TearDown:
    pass


@dataclass(frozen=True)
class SetPaused:
    paused: bool


@dataclass(frozen=True)
class ResetFramework:
    framework_id: str


@dataclass(frozen=True)
class HandOver:
    """Stores only the answer, whose epoch tells a repeat that the handover is behind it."""

    leader: str
    standbys: tuple[str, ...]
    to: str | None


JobCommand = Apply | Scale | Stop | Start | Restart | Promote | RollBack | Trigger | Delete
TaskCommand = KillTask | AbandonTask | Send
ClusterCommand = PurgeVolume | SetDrained | SetPaused | TearDown | ResetFramework | HandOver
Command = JobCommand | TaskCommand | ClusterCommand


@dataclass(eq=False)
class Request:
    command: Command
    key: str
    fingerprint: bytes = field(default=b"", repr=False)  # tells a repeat from a reused key
    by: str = ""  # the name of the token that it came with, if tokens are in use


class Answer(NamedTuple):
    status: int
    body: bytes  # one of `documents`, as JSON
