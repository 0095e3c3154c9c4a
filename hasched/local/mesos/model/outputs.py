"""The effects that the model's caller must carry out. Masters and hosts are named by index."""

from dataclasses import dataclass
from signal import Signals

from hasched.local.mesos.model.messages import CheckpointedResources
from hasched.proto import executor_pb2
from hasched.proto.mesos_pb2 import (
    CommandInfo,
    ExecutorInfo,
    FrameworkInfo,
    HealthCheck,
    MasterInfo,
    TaskInfo,
    TaskStatus,
)
from hasched.proto.scheduler_pb2 import Event


@dataclass(frozen=True, slots=True)
class Answer:
    """The HTTP answer to a call."""

    status: int
    text: str = ""
    # With 200, which answers only SUBSCRIBE.
    stream_id: str | None = None
    # With 307: the master to ask instead.
    leader: int | None = None


@dataclass(frozen=True, slots=True)
class Answered:
    """The end of a request. No answer means a refused or broken connection."""

    request: object
    answer: Answer | None


@dataclass(frozen=True, slots=True)
class StreamEvent:
    stream_id: str
    event: Event


@dataclass(frozen=True, slots=True)
class StreamEnded:
    stream_id: str


@dataclass(frozen=True, slots=True)
class Fetch:
    """Fill the sandbox of a process that is yet to start, and report with `Datacenter.fetched`.

    A `SignalProcess` for that process cancels the fetch.
    """

    process: int
    host: int
    framework_id: str
    executor_id: str
    uris: list[CommandInfo.URI]
    user: str


@dataclass(frozen=True, slots=True)
class Parent:
    """The default executor, which has a sandbox but no process of its own."""

    process: int
    executor: ExecutorInfo


@dataclass(frozen=True, slots=True)
class StartProcess:
    """Run the task's command, and report its end with `Datacenter.process_exited`."""

    process: int
    host: int
    framework_id: str
    task: TaskInfo
    user: str
    parent: Parent | None = None  # for a task of a group, whose sandbox is nested in the parent's


@dataclass(frozen=True, slots=True)
class StartExecutor:
    """Like `StartProcess`, for an executor. Its calls go to `Datacenter.submit_executor_call`."""

    process: int
    host: int
    executor: ExecutorInfo
    environment: dict[str, str]
    user: str


@dataclass(frozen=True, slots=True)
class ExecutorEvent:
    process: int
    stream_id: str
    event: executor_pb2.Event


@dataclass(frozen=True, slots=True)
class ExecutorStreamEnded:
    process: int
    stream_id: str


@dataclass(frozen=True, slots=True)
class SignalProcess:
    process: int
    signal: Signals


@dataclass(frozen=True, slots=True)
class Probe:
    """Try the process's health check once, and report with `Datacenter.probe_finished`.

    No report within the check's timeout counts as a failure.
    """

    probe: int
    process: int
    check: HealthCheck


@dataclass(frozen=True, slots=True)
class MasterChanged:
    """A master was started, frozen, thawed or killed."""

    master: int


@dataclass(frozen=True, slots=True)
class LeaderChanged:
    """ZooKeeper now names this master as the leader, or none."""

    master: int | None
    info: MasterInfo | None


@dataclass(frozen=True, slots=True)
class SavedTask:
    """What an agent must remember of a task to report on it after a reboot."""

    framework: FrameworkInfo
    task_id: str
    end: TaskStatus | None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Keep the task on the host's disk or, with `keep` false, remove it from there."""

    host: int
    task: SavedTask
    keep: bool


@dataclass(frozen=True, slots=True)
class ResourcesCheckpointed:
    """Store this for `AgentSpec.checkpointed`, and delete the volumes that it no longer lists."""

    host: int
    checkpointed: CheckpointedResources


Output = (
    Answered
    | StreamEvent
    | StreamEnded
    | Fetch
    | StartProcess
    | StartExecutor
    | ExecutorEvent
    | ExecutorStreamEnded
    | SignalProcess
    | Probe
    | MasterChanged
    | LeaderChanged
    | Checkpoint
    | ResourcesCheckpointed
)
