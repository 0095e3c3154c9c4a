"""What masters and agents tell each other, and the terms they share."""

from dataclasses import dataclass
from typing import TypeAlias

from hasched.local.mesos.model.attributes import parse_attributes, parse_domain
from hasched.local.mesos.model.resources import NOTHING, Conversion, Resources
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import (
    ExecutorInfo,
    FrameworkInfo,
    KillPolicy,
    TaskInfo,
    TaskState,
    TaskStatus,
)

State: TypeAlias = TaskState.ValueType
Reason: TypeAlias = TaskStatus.Reason.ValueType
OperationState: TypeAlias = mesos.OperationState.ValueType
Capability = FrameworkInfo.Capability

# Whatever its host name.
AGENT_IP = "127.0.0.1"
# The release of Mesos that masters and agents claim to be.
VERSION = "1.11.0"
# Mesos holds a duration as nanoseconds in 64 bits.
MAX_SECONDS = 2**63 / 1e9
UUID_BYTES = 16

TERMINAL = frozenset(
    {
        mesos.TASK_FINISHED,
        mesos.TASK_FAILED,
        mesos.TASK_KILLED,
        mesos.TASK_DROPPED,
        mesos.TASK_LOST,
        mesos.TASK_ERROR,
        mesos.TASK_GONE,
        mesos.TASK_GONE_BY_OPERATOR,
    }
)
_FINER_THAN_LOST = frozenset(
    {
        mesos.TASK_DROPPED,
        mesos.TASK_UNREACHABLE,
        mesos.TASK_GONE,
        mesos.TASK_GONE_BY_OPERATOR,
        mesos.TASK_UNKNOWN,
    }
)


def grace_seconds(policy: KillPolicy) -> float | None:
    if not policy.HasField("grace_period"):
        return None
    return max(policy.grace_period.nanoseconds, 0) / 1e9


class Profile:
    """A framework as it last described itself."""

    def __init__(self, info: FrameworkInfo) -> None:
        self.info = info
        self.id = info.id.value
        self.can = frozenset(capability.type for capability in info.capabilities)
        self.roles = list(info.roles) if Capability.MULTI_ROLE in self.can else [info.role]

    def understood(self, state: State) -> State:
        """The state in the words that this framework knows."""
        if state in _FINER_THAN_LOST and Capability.PARTITION_AWARE not in self.can:
            return mesos.TASK_LOST
        return state


@dataclass(frozen=True, slots=True)
class AgentInfo:
    id: str
    host: int
    hostname: str
    port: int
    resources: Resources
    attributes: str

    def to_proto(self) -> mesos.AgentInfo:
        return mesos.AgentInfo(
            id=mesos.AgentID(value=self.id),
            hostname=self.hostname,
            port=self.port,
            resources=self.resources.to_proto(),
            attributes=parse_attributes(self.attributes),
            domain=parse_domain(self.attributes),
        )


@dataclass(frozen=True, slots=True)
class TaskReport:
    framework: Profile
    task_id: str
    resources: Resources
    latest: State
    oldest_unacknowledged: TaskStatus | None
    healthy: bool | None
    info: bytes


@dataclass(frozen=True, slots=True)
class ExecutorReport:
    framework: Profile
    info: ExecutorInfo
    resources: Resources


@dataclass(frozen=True, slots=True)
class OperationTag:
    uuid: bytes
    framework_id: str
    # The scheduler's name for it, if it asked for feedback.
    id: str | None


@dataclass(frozen=True, slots=True)
class Holdings:
    """What an agent keeps on disk of reservations and volumes."""

    reserved: Resources = NOTHING
    unacknowledged: tuple[OperationTag, ...] = ()


@dataclass(frozen=True, slots=True)
class Note:
    """A MESSAGE between a scheduler and its executor, either way. Nobody repeats it."""

    agent_id: str
    framework_id: str
    executor_id: str
    data: bytes


# From an agent


@dataclass(frozen=True, slots=True)
class Register:
    agent: AgentInfo
    tasks: list[TaskReport]
    executors: list[ExecutorReport]
    holdings: Holdings


@dataclass(frozen=True, slots=True)
class Update:
    agent_id: str
    framework_id: str
    status: TaskStatus
    # Lets the master free resources before the terminal update has had its turn.
    latest: State


@dataclass(frozen=True, slots=True)
class OperationEnded:
    agent_id: str
    tag: OperationTag
    # Otherwise it never reached the agent.
    finished: bool
    holdings: Holdings


@dataclass(frozen=True, slots=True)
class ExecutorExited:
    agent_id: str
    framework_id: str
    executor_id: str
    # As wait(2) gives it, or -1.
    status: int


@dataclass(frozen=True, slots=True)
class ConnectionClosed:
    host: int


# From a master


@dataclass(frozen=True, slots=True)
class Registered:
    # The tasks that the master expected to find in the registration, and did not.
    missing: list[tuple[Profile, str]]
    missing_operations: list[OperationTag]


@dataclass(frozen=True, slots=True)
class Launch:
    framework: Profile
    task: TaskInfo
    resources: Resources
    # The part of the resources that the agent must know to be reserved.
    reserved: Resources | None
    # Present if the master believes that the task's custom executor is yet to be started.
    new_executor: ExecutorReport | None
    # The IDs of the task's group, whose launches follow each other in this order.
    group: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ApplyOperation:
    tag: OperationTag
    conversion: Conversion


@dataclass(frozen=True, slots=True)
class AcknowledgeOperation:
    tag: OperationTag


@dataclass(frozen=True, slots=True)
class Kill:
    framework: Profile
    task_id: str
    grace_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class ShutDownExecutor:
    framework_id: str
    executor_id: str


@dataclass(frozen=True, slots=True)
class Acknowledge:
    framework_id: str
    task_id: str
    uuid: bytes


@dataclass(frozen=True, slots=True)
class FrameworkSubscribed:
    framework_id: str


@dataclass(frozen=True, slots=True)
class FrameworkRemoved:
    framework_id: str


@dataclass(frozen=True, slots=True)
class Drain:
    max_grace_seconds: float | None = None
    # Once its tasks have ended.
    mark_gone: bool = False


@dataclass(frozen=True, slots=True)
class ShutDownAgent:
    pass


FromAgent = Register | Update | OperationEnded | ExecutorExited | Note | ConnectionClosed
FromMaster = (
    Registered
    | Launch
    | Note
    | ApplyOperation
    | AcknowledgeOperation
    | Kill
    | ShutDownExecutor
    | Acknowledge
    | FrameworkSubscribed
    | FrameworkRemoved
    | Drain
    | ShutDownAgent
)
