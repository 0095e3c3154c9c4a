"""What was seen during a run, from outside hasched: by tasks, Mesos, ZooKeeper and clients.

Both the real-process suite and the simulator write one of these, and `judge` reads it afterwards.
Times are seconds on one clock that all of them share.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

_KINDS: dict[str, type["Fact"]] = {}  # by name, for reading a saved history


@dataclass(frozen=True, slots=True)
class Fact:
    at: float

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls


# What the tasks wrote.


@dataclass(frozen=True, slots=True)
class TaskStarted(Fact):
    """A real task reports the fields up to `revision`; a simulated one reports all."""

    task_id: str
    job: str
    run: int
    rank: int
    revision: int
    host: str = ""
    rack: str = ""
    address: str = ""  # of its port, as host:port
    scheduled_at: float = 0.0
    needed: list[str] = field(default_factory=list)  # the addresses of the service that it needs
    gang_hosts: list[str] = field(default_factory=list)
    volume: str = ""
    found: str = ""  # the ID of the last task that wrote to that volume
    param: str = field(default="", kw_only=True)
    volume_size: float = field(default=0, kw_only=True)
    peers: list[str] = field(default_factory=list, kw_only=True)  # of a service
    files: dict[str, str] = field(default_factory=dict)  # those in its sandbox, by path
    takes: list[str] = field(default_factory=list)  # "reserved" resources, "unreserved", or both


@dataclass(frozen=True, slots=True)
class TaskEnded(Fact):
    """`signalled` is by Mesos; `destroyed` is by a fault, along with its machine."""

    task_id: str
    how: Literal["succeeded", "failed", "signalled", "destroyed"]


@dataclass(frozen=True, slots=True)
class MemberStarted(Fact):
    """The program of an init step or a sidecar began. `id` is that of its own Mesos task."""

    id: str
    task_id: str
    name: str


@dataclass(frozen=True, slots=True)
class MemberEnded(Fact):
    id: str
    how: str  # as for a task


@dataclass(frozen=True, slots=True)
class MemberCalled(Fact):
    id: str
    kind: Literal["launch", "kill"]


@dataclass(frozen=True, slots=True)
class MemberUpdated(Fact):
    id: str
    state: str
    healthy: bool | None


@dataclass(frozen=True, slots=True)
class MemberStored(Fact):
    id: str
    is_stopped: bool


@dataclass(frozen=True, slots=True)
class TaskWrote(Fact):
    """A task gave its executor a message for the scheduler."""

    task_id: str
    text: str


@dataclass(frozen=True, slots=True)
class TaskRead(Fact):
    task_id: str
    text: str


# What passed between the replicas and Mesos.


@dataclass(frozen=True, slots=True)
class CallSent(Fact):
    """One task's part in a call, whether or not the call arrived."""

    replica: str
    kind: Literal["launch", "kill", "shutdown", "acknowledge"]
    task_id: str
    agent_id: str
    uuid: str = ""
    user: str = ""  # these three for a launch
    role: str = ""
    offers: int = 0  # how many its ACCEPT uses
    grace_s: float | None = None  # for a kill, if it gives one


@dataclass(frozen=True, slots=True)
class RolesCalled(Fact):
    kind: Literal["suppress", "revive"]
    roles: list[str]


@dataclass(frozen=True, slots=True)
class UpdateSent(Fact):
    task_id: str
    state: str  # these three as Mesos spells them, such as TASK_GONE
    source: str
    reason: str
    agent_id: str = ""  # an answer to a question names the agent only if the question did
    healthy: bool | None = None


@dataclass(frozen=True, slots=True)
class TaskProbed(Fact):
    """A leader's `ready` check reached this host."""

    address: str
    passed: bool


@dataclass(frozen=True, slots=True)
class WindowShown(Fact):
    """An offer said that its host is due for maintenance."""

    host: str


@dataclass(frozen=True, slots=True)
class TeardownSent(Fact):
    replica: str


@dataclass(frozen=True, slots=True)
class SubscribeSent(Fact):
    replica: str
    framework_id: str


# What ZooKeeper stored. A zxid gives its place among all writes.


@dataclass(frozen=True, slots=True)
class EpochRaised(Fact):
    zxid: int
    epoch: int
    leader: str
    signal: str


@dataclass(frozen=True, slots=True)
class EntryStored(Fact):
    zxid: int
    number: int
    epoch: int


@dataclass(frozen=True, slots=True)
class AttemptStored(Fact):
    """`at` is no later than the commit."""

    task_id: str
    agent_id: str
    uuids: list[str]
    stop_reason: str
    commit: int = 0  # the number of its last entry
    host: str = ""
    state: str = ""  # these two note what Mesos had been heard to say
    unwell: bool = False
    executor_id: str = ""  # of a custom one
    lingering: bool = False  # it is recorded as over, and as possibly alive
    version: int = 0
    preempted_by: str = ""
    launched_at: float = field(default=0, kw_only=True)  # these two by the leader's clock
    ended_at: float = field(default=0, kw_only=True)


