"""An agent's tasks, and their status updates, which it sends one at a time until acknowledged."""

from dataclasses import dataclass, field
from typing import Protocol

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.agent.command_executor import CommandExecutor
from hasched.local.mesos.model.agent.state import AgentState
from hasched.local.mesos.model.messages import TERMINAL, FrameworkProfile, Reason, State
from hasched.local.mesos.model.outputs import Checkpoint, SavedTask
from hasched.local.mesos.model.resources.amounts import NOTHING, Resources
from hasched.local.mesos.model.runtime import Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import TaskStatus


class TaskOwner(Protocol):
    """What a task needs of the custom executor that runs it."""

    id: str

    def release(self, task_id: str) -> None: ...

    def kill_task(self, task: "Task", grace_seconds: float | None) -> None: ...


@dataclass(eq=False, slots=True)
class Task:
    framework: FrameworkProfile
    id: str
    resources: Resources = NOTHING
    # One of these two is set until the task ends.
    executor: CommandExecutor | None = None
    owner: TaskOwner | None = None
    nested: CommandExecutor | None = None  # what runs it, if its owner is the default executor
    # For a custom executor's task: the UUIDs of its updates so far, to drop duplicates.
    uuids: set[bytes] | None = None
    # The agent never launched the task, and knows it only from an executor's update.
    is_stray: bool = False
    grace_seconds: float | None = None
    latest: State = mesos.TASK_STAGING
    checks: messages.CheckResults = messages.NO_CHECK_RESULTS
    unacknowledged: list[TaskStatus] = field(default_factory=list)
    # Counts each send of an update, so that the retry timers of earlier sends do nothing.
    send_count: int = 0
    info: bytes = b""  # its TaskInfo


class TaskTable:
    def __init__(self, runtime: Runtime, agent: AgentState, *, checkpoints: bool) -> None:
        self._runtime = runtime
        self._agent = agent
        self._checkpoints = checkpoints
        self._tasks: dict[tuple[str, str], Task] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def all(self) -> list[Task]:
        return list(self._tasks.values())

    def get(self, framework_id: str, task_id: str) -> Task | None:
        return self._tasks.get((framework_id, task_id))

    def of_framework(self, framework_id: str) -> list[Task]:
        return [task for task in self._tasks.values() if task.framework.id == framework_id]

    def add(self, task: Task) -> Task:
        self._tasks[task.framework.id, task.id] = task
        return task

    def _contains(self, task: Task) -> bool:
        return self._tasks.get((task.framework.id, task.id)) is task

    def destroy(self, task: Task) -> None:
        self.forget(task)
        if task.executor:
            task.executor.destroy()

    def forget(self, task: Task) -> None:
        del self._tasks[task.framework.id, task.id]
        task.unacknowledged.clear()
        if task.owner:
            task.owner.release(task.id)
        self.checkpoint(task, None, keep=False)

    def checkpoint(self, task: Task, end: TaskStatus | None, *, keep: bool) -> None:
        if self._checkpoints and task.framework.info.checkpoint:
            saved = SavedTask(task.framework.info, task.id, end)
            self._runtime.outputs.append(Checkpoint(self._agent.info.host, saved, keep))

    # Updates

    def report(
        self,
        task: Task,
        state: State,
        reason: Reason | None,
        text: str,
        healthy: bool | None = None,
        *,
        by_agent: bool = False,
    ) -> None:
        if not self._contains(task) or task.latest in TERMINAL:
            return
        status = TaskStatus(
            state=task.framework.reported_state(state),
            source=TaskStatus.SOURCE_AGENT if by_agent else TaskStatus.SOURCE_EXECUTOR,
            reason=reason,
            message=text or None,
            healthy=healthy,
            check_status=runner.check_status if (runner := task.executor or task.nested) else None,
            container_status=task.executor.container_status if task.executor else None,
            timestamp=self._runtime.now,
            uuid=self._runtime.uuid().bytes,
        )
        status.task_id.value = task.id
        status.executor_id.value = task.owner.id if task.owner else task.id
        status.agent_id.value = self._agent.info.id
        self.enqueue(task, status)

    def add_update(self, framework: FrameworkProfile, given: TaskStatus) -> bool:
        """Forwards a custom executor's update. Returns whether the agent knows the task."""
        task = self._tasks.get((framework.id, given.task_id.value))
        task = task or self.add(Task(framework, given.task_id.value, uuids=set(), is_stray=True))
        if task.uuids is not None and given.uuid not in task.uuids and task.latest not in TERMINAL:
            task.uuids.add(given.uuid)
            status = TaskStatus(timestamp=self._runtime.now)
            status.MergeFrom(given)
            status.agent_id.value = self._agent.info.id
            self.enqueue(task, status)
        return not task.is_stray

    def enqueue(self, task: Task, status: TaskStatus) -> None:
        drain = self._agent.drain
        if drain and status.state in (mesos.TASK_KILLING, mesos.TASK_KILLED):
            status.reason = TaskStatus.REASON_AGENT_DRAINING
            if (
                drain.mark_gone
                and messages.Capability.PARTITION_AWARE in task.framework.capabilities
            ):
                status.state = mesos.TASK_GONE_BY_OPERATOR
        task.latest = status.state
        task.checks = messages.CheckResults.of(status)
        if status.state in TERMINAL:
            if task.owner:
                task.owner.release(task.id)
            task.executor = task.owner = None
            self.checkpoint(task, status, keep=True)
        task.unacknowledged.append(status)
        if len(task.unacknowledged) == 1:
            self._agent.process.run(self.send_oldest, task)

    def acknowledged(self, task: Task, uuid: bytes) -> None:
        if task.unacknowledged and task.unacknowledged[0].uuid == uuid:
            over = task.unacknowledged.pop(0).state in TERMINAL
            if over or (task.is_stray and not task.unacknowledged):
                self.forget(task)
            self.send_oldest(task)

    def send_oldest(self, task: Task, retry_s: float = 0) -> None:
        task.send_count += 1
        if self._agent.registered and task.unacknowledged:
            status = task.unacknowledged[0]
            self._agent.send(
                messages.Update(self._agent.info.id, task.framework.id, status, task.latest)
            )
            retry_s = retry_s or self._runtime.timings.update_resend
            self._agent.process.after(retry_s, self._send_again, task, task.send_count, retry_s)

    def _send_again(self, task: Task, send_count: int, waited: float) -> None:
        if task.send_count == send_count:
            self.send_oldest(task, min(2 * waited, self._runtime.timings.update_resend_limit))
