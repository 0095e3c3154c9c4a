"""The command executor: one task's process, from its start to the report of its end.

It is a process of its own in Mesos, so it goes on while its agent is frozen or down.
"""

import re
from collections.abc import Callable
from signal import SIGKILL, SIGTERM, Signals

from hasched.local.mesos.model.messages import Capability, Launch, Reason, State, grace_seconds
from hasched.local.mesos.model.outputs import SignalProcess, StartProcess
from hasched.local.mesos.model.validation import MAX_SECONDS
from hasched.local.mesos.model.world import World
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import CommandInfo, TaskStatus

_SLEEP = re.compile(r"\s*sleep\s+(\d+(?:\.\d*)?|infinity)\s*")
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


class Processes:
    """The commands that run now. Either the driver runs them, or they are only pretended."""

    def __init__(self, world: World, *, pretend: bool) -> None:
        self._world = world
        self._pretend = pretend
        self._on_exit: dict[int, Callable[[int], None]] = {}

    def start(self, host: int, launch: Launch, on_exit: Callable[[int], None]) -> int:
        process = self._world.serial()
        self._on_exit[process] = on_exit
        if self._pretend:
            seconds = _pretended_seconds(launch.task.command)
            self._world.at(self._world.now + seconds, self.exited, process, 0)
        else:
            start = StartProcess(process, host, launch.framework.id, launch.task)
            self._world.outputs.append(start)
        return process

    def signal(self, process: int, signal: Signals) -> None:
        if self._pretend:
            self._world.at(self._world.now, self.exited, process, -signal)
        elif process in self._on_exit:
            self._world.outputs.append(SignalProcess(process, signal))

    def exited(self, process: int, returncode: int) -> None:
        if on_exit := self._on_exit.pop(process, None):
            on_exit(returncode)


def _pretended_seconds(command: CommandInfo) -> float:
    match = _SLEEP.fullmatch(command.value if command.shell else " ".join(command.arguments))
    return min(float(match[1]), MAX_SECONDS) if match else 0


class Executor:
    __slots__ = ("_launch", "_over", "_process", "_processes", "_report", "_verdict", "_world")

    def __init__(
        self,
        world: World,
        processes: Processes,
        launch: Launch,
        report: Callable[[State, Reason | None, str], None],
    ) -> None:
        self._world = world
        self._processes = processes
        self._launch = launch
        self._report = report
        self._process: int | None = None
        self._over = False
        # How the task ends, whatever its exit status, once it has been told to stop.
        self._verdict: tuple[State, Reason | None] | None = None

    @property
    def started(self) -> bool:
        return self._process is not None

    def start(self, host: int) -> None:
        if self._over:
            return
        self._report(mesos.TASK_STARTING, None, "")
        self._process = self._processes.start(host, self._launch, self._exited)
        self._report(mesos.TASK_RUNNING, None, "")
        task = self._launch.task
        if task.HasField("max_completion_time"):
            seconds = task.max_completion_time.nanoseconds / 1e9
            self._world.at(self._world.now + seconds, self._run_out_of_time)

    def kill(self, grace: float | None = None) -> None:
        """A repeated kill can shorten the grace period, but never lengthen it."""
        if self._verdict is None:
            self._verdict = (mesos.TASK_KILLED, None)
            if Capability.TASK_KILLING_STATE in self._launch.framework.can:
                self._report(mesos.TASK_KILLING, None, "")
            self._signal(SIGTERM)
        if grace is None:
            grace = grace_seconds(self._launch.task.kill_policy)
        seconds = self._world.timings.kill_grace if grace is None else grace
        self._world.at(self._world.now + seconds, self._signal, SIGKILL)

    def destroy(self) -> None:
        """End the task at once, and without a word."""
        self._signal(SIGKILL)
        self._over = True

    def _run_out_of_time(self) -> None:
        if self._verdict is None:
            self._verdict = (mesos.TASK_FAILED, TaskStatus.REASON_MAX_COMPLETION_TIME_REACHED)
            self._signal(SIGKILL)

    def _signal(self, signal: Signals) -> None:
        if self._process is not None and not self._over:
            self._processes.signal(self._process, signal)

    def _exited(self, code: int) -> None:
        if self._over:
            return
        self._over = True
        state, reason = self._verdict or (mesos.TASK_FAILED if code else mesos.TASK_FINISHED, None)
        if code < 0:
            message = f"Command terminated with signal {_SIGNAL_TEXTS.get(-code, -code)}"
        else:
            message = f"Command exited with status {code}"
        self._report(state, reason, message)
