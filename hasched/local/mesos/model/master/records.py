"""What a master knows of frameworks, agents and tasks. Only the registry survives a failover."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

from hasched.local.mesos.model.messages import (
    AGENT_IP,
    NO_CHECK_RESULTS,
    AgentInfo,
    CheckResults,
    Drain,
    ExecutorReport,
    FrameworkProfile,
    FromMaster,
    OperationState,
    OperationTag,
    Reason,
    State,
)
from hasched.local.mesos.model.outputs import StreamEnded, StreamEvent
from hasched.local.mesos.model.resources.amounts import NOTHING, Conversion, Resources
from hasched.local.mesos.model.resources.kinds import role_of
from hasched.local.mesos.model.runtime import Runtime
from hasched.proto.mesos_pb2 import TaskStatus, Unavailability
from hasched.proto.scheduler_pb2 import Event

# A set that keeps its order, so that a seed replays exactly.
OrderedIds = dict[str, None]
# By machine: its host name in lower case, and its IP address. Both must match.
Schedule = dict[tuple[str, str], Unavailability]


@dataclass
class RolePolicy:
    """What operators have set, by role. A quota is then by resource, in thousandths."""

    limits: dict[str, dict[str, int]] = field(default_factory=dict)
    guarantees: dict[str, dict[str, int]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)

    @property
    def has_quotas(self) -> bool:
        return bool(self.limits or self.guarantees)


def machine_of(agent: AgentInfo) -> tuple[str, str]:
    return agent.hostname.lower(), AGENT_IP


@dataclass
class Registry:
    """The masters' replicated record of agents. It says nothing of frameworks or tasks."""

    admitted: OrderedIds = field(default_factory=dict)
    unreachable_since: dict[str, float] = field(default_factory=dict)
    gone: OrderedIds = field(default_factory=dict)
    draining: dict[str, Drain] = field(default_factory=dict)
    schedule: Schedule = field(default_factory=dict)
    roles: RolePolicy = field(default_factory=RolePolicy)
    # Set once a later leader has taken the registry over.
    superseded: bool = False

    def take_over(self) -> "Registry":
        self.superseded = True
        return Registry(
            dict(self.admitted),
            dict(self.unreachable_since),
            dict(self.gone),
            dict(self.draining),
            self.schedule,
            deepcopy(self.roles),
        )


@dataclass(eq=False, slots=True)
class Agent:
    info: AgentInfo
    send: Callable[[FromMaster], None]
    connected: bool = True
    # Neither offered nor used.
    free: Resources = NOTHING
    tasks: dict[tuple[str, str], "Task"] = field(default_factory=dict)
    offers: dict[str, "Offer"] = field(default_factory=dict)
    # Custom executors, by framework ID and executor ID. They hold resources of their own.
    executors: dict[tuple[str, str], ExecutorReport] = field(default_factory=dict)
    # Includes the effect of operations that have not reached the agent yet.
    reserved: Resources = NOTHING
    has_reserved: bool = False  # statically or not
    operations: dict[OperationTag, "Operation"] = field(default_factory=dict)
    # Set once the agent has contradicted the master about its resources. A task may then hold
    # resources that do not exist, so that they cannot simply be added back.
    needs_recount: bool = False
    unavailability: Unavailability | None = None
    # A cache of the agent's last offer: its inputs, and its serialised form.
    last_offer: tuple[object, bytes] = (None, b"")

    def __post_init__(self) -> None:
        self.set_reserved(self.reserved)

    @property
    def total(self) -> Resources:
        return self.info.resources.with_reserved(self.reserved)

    def set_reserved(self, reserved: Resources) -> None:
        self.reserved = reserved
        self.has_reserved = bool(reserved) or any(map(role_of, self.info.resources.kinds()))

    def mark_used(self, resources: Resources) -> None:
        """Subtracts resources that the agent reports as used. They may have been given twice."""
        self.needs_recount |= resources not in self.free
        self.free -= resources

    def recount(self) -> None:
        self.free = self.total
        for holders in (self.tasks, self.executors, self.offers):
            for holder in holders.values():
                self.free -= holder.resources


