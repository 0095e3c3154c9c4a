"""An agent: its tasks, and their updates, sent one at a time until each is acknowledged.

This object is what the agent has on disk, so it outlives the agent's process.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.custom_executor import CustomExecutor, Phase
from hasched.local.mesos.model.executor import Executor
from hasched.local.mesos.model.ledger import Ledger
from hasched.local.mesos.model.messages import TERMINAL, AgentInfo, Profile, Reason, State
from hasched.local.mesos.model.outputs import Checkpoint, SavedTask
from hasched.local.mesos.model.processes import Processes, reason_for, user_of
from hasched.local.mesos.model.resources import NOTHING, Resources
from hasched.local.mesos.model.world import Process, World
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import TaskStatus


@dataclass(eq=False, slots=True)
class Task:
    framework: Profile
    id: str
    resources: Resources = NOTHING
    # One of these is present until the task is over.
    executor: Executor | None = None
    holder: CustomExecutor | None = None
    # For a custom executor's task: the updates taken so far, so that a repeat is not passed on.
    uuids: set[bytes] | None = None
    # Known only from an update that came out of the blue.
    is_stray: bool = False
    grace_seconds: float | None = None
    latest: State = mesos.TASK_STAGING
    healthy: bool | None = None
    unacknowledged: list[TaskStatus] = field(default_factory=list)
    # Tells the timer of the latest sending from those of earlier ones.
    sendings: int = 0
    info: bytes = b""  # its TaskInfo


class Agent:
    def __init__(
        self,
        world: World,
        processes: Processes,
        info: AgentInfo,
        holdings: messages.Holdings,
        send: Callable[[messages.FromAgent], None],
        *,
        checkpoints: bool,
        has_user: Callable[[str], bool],
    ) -> None:
        self._world = world
        self._processes = processes
        self.send = send
        self._checkpoints = checkpoints
        self._has_user = has_user
        self.info = info
        self.process = Process(world)
        self.ledger = Ledger(world, self, holdings)
        self.registered = False
        self.recovering = False
        self.executors: dict[tuple[str, str], CustomExecutor] = {}
        self._drain: messages.Drain | None = None
        self._tasks: dict[tuple[str, str], Task] = {}

    def register(self) -> None:
        self.registered = False
        if self.recovering:
            return
        reports = [
            messages.TaskReport(
                task.framework,
                task.id,
                task.resources,
                task.latest,
                task.unacknowledged[0] if task.unacknowledged else None,
                task.healthy,
                task.info,
            )
            for task in self._tasks.values()
            if not task.is_stray
        ]
        executors = [executor.described for executor in self.executors.values()]
        self.send(messages.Register(self.info, reports, executors, self.ledger.holdings))

    def receive(self, message: messages.FromMaster) -> None:
        match message:
            case messages.Acknowledge(framework_id, task_id, uuid):
                if task := self._tasks.get((framework_id, task_id)):
                    self._acknowledged(task, uuid)
            case messages.Launch():
                self._launch(message)
            case messages.Kill(framework, task_id, grace_seconds):
                if task := self._tasks.get((framework.id, task_id)):
                    self._kill(task, grace_seconds)
            case messages.ShutDownExecutor(framework_id, executor_id) if self.registered:
                if executor := self.executors.get((framework_id, executor_id)):
                    executor.shut_down()
                elif (task := self._tasks.get((framework_id, executor_id))) and task.executor:
                    self._kill(task)
            case messages.Note(_, framework_id, executor_id, data) if self.registered:
                if executor := self.executors.get((framework_id, executor_id)):
                    executor.pass_on(data)
            case messages.Registered(missing, missing_operations):
                self._resume(missing)
                self.ledger.resume(missing_operations)
            case messages.ApplyOperation():
                self.ledger.apply(message)
            case messages.AcknowledgeOperation(tag):
                self.ledger.acknowledged(tag)
            case messages.FrameworkSubscribed(framework_id):
                for task in self._tasks_of(framework_id):
                    self._send_oldest(task)
            case messages.FrameworkRemoved(framework_id):
                self._remove_framework(framework_id)
            case messages.Drain():
                self._begin_draining(message)

    # What befalls the process or its host

    def die(self) -> None:
        """The process ends. Only the tasks of frameworks that checkpoint go on."""
        self.process.kill()
        self.registered = False
        for task in list(self._tasks.values()):
            if not task.framework.info.checkpoint:
                self._destroy(task)
        for key, executor in list(self.executors.items()):
            executor.end_stream()
            if not executor.framework.info.checkpoint:
                self.executors.pop(key).kill()

    def restart(self) -> None:
        """With custom executors, it gives them all their time to return before it registers."""
        self.process = Process(self._world)
        self.recovering = bool(self.executors)
        for executor in list(self.executors.values()):
            executor.recover()
        if self.recovering:
            self.process.after(self._world.timings.executor_reregistration, self._finish_recovery)

    def _finish_recovery(self) -> None:
        self.recovering = False
        self.register()

    def lose_processes(self) -> None:
        for executor in list(self.executors.values()):
            executor.kill()
            executor.leave_tasks()
        for task in self._tasks.values():
            if task.executor:
                task.executor.destroy()
                self._report_reboot(task)

    def lose_tasks(self) -> None:
        for task in list(self._tasks.values()):
            self._destroy(task)

    def take_id(self, agent_id: str) -> None:
        """Reservations and volumes belong to the machine, and pass to the new ID."""
        self.info = replace(self.info, id=agent_id)
        self.ledger.keep(self.ledger.holdings.reserved, ())
        self._drain = None

    def recover(self, saved: SavedTask) -> None:
        """Take up a task from before the host's reboot."""
        task = self._add(Task(Profile(saved.framework), saved.task_id))
        if saved.end is None:
            self._report_reboot(task)
        else:
            self._enqueue(task, saved.end)

    def _report_reboot(self, task: Task) -> None:
        reason = TaskStatus.REASON_EXECUTOR_TERMINATED
        self.report(task, mesos.TASK_FAILED, reason, "Executor terminated", by_agent=True)

    # Tasks

    def _launch(self, launch: messages.Launch) -> None:
        """Even an agent that is not registered obeys its master here."""
        if launch.task.agent_id.value != self.info.id:
            return  # It was meant for the agent that had this address before.
        task = Task(launch.framework, launch.task.task_id.value, launch.resources)
        task.info = launch.task.SerializeToString()
        if launch.task.HasField("kill_policy"):
            task.grace_seconds = messages.grace_seconds(launch.task.kill_policy)
        if (launch.framework.id, task.id) in self._tasks:
            return  # The master lost track of it, and will now hear of it from its updates.
        if self._drain and not self._tasks and not self.executors:
            self._drain = None  # Even an idle executor keeps it draining, reactivated or not.
        self._add(task)
        self._checkpoint(task, None, keep=True)
        what = launch.task.executor if launch.task.HasField("executor") else launch.task
        if self._drain:
            why = "Task was received while agent was already draining"
            self._drop(task, launch, TaskStatus.REASON_AGENT_DRAINING, why)
        elif launch.reserved and launch.reserved not in self.ledger.holdings.reserved:
            why = "The agent has no such reservation"
            self._drop(task, launch, TaskStatus.REASON_RESOURCES_UNKNOWN, why)
        elif not self._has_user(user := user_of(what, launch.framework)):
            why = f"Failed to chown directory to '{user}': No such user '{user}'"
            self._drop(task, launch, TaskStatus.REASON_EXECUTOR_TERMINATED, why)
        elif launch.task.HasField("executor"):
            self._hand_over(task, launch)
        else:
            report = partial(self.report, task)
            task.executor = Executor(self._world, self._processes, launch, report)
            start_at = self._world.now + self._world.timings.executor_start
            self._world.at(start_at, task.executor.start, self.info.host, partial(self._fail, task))

    def _hand_over(self, task: Task, launch: messages.Launch) -> None:
        """Master and agent must agree on whether the executor exists."""
        key = launch.framework.id, launch.task.executor.executor_id.value
        executor, reason = self.executors.get(key), TaskStatus.REASON_EXECUTOR_TERMINATED
        task.uuids = set()
        if executor is None and launch.new_executor:
            executor = CustomExecutor(self._world, self._processes, self, launch.new_executor)
            self.executors[key] = executor
            executor.add(task, launch)
            executor.start()
        elif executor is None:
            why = "No executor is expected to launch and there is none running"
            self._drop(task, launch, reason, why)
        elif launch.new_executor:
            self._drop(task, launch, reason, "Master wants to launch executor, but one exists")
            executor.shut_down()
        elif executor.phase is Phase.ENDING:
            self._drop(task, launch, reason, "Executor terminating")
        else:
            executor.add(task, launch)

    def _drop(self, task: Task, launch: messages.Launch, reason: Reason, why: str) -> None:
        self.report(task, mesos.TASK_DROPPED, reason, why, by_agent=True)
        executor_id = launch.task.executor.executor_id.value
        if launch.new_executor and (task.framework.id, executor_id) not in self.executors:
            self.report_exit(task.framework.id, executor_id, -1)

    def _fail(self, task: Task, why: str) -> None:
        self.report(task, mesos.TASK_FAILED, reason_for(why), why, by_agent=True)

    def report_exit(self, framework_id: str, executor_id: str, status: int) -> None:
        self.send(messages.ExecutorExited(self.info.id, framework_id, executor_id, status))

    def _kill(self, task: Task, grace_seconds: float | None = None) -> None:
        if task.holder:
            task.holder.kill_task(task, grace_seconds)
        elif task.executor and task.executor.started:
            task.executor.kill(grace_seconds)
        elif task.executor:
            task.executor.destroy()
            reason = TaskStatus.REASON_TASK_KILLED_DURING_LAUNCH
            self.report(task, mesos.TASK_KILLED, reason, "Killed during launch", by_agent=True)

    def _begin_draining(self, order: messages.Drain) -> None:
        self._drain, limit = order, order.max_grace_seconds
        for task in self._tasks.values():
            patient = limit is not None and (
                task.grace_seconds is None or limit < task.grace_seconds
            )
            self._kill(task, limit if patient else None)

    def _remove_framework(self, framework_id: str) -> None:
        for task in self._tasks_of(framework_id):
            self._forget(task)
            if task.executor and task.executor.started:
                task.executor.kill()
            elif task.executor:
                task.executor.destroy()
        for executor in self.executors.values():
            if executor.framework.id == framework_id:
                executor.shut_down()

    def _resume(self, missing: list[tuple[Profile, str]]) -> None:
        if not self.registered:
            self.registered = True
            for task in self._tasks.values():
                self._send_oldest(task)
        reason, why = TaskStatus.REASON_RECONCILIATION, "Reconciliation: task unknown to the agent"
        for framework, task_id in missing:
            if (framework.id, task_id) not in self._tasks:
                task = self._add(Task(framework, task_id))
                self.report(task, mesos.TASK_DROPPED, reason, why, by_agent=True)

    def _tasks_of(self, framework_id: str) -> list[Task]:
        return [task for task in self._tasks.values() if task.framework.id == framework_id]

    def _add(self, task: Task) -> Task:
        self._tasks[task.framework.id, task.id] = task
        return task

    def _holds(self, task: Task) -> bool:
        return self._tasks.get((task.framework.id, task.id)) is task

    def _destroy(self, task: Task) -> None:
        self._forget(task)
        if task.executor:
            task.executor.destroy()

    def _forget(self, task: Task) -> None:
        del self._tasks[task.framework.id, task.id]
        task.unacknowledged.clear()
        if task.holder:
            task.holder.release(task.id)
        self._checkpoint(task, None, keep=False)

    def _checkpoint(self, task: Task, end: TaskStatus | None, *, keep: bool) -> None:
        if self._checkpoints and task.framework.info.checkpoint:
            saved = SavedTask(task.framework.info, task.id, end)
            self._world.outputs.append(Checkpoint(self.info.host, saved, keep))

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
        if not self._holds(task) or task.latest in TERMINAL:
            return
        status = TaskStatus(
            state=task.framework.understood(state),
            source=TaskStatus.SOURCE_AGENT if by_agent else TaskStatus.SOURCE_EXECUTOR,
            reason=reason,
            message=text or None,
            healthy=healthy,
            timestamp=self._world.now,
            uuid=self._world.uuid().bytes,
        )
        status.task_id.value = task.id
        status.executor_id.value = task.holder.id if task.holder else task.id
        status.agent_id.value = self.info.id
        self._enqueue(task, status)

    def take_update(self, framework: Profile, given: TaskStatus) -> bool:
        """From a custom executor. False if its task is unknown: it is passed on all the same."""
        task = self._tasks.get((framework.id, given.task_id.value))
        task = task or self._add(Task(framework, given.task_id.value, uuids=set(), is_stray=True))
        if task.uuids is not None and given.uuid not in task.uuids and task.latest not in TERMINAL:
            task.uuids.add(given.uuid)
            status = TaskStatus(timestamp=self._world.now)
            status.MergeFrom(given)
            status.agent_id.value = self.info.id
            self._enqueue(task, status)
        return not task.is_stray

    def _enqueue(self, task: Task, status: TaskStatus) -> None:
        if self._drain and status.state in (mesos.TASK_KILLING, mesos.TASK_KILLED):
            status.reason = TaskStatus.REASON_AGENT_DRAINING
            if self._drain.mark_gone and messages.Capability.PARTITION_AWARE in task.framework.can:
                status.state = mesos.TASK_GONE_BY_OPERATOR
        task.latest = status.state
        task.healthy = status.healthy if status.HasField("healthy") else None
        if status.state in TERMINAL:
            if task.holder:
                task.holder.release(task.id)
            task.executor = task.holder = None
            self._checkpoint(task, status, keep=True)
        task.unacknowledged.append(status)
        if len(task.unacknowledged) == 1:
            self.process.run(self._send_oldest, task)

    def _acknowledged(self, task: Task, uuid: bytes) -> None:
        if task.unacknowledged and task.unacknowledged[0].uuid == uuid:
            over = task.unacknowledged.pop(0).state in TERMINAL
            if over or (task.is_stray and not task.unacknowledged):
                self._forget(task)
            self._send_oldest(task)

    def _send_oldest(self, task: Task, patience: float = 0) -> None:
        task.sendings += 1
        if self.registered and task.unacknowledged:
            status = task.unacknowledged[0]
            self.send(messages.Update(self.info.id, task.framework.id, status, task.latest))
            patience = patience or self._world.timings.update_resend
            self.process.after(patience, self._send_again, task, task.sendings, patience)

    def _send_again(self, task: Task, sendings: int, waited: float) -> None:
        if task.sendings == sendings:
            self._send_oldest(task, min(2 * waited, self._world.timings.update_resend_limit))
