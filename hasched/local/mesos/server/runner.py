"""Tasks as real processes, each in a sandbox and a session of its own."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from hasched.local.mesos.model import StartProcess
from hasched.local.mesos.server.agent_disk import AgentDisk
from hasched.local.processes import Lifeline, descendants, kill_trees, signal_group

# In Mesos, the child that fails to run a command aborts.
_COULD_NOT_START = -signal.SIGABRT


class Runner:
    def __init__(self, on_exit: Callable[[int, int], None]) -> None:
        self._on_exit = on_exit
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        # For tasks that were signalled: their processes outside the task's own group.
        self._strays: dict[int, list[psutil.Process]] = {}
        self._lifeline = Lifeline()
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, order: StartProcess, disk: AgentDisk) -> None:
        sandbox = None
        try:
            sandbox = disk.new_sandbox(order.framework_id, order.task.task_id.value)
            child = self._running[order.process] = _spawn(order, sandbox)
        except (OSError, ValueError) as error:
            if sandbox is not None:
                with suppress(OSError):
                    (sandbox / "stderr").write_text(f"Cannot start the command: {error}\n")
            self._loop.call_soon(self._on_exit, order.process, _COULD_NOT_START)
        else:
            self._lifeline.watch(child.pid)

    def signal(self, process: int, number: int) -> None:
        child = self._running.get(process)
        if child is None:
            return
        members = descendants(child.pid)
        signal_group(child.pid, number)
        for member in members:
            with suppress(psutil.Error, OSError):
                if os.getpgid(member.pid) != child.pid:
                    self._strays.setdefault(process, []).append(member)
                    member.send_signal(number)

    def close(self) -> None:
        """Kill every task, and report none of it."""
        self._loop.remove_signal_handler(signal.SIGCHLD)
        kill_trees([psutil.Process(child.pid) for child in self._running.values()])
        for process in list(self._running):
            self._clean_up(process).wait()
        self._lifeline.close()

    def _reap(self) -> None:
        for process in [key for key, child in self._running.items() if child.poll() is not None]:
            self._on_exit(process, self._clean_up(process).returncode)

    def _clean_up(self, process: int) -> subprocess.Popen[bytes]:
        """What a task has left in the background ends with it."""
        child = self._running.pop(process)
        signal_group(child.pid, signal.SIGKILL)
        self._lifeline.forget(child.pid)
        for stray in self._strays.pop(process, ()):
            with suppress(psutil.Error):
                stray.kill()
        return child


def _spawn(order: StartProcess, sandbox: Path) -> subprocess.Popen[bytes]:
    command = order.task.command
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "MESOS_SANDBOX": str(sandbox),
        "MESOS_FRAMEWORK_ID": order.framework_id,
        "MESOS_EXECUTOR_ID": order.task.task_id.value,
        **{variable.name: variable.value for variable in command.environment.variables},
    }
    if not command.HasField("value"):
        raise ValueError("it has no value")
    if command.shell:
        program, argv = "/bin/sh", ["sh", "-c", command.value]
    else:
        program, argv = command.value, list(command.arguments) or [command.value]
    with (sandbox / "stdout").open("ab") as stdout, (sandbox / "stderr").open("ab") as stderr:
        return subprocess.Popen(
            argv,
            executable=program,
            cwd=sandbox,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