@dataclass(eq=False, slots=True)
class Operation:
    tag: OperationTag
    agent: Agent
    # None once the agent has reported that the operation finished.
    conversion: Conversion | None
    # Its effect was taken back, because the agent registered without knowing of it.
    in_doubt: bool = False


@dataclass(eq=False, slots=True)
class Offer:
    id: str
    framework: "Framework"
    role: str
    agent: Agent
    resources: Resources


@dataclass(eq=False, slots=True)
class Task:
    id: str
    framework: "Framework"
    agent: Agent
    # Given back as soon as the agent says that the task is over.
    resources: Resources
    # The state in the last forwarded update, which may lag behind the task itself.
    state: State
    update_uuid: bytes = b""
    kill_requested: bool = False
    checks: CheckResults = NO_CHECK_RESULTS
    info: bytes = b""  # its TaskInfo, which is small when serialised


class Framework:
    def __init__(self, runtime: Runtime, profile: FrameworkProfile) -> None:
        self._runtime = runtime
        self.id = profile.id
        self.profile = profile
        self.stream_id: str | None = None
        self.subscriptions = 0
        self.tasks: dict[str, Task] = {}
        self.completed_tasks: deque[Task] = deque(maxlen=1000)
        self.offers: dict[str, Offer] = {}
        # For each task with an update that awaits acknowledgement, its agent's ID.
        self.unacknowledged: dict[str, str] = {}
        # By agent ID: the ID of the unanswered inverse offer, and when the filter on new ones ends.
        self.inverse_offers: dict[str, str] = {}
        self.inverse_filters: dict[str, float] = {}

    def send(self, event: Event) -> None:
        """Drops the event if the framework is not subscribed."""
        if self.stream_id:
            self._runtime.outputs.append(StreamEvent(self.stream_id, event))

    def end_stream(self, error: str | None = None) -> None:
        if self.stream_id:
            if error:
                self.send(error_event(error))
            self._runtime.outputs.append(StreamEnded(self.stream_id))
            self.stream_id = None

    def rescind_inverse_offer(self, agent_id: str) -> None:
        if offer_id := self.inverse_offers.pop(agent_id, None):
            event = Event(type=Event.RESCIND_INVERSE_OFFER)
            event.rescind_inverse_offer.inverse_offer_id.value = offer_id
            self.send(event)

    def report(
        self,
        task_id: str,
        agent_id: str,
        state: State,
        reason: Reason,
        message: str,
        unreachable_since: float | None = None,
        checks: CheckResults = NO_CHECK_RESULTS,
    ) -> None:
        """Sends an update that the master generates. It has no UUID, and is never repeated."""
        event = Event(type=Event.UPDATE)
        status = event.update.status
        status.task_id.value = task_id
        status.state = self.profile.reported_state(state)
        status.source = TaskStatus.SOURCE_MASTER
        status.reason = reason
        status.message = message
        status.timestamp = self._runtime.now
        if agent_id:
            status.agent_id.value = agent_id
        checks.add_to(status)
        if unreachable_since is not None:
            status.unreachable_time.nanoseconds = int(unreachable_since * 1e9)
        self.send(event)

    def report_operation(
        self,
        operation_id: str,
        agent_id: str,
        state: OperationState,
        why: str = "",
        uuid: bytes = b"",
    ) -> None:
        event = Event(type=Event.UPDATE_OPERATION_STATUS)
        status = event.update_operation_status.status
        status.operation_id.value, status.state = operation_id, state
        if agent_id:
            status.agent_id.value = agent_id
        if why:
            status.message = why
        if uuid:
            status.uuid.value = uuid
        self.send(event)


def error_event(message: str) -> Event:
    return Event(type=Event.ERROR, error=Event.Error(message=message))
