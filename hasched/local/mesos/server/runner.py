"""Tasks as real processes, each in a sandbox and a session of its own."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress

import psutil

from hasched.local.mesos.model import Datacenter, Probe, StartProcess
from hasched.local.mesos.server import probes
from hasched.local.mesos.server.agent_disk import AgentDisk
from hasched.local.mesos.server.sandbox import Sandbox, variables_of
from hasched.local.processes import Lifeline, descendants, kill_trees, signal_group

# In Mesos, the child that fails to run a command aborts.
_COULD_NOT_START = -signal.SIGABRT


class Runner:
    def __init__(self, model: Callable[[], Datacenter]) -> None:
        self._model = model
        self._sandboxes: dict[int, Sandbox] = {}
        # By process: the probe that is under way.
        self._errands: dict[int, asyncio.Task[None]] = {}
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        # For tasks that were signalled: their processes outside the task's own group.
        self._strays: dict[int, list[psutil.Process]] = {}
        self._lifeline = Lifeline()
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, order: StartProcess, disk: AgentDisk) -> None:
        sandbox = None
        try:
            task_id, command = order.task.task_id.value, order.task.command
            ids = {"MESOS_FRAMEWORK_ID": order.framework_id, "MESOS_EXECUTOR_ID": task_id}
            path = disk.new_sandbox(order.framework_id, task_id)
            sandbox = Sandbox(path, ids | variables_of(command))
            sandbox.link_volumes(order.task.resources, disk)
            child = self._running[order.process] = sandbox.spawn(command)
            self._sandboxes[order.process] = sandbox
        except (OSError, ValueError) as error:
            if sandbox is not None:
                with suppress(OSError):
                    sandbox.complain(f"Cannot start the command: {error}")
            self._loop.call_soon(self._on_exit, order.process, _COULD_NOT_START)
        else:
            self._lifeline.watch(child.pid)

    def probe(self, order: Probe) -> None:
        async def try_once(sandbox: Sandbox) -> None:
            passed = await probes.passes(order.check, sandbox, self._lifeline)
            self._model().probe_finished(order.probe, passed)

        if sandbox := self._sandboxes.get(order.process):
            self._cancel_errand(order.process)
            self._errands[order.process] = asyncio.create_task(try_once(sandbox))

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

    async def close(self) -> None:
        """Kill every task, and report none of it."""
        self._loop.remove_signal_handler(signal.SIGCHLD)
        kill_trees([psutil.Process(child.pid) for child in self._running.values()])
        errands = list(self._errands.values())
        for process in list(self._running):
            self._clean_up(process).wait()
        await asyncio.gather(*errands, return_exceptions=True)
        self._lifeline.close()

    def _cancel_errand(self, process: int) -> None:
        if errand := self._errands.pop(process, None):
            errand.cancel()

    def _on_exit(self, process: int, returncode: int) -> None:
        self._model().process_exited(process, returncode)

    def _reap(self) -> None:
        for process in [key for key, child in self._running.items() if child.poll() is not None]:
            self._on_exit(process, self._clean_up(process).returncode)

    def _clean_up(self, process: int) -> subprocess.Popen[bytes]:
        """What a task has left in the background ends with it."""
        child = self._running.pop(process)
        del self._sandboxes[process]
        self._cancel_errand(process)
        signal_group(child.pid, signal.SIGKILL)
        self._lifeline.forget(child.pid)
        for stray in self._strays.pop(process, ()):
            with suppress(psutil.Error):
                stray.kill()
        return child
