"""The messages between masters and agents, and the types and constants that both use."""

from dataclasses import dataclass
from typing import TypeAlias

from hasched.local.mesos.model.resources.amounts import NOTHING, Conversion, Resources
from hasched.local.mesos.model.resources.attributes import parse_attributes, parse_domain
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

# Every agent has this address, whatever its host name.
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
_PARTITION_AWARE_STATES = frozenset(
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


class FrameworkProfile:
    """The FrameworkInfo of a framework's latest SUBSCRIBE, with its roles and capabilities."""

    def __init__(self, info: FrameworkInfo) -> None:
        self.info = info
        self.id = info.id.value
        self.capabilities = frozenset(capability.type for capability in info.capabilities)
        self.roles = list(info.roles) if Capability.MULTI_ROLE in self.capabilities else [info.role]

    def reported_state(self, state: State) -> State:
        """The state to report. A framework that is not partition-aware gets TASK_LOST instead."""
        if state in _PARTITION_AWARE_STATES and Capability.PARTITION_AWARE not in self.capabilities:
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
class CheckResults:
    """What a task's latest update said of its checks. The master repeats it."""

    healthy: bool | None = None
    check_status: mesos.CheckStatusInfo | None = None

    @classmethod
    def of(cls, status: TaskStatus) -> "CheckResults":
        return cls(
            status.healthy if status.HasField("healthy") else None,
            status.check_status if status.HasField("check_status") else None,
        )

    def add_to(self, status: TaskStatus) -> None:
        if self.healthy is not None:
            status.healthy = self.healthy
        if self.check_status is not None:
            status.check_status.CopyFrom(self.check_status)


NO_CHECK_RESULTS = CheckResults()


@dataclass(frozen=True, slots=True)
class TaskReport:
    framework: FrameworkProfile
    task_id: str
    resources: Resources
    latest: State
    oldest_unacknowledged: TaskStatus | None
    checks: CheckResults
    info: bytes


@dataclass(frozen=True, slots=True)
class ExecutorReport:
    framework: FrameworkProfile
    info: ExecutorInfo
    resources: Resources


@dataclass(frozen=True, slots=True)
class OperationTag:
    uuid: bytes
    framework_id: str
    # The operation ID that the scheduler gave, if it asked for feedback.
    id: str | None


@dataclass(frozen=True, slots=True)
class CheckpointedResources:
    """The reservations, volumes and unacknowledged operations that an agent keeps on disk."""

    reserved: Resources = NOTHING
    unacknowledged: tuple[OperationTag, ...] = ()


@dataclass(frozen=True, slots=True)
class FrameworkMessage:
    """A MESSAGE between a scheduler and its executor, in either direction. It is never retried."""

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
    checkpointed: CheckpointedResources


@dataclass(frozen=True, slots=True)
class Update:
    agent_id: str
    framework_id: str
    status: TaskStatus
    # Lets the master free resources while the terminal update is still queued.
    latest: State


@dataclass(frozen=True, slots=True)
class OperationEnded:
    agent_id: str
    tag: OperationTag
    # False if the operation never reached the agent.
    finished: bool
    checkpointed: CheckpointedResources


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
    missing: list[tuple[FrameworkProfile, str]]
    missing_operations: list[OperationTag]


@dataclass(frozen=True, slots=True)
class Launch:
    framework: FrameworkProfile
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
    framework: FrameworkProfile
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
    # Whether to mark the agent gone once its tasks have ended.
    mark_gone: bool = False


@dataclass(frozen=True, slots=True)
class ShutDownAgent:
    pass


FromAgent = (
    Register | Update | OperationEnded | ExecutorExited | FrameworkMessage | ConnectionClosed
)
FromMaster = (
    Registered
    | Launch
    | FrameworkMessage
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
