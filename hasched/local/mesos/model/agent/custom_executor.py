"""An agent's view of one custom executor: its process, its stream, and the tasks that it holds."""

from enum import Enum, auto
from signal import SIGKILL
from typing import NamedTuple

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.agent.containerizer import Containerizer, reason_for, user_of
from hasched.local.mesos.model.agent.state import AgentState
from hasched.local.mesos.model.agent.tasks import Task, TaskTable
from hasched.local.mesos.model.messages import AGENT_IP, ExecutorReport, Reason, State
from hasched.local.mesos.model.outputs import ExecutorEvent, ExecutorStreamEnded, StartExecutor
from hasched.local.mesos.model.runtime import Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Call, Event
from hasched.proto.mesos_pb2 import TaskInfo, TaskStatus


class Phase(Enum):
    SUBSCRIBING = auto()
    RUNNING = auto()
    ENDING = auto()


class Outcome(NamedTuple):
    """The status that is reported for the tasks that are live when the executor ends."""

    state: State
    reason: Reason
    why: str


ENDED = Outcome(mesos.TASK_FAILED, TaskStatus.REASON_EXECUTOR_TERMINATED, "Executor terminated")
_NO_STATUS = -1


class CustomExecutor:
    def __init__(
        self,
        runtime: Runtime,
        containerizer: Containerizer,
        agent: AgentState,
        all_tasks: TaskTable,
        all_executors: "dict[tuple[str, str], CustomExecutor]",
        described: ExecutorReport,
    ) -> None:
        self._runtime = runtime
        self._containerizer = containerizer
        self._agent = agent
        self._all_tasks = all_tasks
        self._all_executors = all_executors
        self.described = described
        self.framework = described.framework
        self.id = described.info.executor_id.value
        self.phase = Phase.SUBSCRIBING
        # Its live tasks, by ID.
        self.tasks: dict[str, Task] = {}
        self._undelivered: dict[str, messages.Launch] = {}
        # For each delivered task, the paths of its volumes in the sandbox.
        self._mounts: dict[str, list[str]] = {}
        self._has_had_task = False
        self._process = runtime.serial()
        self._started = False
        self._stream_id: str | None = None
        self._outcome = ENDED
        self._exit_status: int | None = None

    # Its process

    def start(self) -> None:
        timings = self._runtime.timings
        why = f"Executor did not register within {timings.executor_registration:g}secs"
        late = Outcome(mesos.TASK_FAILED, TaskStatus.REASON_EXECUTOR_REGISTRATION_TIMEOUT, why)
        self._agent.process.after(timings.executor_registration, self._end_if_absent, late)
        self._runtime.at(self._runtime.now + timings.executor_start, self._prepare)

    def _prepare(self) -> None:
        if self._exit_status is None:
            host, info = self._agent.info.host, self.described.info
            self._containerizer.prepare(self._process, host, self.framework, info, self._run)

    def _run(self, problem: str | None) -> None:
        if problem:
            self.kill(Outcome(mesos.TASK_FAILED, reason_for(problem), problem))
            return
        self._started = True
        host, info = self._agent.info.host, self.described.info
        order = StartExecutor(
            self._process, host, info, self._environment(), user_of(info, self.framework)
        )
        self._containerizer.start(
            order, lambda code: self._exited(-code if code < 0 else code << 8)
        )

    def _environment(self) -> dict[str, str]:
        agent, checkpoint = self._agent.info, self.framework.info.checkpoint
        environment = {
            "MESOS_FRAMEWORK_ID": self.framework.id,
            "MESOS_EXECUTOR_ID": self.id,
            "MESOS_SLAVE_ID": agent.id,
            "MESOS_SLAVE_PID": f"slave(1)@{AGENT_IP}:{agent.port}",
            "MESOS_AGENT_ENDPOINT": f"{AGENT_IP}:{agent.port}",
            "MESOS_CHECKPOINT": str(int(checkpoint)),
            "MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD": f"{self._shutdown_grace():g}secs",
        }
        if checkpoint:
            backoff = self._runtime.timings.executor_reregistration
            environment["MESOS_RECOVERY_TIMEOUT"] = "15mins"
            environment["MESOS_SUBSCRIPTION_BACKOFF_MAX"] = f"{backoff:g}secs"
        return environment

    def _shutdown_grace(self) -> float:
        if self.described.info.HasField("shutdown_grace_period"):
            return self.described.info.shutdown_grace_period.nanoseconds / 1e9
        return self._runtime.timings.executor_shutdown_grace

    def shut_down(self) -> None:
        if self.phase is not Phase.ENDING:
            self.phase = Phase.ENDING
            self._send(Event(type=Event.SHUTDOWN))
            self._agent.process.after(self._shutdown_grace(), self.kill)

    def kill(self, outcome: Outcome = ENDED) -> None:
        if self._exit_status is None:
            self.phase, self._outcome = Phase.ENDING, outcome
            self._containerizer.signal(self._process, SIGKILL)
            if not self._started:
                self._exited(_NO_STATUS)

    def _end_if_absent(self, outcome: Outcome) -> None:
        if self.phase is Phase.SUBSCRIBING:
            self.kill(outcome)

    def _exited(self, status: int) -> None:
        self._exit_status = status
        self._agent.process.run(self._clean_up)

    def _clean_up(self) -> None:
        self.end_stream()
        if self._all_executors.get((self.framework.id, self.id)) is self:
            self.end_tasks()
            if not self._agent.recovering:
                ids = self._agent.info.id, self.framework.id, self.id
                self._agent.send(messages.ExecutorExited(*ids, self._exit_status or 0))

    def end_tasks(self) -> None:
        del self._all_executors[self.framework.id, self.id]
        for task in list(self.tasks.values()):
            self._all_tasks.report(task, *self._outcome, by_agent=True)

    # A restart of the agent

    def recover(self) -> None:
        """A restarted agent forgets which tasks it delivered, and that it ordered a shutdown."""
        self._has_had_task |= bool(self._undelivered)
        self._undelivered.clear()
        if self._exit_status is not None:
            self._clean_up()
            return
        self.phase, self._outcome = Phase.SUBSCRIBING, ENDED
        seconds = self._runtime.timings.executor_reregistration
        why = f"Executor did not reregister within {seconds:g}secs"
        late = Outcome(mesos.TASK_GONE, TaskStatus.REASON_EXECUTOR_REREGISTRATION_TIMEOUT, why)
        self._agent.process.after(seconds, self._end_if_absent, late)

    # From the master

    def add(self, task: Task, launch: messages.Launch) -> None:
        task.owner = self
        self.tasks[task.id], self._undelivered[task.id] = task, launch
        if self.phase is Phase.RUNNING and task.id not in launch.group[:-1]:
            self._deliver()

    def release(self, task_id: str) -> None:
        for of_tasks in (self.tasks, self._undelivered, self._mounts):
            of_tasks.pop(task_id, None)

    def kill_task(self, task: Task, grace_seconds: float | None) -> None:
        """Forwards a kill to the executor. Mesos enforces neither the kill nor its grace period."""
        if self.phase is Phase.RUNNING:
            event = Event(type=Event.KILL)
            event.kill.task_id.value = task.id
            if grace_seconds is not None:
                event.kill.kill_policy.grace_period.nanoseconds = round(grace_seconds * 1e9)
            self._send(event)
        elif self.phase is Phase.SUBSCRIBING:
            reason = TaskStatus.REASON_TASK_KILLED_DURING_LAUNCH
            why = "Killed before delivery to the executor"
            launch = self._undelivered.get(task.id)
            group = launch.group if launch and launch.group else (task.id,)
            for member in [self.tasks[task_id] for task_id in group if task_id in self.tasks]:
                self._all_tasks.report(member, mesos.TASK_KILLED, reason, why, by_agent=True)

    def pass_on(self, data: bytes) -> None:
        if self.phase is Phase.RUNNING:
            self._send(Event(type=Event.MESSAGE, message=Event.Message(data=data)))

    def _deliver(self) -> None:
        group: list[TaskInfo] = []
        for task_id, launch in list(self._undelivered.items()):
            info = launch.task
            paths = [r.disk.volume.container_path for r in info.resources if r.HasField("disk")]
            if any(path in taken for path in paths for taken in self._mounts.values()):
                why = "Failed to update resources for container: two volumes have the same path"
                self.kill(Outcome(mesos.TASK_GONE, TaskStatus.REASON_CONTAINER_UPDATE_FAILED, why))
                return
            del self._undelivered[task_id]
            self._mounts[task_id], self._has_had_task = paths, True
            if not launch.group:
                self._send(Event(type=Event.LAUNCH, launch=Event.Launch(task=info)))
                continue
            group.append(info)
            if task_id == launch.group[-1]:
                event = Event(type=Event.LAUNCH_GROUP)
                event.launch_group.task_group.tasks.extend(group)
                self._send(event)
                group.clear()

    # From the executor

    def subscribe(self, subscribe: Call.Subscribe) -> str:
        self.end_stream()
        stream_id = self._stream_id = str(self._runtime.uuid())
        if self.phase is Phase.ENDING:
            self._send(Event(type=Event.SHUTDOWN))
            self.end_stream()
            return stream_id
        self.phase = Phase.RUNNING
        if not self._has_had_task and not self._undelivered:
            self.shut_down()
            return stream_id
        self._send(self._subscribed_event())
        for update in subscribe.unacknowledged_updates:
            self.update(update.status)
        self._drop_tasks_it_missed({task.task_id.value for task in subscribe.unacknowledged_tasks})
        self._deliver()
        return stream_id

    def _drop_tasks_it_missed(self, received: set[str]) -> None:
        reason, why = TaskStatus.REASON_AGENT_RESTARTED, "Task launched during agent restart"
        for task in list(self.tasks.values()):
            waits = task.id in self._undelivered or task.id in received
            if task.latest == mesos.TASK_STAGING and not waits:
                self._all_tasks.report(task, mesos.TASK_DROPPED, reason, why, by_agent=True)

    def _subscribed_event(self) -> Event:
        subscribed = Event.Subscribed(
            executor_info=self.described.info,
            framework_info=self.framework.info,
            agent_info=self._agent.info.to_proto(),
            container_id=mesos.ContainerID(value=f"container-{self._process}"),
        )
        return Event(type=Event.SUBSCRIBED, subscribed=subscribed)

    def update(self, status: TaskStatus) -> None:
        """ACKNOWLEDGED means that the agent has the update, not that the scheduler has it."""
        if self._all_tasks.add_update(self.framework, status):
            receipt = Event.Acknowledged(task_id=status.task_id, uuid=status.uuid)
            self._send(Event(type=Event.ACKNOWLEDGED, acknowledged=receipt))

    def message(self, data: bytes) -> None:
        if self._agent.registered:
            self._agent.send(
                messages.FrameworkMessage(self._agent.info.id, self.framework.id, self.id, data)
            )

    # Its stream

    def end_stream(self) -> None:
        if self._stream_id:
            self._runtime.outputs.append(ExecutorStreamEnded(self._process, self._stream_id))
            self._stream_id = None

    def _send(self, event: Event) -> None:
        if self._stream_id:
            self._runtime.outputs.append(ExecutorEvent(self._process, self._stream_id, event))
