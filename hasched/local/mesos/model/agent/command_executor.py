"""The command executor: starts one task's process, kills it on request, and reports its state.

In Mesos it is a separate process, so it keeps running while its agent is frozen or down.
"""

from collections.abc import Callable
from functools import partial
from signal import SIGKILL, SIGTERM, Signals

from hasched.local.mesos.model.agent.containerizer import Containerizer, address_on_network, user_of
from hasched.local.mesos.model.agent.health import GeneralChecker, HealthChecker
from hasched.local.mesos.model.messages import Capability, Launch, Reason, State, grace_seconds
from hasched.local.mesos.model.outputs import Parent, StartProcess
from hasched.local.mesos.model.runtime import Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import TaskStatus

# What the C library calls the signals that commonly end a task.
_SIGNAL_TEXTS = {
    1: "Hangup",
    2: "Interrupt",
    3: "Quit",
    4: "Illegal instruction",
    6: "Aborted",
    8: "Floating point exception",
    9: "Killed",
    11: "Segmentation fault",
    13: "Broken pipe",
    14: "Alarm clock",
    15: "Terminated",
}


class CommandExecutor:
    __slots__ = (
        "_checker",
        "_containerizer",
        "_general_checker",
        "_healthy",
        "_launch",
        "_outcome",
        "_over",
        "_parent",
        "_process",
        "_report",
        "_runtime",
        "_unhealthy",
        "started",
    )

    def __init__(
        self,
        runtime: Runtime,
        containerizer: Containerizer,
        launch: Launch,
        report: Callable[[State, Reason | None, str, bool | None], None],
        parent: Parent | None = None,
    ) -> None:
        """With a parent, it stands for the default executor's handling of one task."""
        self._parent = parent
        self._runtime = runtime
        self._containerizer = containerizer
        self._launch = launch
        self._report = report
        self._process = runtime.serial()
        self.started = False
        self._over = False
        self._checker: HealthChecker | None = None
        self._general_checker: GeneralChecker | None = None
        if launch.task.check.type == mesos.CheckInfo.COMMAND:  # other kinds are not modelled
            check = launch.task.check
            self._general_checker = GeneralChecker(runtime, containerizer, self._process, check)
        self._healthy: bool | None = None
        self._unhealthy = False
        # How the task ends, whatever its exit status, once it has been told to stop.
        self._outcome: tuple[State, Reason | None] | None = None

    @property
    def check_status(self) -> mesos.CheckStatusInfo | None:
        """Every update of a task with a general check has it."""
        return self._general_checker.status if self._general_checker else None

    @property
    def container_status(self) -> mesos.ContainerStatus | None:
        task = self._launch.task
        if not (self.started and (address := address_on_network(task))):
            return None
        status = mesos.ContainerStatus()
        network = status.network_infos.add(name=task.container.network_infos[0].name)
        network.ip_addresses.add(ip_address=address)
        return status

    def start(self, host: int, on_failure: Callable[[str], None]) -> None:
        if not self._over:
            framework, task = self._launch.framework, self._launch.task
            user = user_of(task, framework)
            order = StartProcess(self._process, host, framework.id, task, user, self._parent)
            ready = partial(self._run, order, on_failure)
            self._containerizer.prepare(self._process, host, framework, task, ready)

    def _run(
        self, order: StartProcess, on_failure: Callable[[str], None], problem: str | None
    ) -> None:
        if problem:
            on_failure(problem)
            return
        self.started = True
        self._report(mesos.TASK_STARTING, None, "", None)
        self._containerizer.start(order, self._exited)
        self._report(mesos.TASK_RUNNING, None, "", None)
        task = self._launch.task
        if task.HasField("health_check"):
            self._checker = HealthChecker(
                self._runtime,
                self._containerizer,
                self._process,
                task.health_check,
                self._report_health,
                self._kill_as_unhealthy,
            )
        if self._general_checker:
            self._general_checker.start(self._report_check)
        if task.HasField("max_completion_time"):
            seconds = task.max_completion_time.nanoseconds / 1e9
            self._runtime.at(self._runtime.now + seconds, self._run_out_of_time)

    @property
    def is_killing(self) -> bool:
        return self._outcome is not None

    def kill(self, grace: float | None = None) -> None:
        """A repeated kill can shorten the grace period, but never lengthen it."""
        if self._outcome is None:
            self._outcome = (mesos.TASK_KILLED, None)
            if Capability.TASK_KILLING_STATE in self._launch.framework.capabilities:
                self._report(mesos.TASK_KILLING, None, "", None)
            self._signal(SIGTERM)
        if grace is None or not (self._parent or self._uses_http_api()):
            grace = grace_seconds(self._launch.task.kill_policy)
        seconds = self._runtime.timings.kill_grace if grace is None else grace
        self._runtime.at(self._runtime.now + seconds, self._signal, SIGKILL)

    def _uses_http_api(self) -> bool:
        """By default the executor uses Mesos's v0 driver, which ignores a kill's grace period."""
        variables = self._launch.task.command.environment.variables
        return any((v.name, v.value) == ("MESOS_HTTP_COMMAND_EXECUTOR", "1") for v in variables)

    def destroy(self) -> None:
        """Kills the task at once, and sends no status update."""
        self._signal(SIGKILL)
        self._over = True

    def _report_health(self, healthy: bool) -> None:
        reason = TaskStatus.REASON_TASK_HEALTH_CHECK_STATUS_UPDATED
        self._healthy = healthy
        self._report(mesos.TASK_RUNNING, reason, "", healthy)

    def _report_check(self) -> None:
        reason = TaskStatus.REASON_TASK_CHECK_STATUS_UPDATED
        self._report(mesos.TASK_RUNNING, reason, "", self._healthy)

    def _kill_as_unhealthy(self) -> None:
        self._unhealthy = True
        self.kill()

    def _stop_checking(self) -> None:
        if self._general_checker:
            self._general_checker.stop()
        if self._checker:
            self._checker.stop()
            self._checker = None

    def _run_out_of_time(self) -> None:
        if self._outcome is None:
            self._outcome = (mesos.TASK_FAILED, TaskStatus.REASON_MAX_COMPLETION_TIME_REACHED)
            self._signal(SIGKILL)

    def _signal(self, signal: Signals) -> None:
        self._stop_checking()
        if not self._over:
            self._containerizer.signal(self._process, signal)

    def _exited(self, code: int) -> None:
        if self._over:
            return
        self._over = True
        self._stop_checking()
        state, reason = self._outcome or (mesos.TASK_FAILED if code else mesos.TASK_FINISHED, None)
        if code < 0:
            message = f"Command terminated with signal {_SIGNAL_TEXTS.get(-code, -code)}"
        else:
            message = f"Command exited with status {code}"
        self._report(state, reason, message, False if self._unhealthy else None)
