"""An agent: it registers with the master, launches and kills tasks, and recovers after a restart.

This object stands for what the agent has on disk, so it outlives the agent's process.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.agent.command_executor import CommandExecutor
from hasched.local.mesos.model.agent.containerizer import Containerizer, reason_for, user_of
from hasched.local.mesos.model.agent.custom_executor import CustomExecutor, Phase
from hasched.local.mesos.model.agent.default_executor import DefaultExecutor, is_default_executor
from hasched.local.mesos.model.agent.reservations import ReservationStore
from hasched.local.mesos.model.agent.state import AgentState
from hasched.local.mesos.model.agent.tasks import Task, TaskTable
from hasched.local.mesos.model.messages import AgentInfo, FrameworkProfile, Reason
from hasched.local.mesos.model.outputs import SavedTask
from hasched.local.mesos.model.runtime import Process, Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import TaskStatus


class Agent:
    def __init__(
        self,
        runtime: Runtime,
        containerizer: Containerizer,
        info: AgentInfo,
        checkpointed: messages.CheckpointedResources,
        send: Callable[[messages.FromAgent], None],
        *,
        checkpoints: bool,
        has_user: Callable[[str], bool],
    ) -> None:
        self._runtime = runtime
        self._containerizer = containerizer
        self._has_user = has_user
        self.state = state = AgentState(info, send, Process(runtime))
        self.tasks = TaskTable(runtime, state, checkpoints=checkpoints)
        self.reservations = ReservationStore(runtime, state, checkpointed, self.register)
        self.executors: dict[tuple[str, str], CustomExecutor] = {}

    def register(self) -> None:
        self.state.registered = False
        if self.state.recovering:
            return
        reports = [
            messages.TaskReport(
                task.framework,
                task.id,
                task.resources,
                task.latest,
                task.unacknowledged[0] if task.unacknowledged else None,
                task.checks,
                task.info,
            )
            for task in self.tasks.all()
            if not task.is_stray
        ]
        executors = [executor.described for executor in self.executors.values()]
        self.state.send(
            messages.Register(self.state.info, reports, executors, self.reservations.checkpointed)
        )

    def receive(self, message: messages.FromMaster) -> None:
        match message:
            case messages.Acknowledge(framework_id, task_id, uuid):
                if task := self.tasks.get(framework_id, task_id):
                    self.tasks.acknowledged(task, uuid)
            case messages.Launch():
                self._launch(message)
            case messages.Kill(framework, task_id, grace_seconds):
                if task := self.tasks.get(framework.id, task_id):
                    self._kill(task, grace_seconds)
            case messages.ShutDownExecutor(framework_id, executor_id) if self.state.registered:
                if executor := self.executors.get((framework_id, executor_id)):
                    executor.shut_down()
                elif (task := self.tasks.get(framework_id, executor_id)) and task.executor:
                    self._kill(task)
            case messages.FrameworkMessage(_, framework_id, executor_id, data) if (
                self.state.registered
            ):
                if executor := self.executors.get((framework_id, executor_id)):
                    executor.pass_on(data)
            case messages.Registered(missing, missing_operations):
                self._resume(missing)
                self.reservations.resume(missing_operations)
            case messages.ApplyOperation():
                self.reservations.apply(message)
            case messages.AcknowledgeOperation(tag):
                self.reservations.acknowledged(tag)
            case messages.FrameworkSubscribed(framework_id):
                for task in self.tasks.of_framework(framework_id):
                    self.tasks.send_oldest(task)
            case messages.FrameworkRemoved(framework_id):
                self._remove_framework(framework_id)
            case messages.Drain():
                self._begin_draining(message)

    # Faults of the process or its host

    def die(self) -> None:
        """Ends the agent's process. Only the tasks of checkpointing frameworks keep running."""
        self.state.process.kill()
        self.state.registered = False
        for task in self.tasks.all():
            if not task.framework.info.checkpoint:
                self.tasks.destroy(task)
        for key, executor in list(self.executors.items()):
            executor.end_stream()
            if not executor.framework.info.checkpoint:
                self.executors.pop(key).kill()

    def restart(self) -> None:
        """An agent with custom executors waits their full timeout before it registers."""
        self.state.process = Process(self._runtime)
        self.state.recovering = bool(self.executors)
        for executor in list(self.executors.values()):
            executor.recover()
        if self.state.recovering:
            self.state.process.after(
                self._runtime.timings.executor_reregistration, self._finish_recovery
            )

    def _finish_recovery(self) -> None:
        self.state.recovering = False
        self.register()

    def lose_processes(self) -> None:
        for executor in list(self.executors.values()):
            executor.kill()
            executor.end_tasks()
        for task in self.tasks.all():
            if task.executor:
                task.executor.destroy()
                self._report_reboot(task)

    def lose_tasks(self) -> None:
        for task in self.tasks.all():
            self.tasks.destroy(task)

    def take_id(self, agent_id: str) -> None:
        """Reservations and volumes belong to the machine, and pass to the new ID."""
        self.state.info = replace(self.state.info, id=agent_id)
        self.reservations.keep(self.reservations.checkpointed.reserved, ())
        self.state.drain = None

    def recover(self, saved: SavedTask) -> None:
        """Restores a task that was checkpointed before the host's reboot."""
        task = self.tasks.add(Task(FrameworkProfile(saved.framework), saved.task_id))
        if saved.end is None:
            self._report_reboot(task)
        else:
            self.tasks.enqueue(task, saved.end)

    def _report_reboot(self, task: Task) -> None:
        reason = TaskStatus.REASON_EXECUTOR_TERMINATED
        self.tasks.report(task, mesos.TASK_FAILED, reason, "Executor terminated", by_agent=True)

    # Tasks

    def _launch(self, launch: messages.Launch) -> None:
        """As in Mesos, an agent launches a task even while it is not registered."""
        if launch.task.agent_id.value != self.state.info.id:
            return  # The launch was meant for the agent that had this address before.
        task = Task(launch.framework, launch.task.task_id.value, launch.resources)
        task.info = launch.task.SerializeToString()
        if launch.task.HasField("kill_policy"):
            task.grace_seconds = messages.grace_seconds(launch.task.kill_policy)
        if self.tasks.get(launch.framework.id, task.id):
            return  # The master lost track of the task, and will learn of it from its updates.
        if self.state.drain and not self.tasks and not self.executors:
            self.state.drain = None  # A drain lasts until not even an idle executor is left.
        self.tasks.add(task)
        self.tasks.checkpoint(task, None, keep=True)
        what = launch.task.executor if launch.task.HasField("executor") else launch.task
        if self.state.drain:
            why = "Task was received while agent was already draining"
            self._drop(task, launch, TaskStatus.REASON_AGENT_DRAINING, why)
        elif launch.reserved and launch.reserved not in self.reservations.checkpointed.reserved:
            why = "The agent has no such reservation"
            self._drop(task, launch, TaskStatus.REASON_RESOURCES_UNKNOWN, why)
        elif not self._has_user(user := user_of(what, launch.framework)):
            why = f"Failed to chown directory to '{user}': No such user '{user}'"
            self._drop(task, launch, TaskStatus.REASON_EXECUTOR_TERMINATED, why)
        elif launch.task.HasField("executor"):
            self._launch_on_executor(task, launch)
        else:
            report = partial(self.tasks.report, task)
            task.executor = CommandExecutor(self._runtime, self._containerizer, launch, report)
            start_at = self._runtime.now + self._runtime.timings.executor_start
            self._runtime.at(
                start_at, task.executor.start, self.state.info.host, partial(self._fail, task)
            )

    def _launch_on_executor(self, task: Task, launch: messages.Launch) -> None:
        """Gives a task to its custom executor, if master and agent agree on whether that exists."""
        key = launch.framework.id, launch.task.executor.executor_id.value
        executor, reason = self.executors.get(key), TaskStatus.REASON_EXECUTOR_TERMINATED
        task.uuids = set()
        if executor is None and launch.new_executor:
            is_default = is_default_executor(launch.new_executor.info)
            executor = (DefaultExecutor if is_default else CustomExecutor)(
                self._runtime,
                self._containerizer,
                self.state,
                self.tasks,
                self.executors,
                launch.new_executor,
            )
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
        self.tasks.report(task, mesos.TASK_DROPPED, reason, why, by_agent=True)
        executor_id = launch.task.executor.executor_id.value
        if launch.new_executor and (task.framework.id, executor_id) not in self.executors:
            agent_id = self.state.info.id
            self.state.send(messages.ExecutorExited(agent_id, task.framework.id, executor_id, -1))

    def _fail(self, task: Task, why: str) -> None:
        self.tasks.report(task, mesos.TASK_FAILED, reason_for(why), why, by_agent=True)

    def _kill(self, task: Task, grace_seconds: float | None = None) -> None:
        if task.owner:
            task.owner.kill_task(task, grace_seconds)
        elif task.executor and task.executor.started:
            task.executor.kill(grace_seconds)
        elif task.executor:
            task.executor.destroy()
            reason = TaskStatus.REASON_TASK_KILLED_DURING_LAUNCH
            self.tasks.report(
                task, mesos.TASK_KILLED, reason, "Killed during launch", by_agent=True
            )

    def _begin_draining(self, order: messages.Drain) -> None:
        self.state.drain, limit = order, order.max_grace_seconds
        for task in self.tasks.all():
            limit_applies = limit is not None and (
                task.grace_seconds is None or limit < task.grace_seconds
            )
            self._kill(task, limit if limit_applies else None)

    def _remove_framework(self, framework_id: str) -> None:
        for task in self.tasks.of_framework(framework_id):
            self.tasks.forget(task)
            if task.executor and task.executor.started:
                task.executor.kill()
            elif task.executor:
                task.executor.destroy()
        for executor in self.executors.values():
            if executor.framework.id == framework_id:
                executor.shut_down()

    def _resume(self, missing: list[tuple[FrameworkProfile, str]]) -> None:
        if not self.state.registered:
            self.state.registered = True
            for task in self.tasks.all():
                self.tasks.send_oldest(task)
        reason, why = TaskStatus.REASON_RECONCILIATION, "Reconciliation: task unknown to the agent"
        for framework, task_id in missing:
            if not self.tasks.get(framework.id, task_id):
                task = self.tasks.add(Task(framework, task_id))
                self.tasks.report(task, mesos.TASK_DROPPED, reason, why, by_agent=True)
