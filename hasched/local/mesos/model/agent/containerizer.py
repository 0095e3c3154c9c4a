"""Starts, signals and probes the processes of tasks: through the model's caller, or in pretence."""

import re
import zlib
from collections.abc import Callable
from ipaddress import IPv4Address
from signal import Signals

from hasched.local.mesos.model.messages import MAX_SECONDS, FrameworkProfile, Reason
from hasched.local.mesos.model.outputs import (
    Fetch,
    Probe,
    SignalProcess,
    StartExecutor,
    StartProcess,
)
from hasched.local.mesos.model.runtime import Runtime
from hasched.proto.mesos_pb2 import (
    CommandInfo,
    ContainerInfo,
    ExecutorInfo,
    HealthCheck,
    TaskInfo,
    TaskStatus,
)

_FAILED = "Failed to launch container"
# What a real agent reports when it has no containerizer for a task.
_NO_CONTAINERIZER = "Abnormal executor termination: unknown container"
_SLEEP = re.compile(r"\s*(?P<trap>trap '' TERM;\s*)?sleep\s+(?P<seconds>\d+(\.\d*)?|infinity)\s*")


class Containerizer:
    def __init__(self, runtime: Runtime, *, pretend: bool, containers: bool) -> None:
        self._runtime = runtime
        self._pretend = pretend
        self._has_containers = containers
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._on_ready: dict[int, Callable[[str | None], None]] = {}
        self._on_probed: dict[int, Callable[[bool], None]] = {}
        self._ignore_sigterm: set[int] = set()

    def prepare(
        self,
        process: int,
        host: int,
        framework: FrameworkProfile,
        what: TaskInfo | ExecutorInfo,
        on_ready: Callable[[str | None], None],
    ) -> None:
        """Sets up a process's container. `on_ready` gets the reason for a failure, or None."""
        is_checked = what.HasField("container") and not self._has_containers
        if is_checked and (problem := _container_problem(what.container)):
            cause = _NO_CONTAINERIZER if what.container.type == ContainerInfo.DOCKER else _FAILED
            on_ready(f"{cause}: {problem}")
        elif what.command.uris and not self._pretend:
            self._on_ready[process] = on_ready
            name = what.task_id.value if isinstance(what, TaskInfo) else what.executor_id.value
            uris = list(what.command.uris)
            self._runtime.outputs.append(
                Fetch(process, host, framework.id, name, uris, user_of(what, framework))
            )
        else:
            on_ready(None)

    def fetched(self, process: int, problem: str | None) -> None:
        if on_ready := self._on_ready.pop(process, None):
            on_ready(problem and f"{_FAILED}: {problem}")

    def start(self, order: StartProcess | StartExecutor, on_exit: Callable[[int], None]) -> None:
        self._on_exit[order.process] = on_exit
        if self._pretend:
            what = order.task if isinstance(order, StartProcess) else order.executor
            sleep = _SLEEP.fullmatch(_script_of(what.command))
            if sleep and sleep["trap"]:
                self._ignore_sigterm.add(order.process)
            seconds = min(float(sleep["seconds"]), MAX_SECONDS) if sleep else 0
            self._runtime.at(self._runtime.now + seconds, self.exited, order.process, 0)
        else:
            self._runtime.outputs.append(order)

    def signal(self, process: int, signal: Signals) -> None:
        if self._pretend:
            if signal != Signals.SIGTERM or process not in self._ignore_sigterm:
                self._runtime.at(self._runtime.now, self.exited, process, -signal)
        elif process in self._on_exit or process in self._on_ready:
            self._on_ready.pop(process, None)
            self._runtime.outputs.append(SignalProcess(process, signal))

    def exited(self, process: int, returncode: int) -> None:
        self._ignore_sigterm.discard(process)
        if on_exit := self._on_exit.pop(process, None):
            on_exit(returncode)

    def probe(self, process: int, check: HealthCheck, on_result: Callable[[bool], None]) -> None:
        if self._pretend:
            on_result(True)
            return
        probe = self._runtime.serial()
        self._on_probed[probe] = on_result
        self._runtime.outputs.append(Probe(probe, process, check))
        if check.timeout_seconds:
            self._runtime.at(self._runtime.now + check.timeout_seconds, self.probed, probe, False)

    def probed(self, probe: int, passed: bool) -> None:
        if on_result := self._on_probed.pop(probe, None):
            on_result(passed)


def user_of(what: TaskInfo | ExecutorInfo, framework: FrameworkProfile) -> str:
    return what.command.user if what.command.HasField("user") else framework.info.user


def address_on_network(task: TaskInfo) -> str:
    """The IP address that a named network gives the task, if it is on one."""
    if not any(network.name for network in task.container.network_infos):
        return ""
    return str(IPv4Address("10.0.0.0") + zlib.crc32(task.task_id.value.encode()) % 2**24)


def reason_for(problem: str) -> Reason:
    """The status reason for a problem that `prepare` reported."""
    if problem.startswith(_NO_CONTAINERIZER):
        return TaskStatus.REASON_EXECUTOR_TERMINATED
    return TaskStatus.REASON_CONTAINER_LAUNCH_FAILED


def _container_problem(container: ContainerInfo) -> str | None:
    if image := container.docker.image or container.mesos.image.docker.name:
        return f"the Mesos stand-in cannot run the image {image!r}. Containers need real Mesos."
    # A network without a name is the host's own.
    has_network = any(network.name for network in container.network_infos)
    if container.volumes or has_network or container.mesos.HasField("image"):
        return "the Mesos stand-in has no images, mounts or networks. Containers need real Mesos."
    return None


def _script_of(command: CommandInfo) -> str:
    words = list(command.arguments)
    # Looks inside each `sh -c SCRIPT NAME WORDS...`: at its words if it has any, else its script.
    while words[1:2] == ["-c"]:
        words = words[4:] or words[2:3]
    return command.value if command.shell else " ".join(words)
