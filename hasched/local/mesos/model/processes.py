"""What runs on the hosts now. Either the driver runs it, or it is only pretended."""

import re
from collections.abc import Callable
from signal import Signals

from hasched.local.mesos.model.messages import Launch
from hasched.local.mesos.model.outputs import Probe, SignalProcess, StartProcess
from hasched.local.mesos.model.validation import MAX_SECONDS
from hasched.local.mesos.model.world import World
from hasched.proto.mesos_pb2 import CommandInfo, HealthCheck

_SLEEP = re.compile(r"\s*sleep\s+(\d+(?:\.\d*)?|infinity)\s*")


class Processes:
    def __init__(self, world: World, *, pretend: bool) -> None:
        self._world = world
        self._pretend = pretend
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._on_probed: dict[int, Callable[[bool], None]] = {}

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

    def probe(self, process: int, check: HealthCheck, on_result: Callable[[bool], None]) -> None:
        if self._pretend:
            on_result(True)
            return
        probe = self._world.serial()
        self._on_probed[probe] = on_result
        self._world.outputs.append(Probe(probe, process, check))
        if check.timeout_seconds:
            self._world.at(self._world.now + check.timeout_seconds, self.probed, probe, False)

    def probed(self, probe: int, passed: bool) -> None:
        if on_result := self._on_probed.pop(probe, None):
            on_result(passed)


def _pretended_seconds(command: CommandInfo) -> float:
    match = _SLEEP.fullmatch(command.value if command.shell else " ".join(command.arguments))
    return min(float(match[1]), MAX_SECONDS) if match else 0