@dataclass(frozen=True, slots=True)
class ClaimStored(Fact):
    """`hosts` names a host once for each task that has room kept there."""

    key: str  # job/run/version
    commit: int
    hosts: list[str]
    deleted: bool = False
    agent_ids: list[str] = field(default_factory=list)  # one for each of `hosts`


@dataclass(frozen=True, slots=True)
class VolumeStored(Fact):
    job: str
    label: str


@dataclass(frozen=True, slots=True)
class VersionStored(Fact):
    job: str
    number: int
    revision: int


@dataclass(frozen=True, slots=True)
class RunStored(Fact):
    job: str
    number: int
    scheduled_at: float
    skipped: str  # why, if it was
    ended: bool
    succeeded: bool
    ended_at: float = field(default=0, kw_only=True)  # by the leader's clock
    param: str = field(default="", kw_only=True)


@dataclass(frozen=True, slots=True)
class JobExpired(Fact):
    job: str


@dataclass(frozen=True, slots=True)
class MessageStored(Fact):
    """A message from a task."""

    task_id: str
    text: str


@dataclass(frozen=True, slots=True)
class AttemptForgotten(Fact):
    """A task's record was deleted: with its job, as old history, or by a restore."""

    task_id: str
    commit: int = 0


@dataclass(frozen=True, slots=True)
class StoreRestored(Fact):
    """ZooKeeper lost its data, and a backup took its place. Later facts go on with the numbering.

    Each attempt in the backup counts as stored anew at this time, and each other as forgotten.
    """

    backed_up_at: float


@dataclass(frozen=True, slots=True)
class StateSeen(Fact):
    """A digest of all the records that someone held at a position of the log."""

    holder: str
    position: int
    digest: str


# What clients asked, and were told.


@dataclass(frozen=True, slots=True)
class EventServed(Fact):
    """A reader that is told of lost events starts afresh, under another name."""

    reader: str
    id: int
    kind: str
    task_id: str
    text: str
    store_id: str = ""


@dataclass(frozen=True, slots=True)
class WebhookReceived(Fact):
    """A receiver accepted an event, or a notice that those up to `lost_through` may be missing."""

    webhook: str
    id: str
    event_id: int
    text: str  # as in EventServed
    lost_through: int = 0


@dataclass(frozen=True, slots=True)
class WebhookCaughtUp(Fact):
    """The leader holds that the webhook is done with the events up to `through`."""

    webhook: str
    kinds: list[str]
    job: str  # if it wants only that job's tasks
    store_id: str
    starts_after: int
    through: int
    may_lose: bool  # the store keeps so few events that some are dropped


@dataclass(frozen=True, slots=True)
class StraysSeen(Fact):
    """The strays that the operator was shown, before resuming a restored store."""

    task_ids: list[str]


@dataclass(frozen=True, slots=True)
class RolloutStuck(Fact):
    """A rollout is still stopped long after the healing, so the operator restarts the service."""

    job: str


Action = (
    Literal["apply", "scale", "stop", "start", "trigger", "delete", "purge"]
    | Literal["stop rank", "start rank"]
    | Literal["retry", "mark", "backfill", "cancel"]
    | Literal["restart", "promote", "rollback"]
    | Literal["kill", "abandon", "send", "adopt", "kill stray"]
    | Literal["drain", "undrain", "pause", "resume", "teardown", "define"]
)


@dataclass(frozen=True, slots=True)
class Step:
    """One request. `spec` goes with apply, `instances` with scale, `task_id` with a task's verb.

    `host` goes with drain and undrain, `force` with drain, and `backfill` with trigger. A
    message's text is its key. To define a namespace, `spec` is its definition and `job` is empty.
    Jobs go by their full names.
    """

    key: str
    action: Action
    job: str
    spec: dict[str, Any] = field(default_factory=dict)
    instances: int = 0
    task_id: str = ""
    host: str = ""
    backfill: float | None = None
    force: bool = False
    params: dict[str, str] = field(default_factory=dict)  # with trigger
    run: int = 0  # with retry and mark
    ranks: list[int] = field(default_factory=list)  # with mark
    # With backfill, which has `instances` of them under way, and retries failed ones if `force`.
    times: list[float] = field(default_factory=list)
    rank: int = field(default=0, kw_only=True)  # to stop or start


@dataclass(frozen=True, slots=True)
class Asked(Fact):
    """A client's first try. It sends the same request again until it has an answer."""

    step: Step


