"""Mesos's default executor: it runs each task of a group in a container nested in its own.

A task that fails or is killed takes the rest of its group with it, but no other group. The executor
exits with its last task. The model plays it, and starts only the tasks' own processes.
"""

from functools import cached_property, partial
from signal import SIGKILL

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.agent.command_executor import CommandExecutor
from hasched.local.mesos.model.agent.custom_executor import (
    ENDED,
    CustomExecutor,
    Outcome,
    Phase,
)
from hasched.local.mesos.model.agent.tasks import Task
from hasched.local.mesos.model.messages import TERMINAL, Reason, State
from hasched.local.mesos.model.outputs import Parent, SignalProcess
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Event

# Whatever their kill policy says, for tasks that it kills by itself.
_OWN_GRACE_S = 3.0


def is_default_executor(info: mesos.ExecutorInfo) -> bool:
    """A framework asks for it by type, or runs its program as a custom executor."""
    return info.type == info.DEFAULT or "/mesos-default-executor" in info.command.value


class DefaultExecutor(CustomExecutor):
    @cached_property
    def _nested(self) -> dict[str, tuple[CommandExecutor, tuple[str, ...]]]:
        """By task ID: each container that has yet to end, and the IDs of its group."""
        return {}

    def _run(self, problem: str | None) -> None:
        if problem:
            super()._run(problem)
        else:
            self._agent.process.run(self._subscribe)

    def _subscribe(self) -> None:
        if self.phase is Phase.SUBSCRIBING:
            self.phase = Phase.RUNNING
            self._deliver()
            self._exit_if_idle()

    def recover(self) -> None:
        """It subscribes again at once. Tasks that it had yet to be given are lost."""
        missed = [self.tasks[task_id] for task_id in self._undelivered]
        super().recover()
        self._drop_tasks_it_missed(self.tasks.keys() - {task.id for task in missed})
        self._subscribe()

    def kill(self, outcome: Outcome = ENDED) -> None:
        """The containers that are nested in it end with it."""
        if self._exit_status is None:
            for container, _ in self._nested.values():
                container.destroy()
            self._nested.clear()
            self._runtime.outputs.append(SignalProcess(self._process, SIGKILL))
            super().kill(outcome)

    def _deliver(self) -> None:
        launches, self._undelivered = self._undelivered, {}
        parent = Parent(self._process, self.described.info)
        for task_id, launch in launches.items():
            report = partial(self._report, self.tasks[task_id])
            container = CommandExecutor(self._runtime, self._containerizer, launch, report, parent)
            self._nested[task_id], self.tasks[task_id].nested = (container, launch.group), container
        for task_id in launches:
            if task_id in self._nested:
                reason = mesos.TaskStatus.REASON_CONTAINER_LAUNCH_FAILED
                failed = partial(self._report, self.tasks[task_id], mesos.TASK_FAILED, reason)
                self._nested[task_id][0].start(self._agent.info.host, failed)

    def _send(self, event: Event) -> None:
        if event.type == Event.SHUTDOWN:
            for task_id in list(self._nested):
                self._kill_nested(task_id, _OWN_GRACE_S)
            self._exit_if_idle()
        elif event.type == Event.KILL:
            grace_s = messages.grace_seconds(event.kill.kill_policy)
            self._kill_nested(event.kill.task_id.value, grace_s)

    def _kill_nested(self, task_id: str, grace_s: float | None) -> None:
        """It ignores a repeated kill, even one with a shorter grace."""
        if task_id not in self._nested or (container := self._nested[task_id][0]).is_killing:
            return
        if container.started:
            container.kill(grace_s)
        elif task := self.tasks.get(task_id):
            container.destroy()
            self._report(task, mesos.TASK_KILLED, None, "")

    def _report(
        self, task: Task, state: State, why: Reason | None, text: str, healthy: bool | None = None
    ) -> None:
        self._all_tasks.report(task, state, why, text, healthy)
        if state in TERMINAL and (ended := self._nested.pop(task.id, None)):
            for other in ended[1] if state != mesos.TASK_FINISHED else ():
                self._kill_nested(other, _OWN_GRACE_S)
            self._exit_if_idle()

    def _exit_if_idle(self) -> None:
        if not self._nested:
            self.kill()