@dataclass(frozen=True, slots=True)
class Answered(Fact):
    """The end of one try. With no status, the outcome is unknown: no answer came, or 429 or 503."""

    key: str
    sent_at: float
    status: int | None
    digest: str = ""  # of the body
    run: int = 0  # that a trigger started
    stable_version: int = 0  # of a service


@dataclass(frozen=True, slots=True)
class JobSeen(Fact):
    """A job as the API showed it at the end. A run is [state, succeeded, failed].

    One whose record has been evicted has the state "forgotten". A job that has made way for
    others has the state "expired".
    """

    job: str
    version: int
    state: str
    wanted: int
    runs: list[list[Any]]
    revision: int = 0


@dataclass(frozen=True, slots=True)
class ClusterSeen(Fact):
    """The end of the run: who said that they led, and which frameworks Mesos listed."""

    leaders: list[str]
    frameworks: list[str]
    strays: int


# What was on the agents.


@dataclass(frozen=True, slots=True)
class HostListed(Fact):
    """An agent's host. Only the simulator records these."""

    host: str
    rack: str
    cpus: float


@dataclass(frozen=True, slots=True)
class VolumeDestroyed(Fact):
    host: str
    volume: str


@dataclass(frozen=True, slots=True)
class AgentsSeen(Fact):
    """The end of the run. A reservation is known by its label, which begins with job and rank."""

    reservations: list[str]
    idle_executors: list[str]


@dataclass(frozen=True, slots=True)
class VolumesSeen(Fact):
    """The hosts of the ranks' volumes, by label, when demand has been steady."""

    hosts: dict[str, str]


@dataclass(frozen=True, slots=True)
class OffersHeld(Fact):
    """The hosts whose offers have gone unanswered for seconds, although the cluster is at rest."""

    hosts: list[str]


@dataclass(frozen=True, slots=True)
class TeardownSeen(Fact):
    """What was left of the framework some time after its teardown."""

    frameworks: list[str]
    processes: list[str]
    halted: bool


# What the harness did and saw.


@dataclass(frozen=True, slots=True)
class ClockSet(Fact):
    """The replicas' clocks now read `offset` more than the history's, give or take a second.

    A leader keeps to the clock that it found when its epoch began.
    """

    offset: float


@dataclass(frozen=True, slots=True)
class HostClosed(Fact):
    """Mesos's operator closed a host. A window lasts until `HostOpened`."""

    host: str
    how: Literal["maintenance", "agent drain"]


@dataclass(frozen=True, slots=True)
class HostOpened(Fact):
    host: str


@dataclass(frozen=True, slots=True)
class FaultLanded(Fact):
    name: str
    target: str
    lasts_s: float = 0.0


@dataclass(frozen=True, slots=True)
class AgentLost(Fact):
    """An agent will never come back under this ID."""

    agent_id: str


@dataclass(frozen=True, slots=True)
class RecordsLost(Fact):
    """An agent keeps its ID, and forgets its tasks."""

    agent_id: str


@dataclass(frozen=True, slots=True)
class ReplicaBroke(Fact):
    """A replica exited, raised, looped or set a job aside, and no fault explains that."""

    replica: str
    cause: str


@dataclass(frozen=True, slots=True)
class Healed(Fact):
    pass


@dataclass(frozen=True, slots=True)
class DemandHeld(Fact):
    """There has been no fault and no request since `since`, and the scheduler has had its time.

    Some jobs may still wait, since together they want more than there is.
    """

    since: float


F = TypeVar("F", bound=Fact)


def as_line(fact: Fact) -> str:
    return json.dumps({"fact": type(fact).__name__, **asdict(fact)}) + "\n"


class History:
    """Facts may be added in any order, and from any thread."""

    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self.facts: list[Fact] = []
        self._by_kind: defaultdict[type, list[Any]] = defaultdict(list)
        for fact in facts:
            self.add(fact)

    def add(self, fact: Fact) -> None:
        self.facts.append(fact)
        self._by_kind[type(fact)].append(fact)

    def of(self, kind: type[F]) -> list[F]:
        """In order of time."""
        return sorted(self._by_kind[kind], key=attrgetter("at"))

    def count(self, kind: type[Fact]) -> int:
        return len(self._by_kind[kind])

    def save(self, path: Path) -> None:
        path.write_text("".join(map(as_line, self.facts)))

    @classmethod
    def load(cls, path: Path) -> "History":
        history = cls()
        for line in path.read_text().split("\n")[:-1]:  # the rest is still being written
            values = json.loads(line)
            if "step" in values:
                values["step"] = Step(**values["step"])
            history.add(_KINDS[values.pop("fact")](**values))
        return history
