"""Tasks and executors as real processes, each in a sandbox and a session of its own."""

import asyncio
import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace

import psutil

from hasched.local.mesos.model import Datacenter, Fetch, Probe, StartExecutor, StartProcess
from hasched.local.mesos.model.outputs import Parent
from hasched.local.mesos.server.tasks import fetcher, probes
from hasched.local.mesos.server.tasks.agent_disk import AgentDisk
from hasched.local.mesos.server.tasks.sandbox import Sandbox, exceeds_one_argument, variables_of
from hasched.local.mesos.server.tasks.users import find_user
from hasched.local.processes import Lifeline, descendants, kill_trees, signal_group
from hasched.proto.mesos_pb2 import CommandInfo, ExecutorInfo, TaskInfo

# In Mesos, the child that fails to run a command aborts.
_COULD_NOT_START = -signal.SIGABRT
_PRELUDE_TIMEOUT_S = 10


class Runner:
    def __init__(self, model: Callable[[], Datacenter], *, agents_speak_tls: bool) -> None:
        self._for_executors = {"LIBPROCESS_SSL_ENABLED": "1"} if agents_speak_tls else {}
        self._model = model
        self._sandboxes: dict[int, Sandbox] = {}
        # By process: the fetch or probe that is under way.
        self._background: dict[int, asyncio.Task[None]] = {}
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        # For tasks that were signalled: their processes outside the task's own group.
        self._strays: dict[int, list[psutil.Process]] = {}
        self._parents: set[int] = set()  # the default executors that have a sandbox
        self._nested: set[int] = set()  # their tasks
        self._lifeline = Lifeline()
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def fetch(self, order: Fetch, disk: AgentDisk) -> None:
        async def fill() -> None:
            try:
                sandbox = self._sandbox(order, disk, order.framework_id, order.executor_id)
                problem = await self._run_fetcher(order, sandbox)
            except (OSError, ValueError) as error:
                problem = f"Cannot fill the sandbox: {error}"
            if problem:
                self._sandboxes.pop(order.process, None)
            del self._background[order.process]
            self._model().fetched(order.process, problem)

        self._start_background(order.process, fill())

    async def _run_fetcher(self, order: Fetch, sandbox: Sandbox) -> str | None:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", fetcher.__name__, sandbox.path, order.user),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._lifeline.watch(child.pid)
        try:
            said, _ = await child.communicate(CommandInfo(uris=order.uris).SerializeToString())
        finally:
            if child.returncode is None:
                signal_group(child.pid, signal.SIGKILL)
            self._lifeline.forget(child.pid)
        if child.returncode == 0:
            return None
        problem = said.decode(errors="replace").strip() or "The fetcher failed"
        sandbox.log_error(problem)
        return problem

    def start_task(self, order: StartProcess, disk: AgentDisk) -> None:
        task_id = order.task.task_id.value
        environment = {"MESOS_FRAMEWORK_ID": order.framework_id, "MESOS_EXECUTOR_ID": task_id}
        command = order.task.command
        if order.parent:
            self._start_nested(order, order.parent, disk)
        elif exceeds_one_argument(command, environment | variables_of(command)):
            self._cancel_background(order.process)
            self._sandboxes.pop(order.process, None)
            self._loop.call_soon(self._on_exit, order.process, errno.E2BIG)
        else:
            self._start(order, disk, order.task, environment)

    def _start_nested(self, order: StartProcess, parent: Parent, disk: AgentDisk) -> None:
        executor_id, process = parent.executor.executor_id.value, order.process
        try:
            if parent.process not in self._parents:
                self._parents.add(parent.process)
                self._prepare_parent(replace(order, process=parent.process), parent, disk)
            outer = self._sandboxes[parent.process]
            outer.link_volumes(order.task.resources)
            self._sandboxes[process] = outer.nest(order.task.task_id.value)
        except (OSError, ValueError, KeyError, subprocess.SubprocessError):
            self._loop.call_soon(self._on_exit, process, _COULD_NOT_START)
        else:
            self._nested.add(process)
            given = {"MESOS_FRAMEWORK_ID": order.framework_id, "MESOS_EXECUTOR_ID": executor_id}
            self._start(order, disk, order.task, given)

    def _prepare_parent(self, order: StartProcess, parent: Parent, disk: AgentDisk) -> None:
        """Runs what the executor's command does before it starts Mesos's own program."""
        info = parent.executor
        sandbox = self._sandbox(order, disk, order.framework_id, info.executor_id.value)
        sandbox.link_volumes(info.resources)
        if script := info.command.value.rpartition("exec ")[0]:
            command = CommandInfo(value=script, environment=info.command.environment)
            if sandbox.spawn(command).wait(_PRELUDE_TIMEOUT_S):
                del self._sandboxes[parent.process]

    def start_executor(self, order: StartExecutor, disk: AgentDisk) -> None:
        self._start(order, disk, order.executor, order.environment | self._for_executors)

    def _start(
        self,
        order: StartProcess | StartExecutor,
        disk: AgentDisk,
        what: TaskInfo | ExecutorInfo,
        given: dict[str, str],
    ) -> None:
        process = order.process
        try:
            ids = given["MESOS_FRAMEWORK_ID"], given["MESOS_EXECUTOR_ID"]
            sandbox = self._sandbox(order, disk, *ids)
            sandbox.environment = given | variables_of(what.command)
            sandbox.link_volumes(what.resources)
            child = self._running[process] = sandbox.spawn(what.command)
        except (OSError, ValueError) as error:
            with suppress(KeyError, OSError):
                self._sandboxes.pop(process).log_error(f"Cannot start the command: {error}")
            self._loop.call_soon(self._on_exit, process, _COULD_NOT_START)
        else:
            self._lifeline.watch(child.pid)

    def _sandbox(
        self,
        order: Fetch | StartProcess | StartExecutor,
        disk: AgentDisk,
        framework_id: str,
        name: str,
    ) -> Sandbox:
        if order.process not in self._sandboxes:
            sandbox = Sandbox(disk, disk.new_sandbox(framework_id, name), find_user(order.user))
            sandbox.prepare()
            self._sandboxes[order.process] = sandbox
        return self._sandboxes[order.process]

    def link_volumes(self, process: int, task: TaskInfo) -> None:
        """Links a task's volumes into the sandbox of the executor that is about to get it."""
        if sandbox := self._sandboxes.get(process):
            try:
                sandbox.link_volumes(task.resources)
            except (OSError, ValueError) as error:
                with suppress(OSError):
                    sandbox.log_error(f"Cannot link a volume: {error}")
                self.signal(process, signal.SIGKILL)

    def probe(self, order: Probe) -> None:
        async def try_once(sandbox: Sandbox) -> None:
            passed = await probes.passes(order.check, sandbox, self._lifeline)
            self._model().probe_finished(order.probe, passed)

        if sandbox := self._sandboxes.get(order.process):
            self._start_background(order.process, try_once(sandbox))

    def signal(self, process: int, number: int) -> None:
        child = self._running.get(process)
        if child is None:
            self._cancel_background(process)
            self._sandboxes.pop(process, None)
            self._parents.discard(process)
            return
        if process in self._nested and number != signal.SIGKILL:
            child.send_signal(number)  # in a task group, Mesos signals no other process
            return
        members = {*descendants(child.pid), *_in_session(child.pid)}
        signal_group(child.pid, number)
        for member in members:
            with suppress(psutil.Error, OSError):
                if os.getpgid(member.pid) != child.pid:
                    self._strays.setdefault(process, []).append(member)
                    member.send_signal(number)

    async def close(self) -> None:
        """Kills every task, without telling the model."""
        self._loop.remove_signal_handler(signal.SIGCHLD)
        kill_trees([psutil.Process(child.pid) for child in self._running.values()])
        cancelled = list(self._background.values())
        for work in cancelled:
            work.cancel()
        for process in list(self._running):
            self._clean_up(process).wait()
        await asyncio.gather(*cancelled, return_exceptions=True)
        self._lifeline.close()

    def _start_background(self, process: int, work: Coroutine[None, None, None]) -> None:
        self._cancel_background(process)
        self._background[process] = asyncio.create_task(work)

    def _cancel_background(self, process: int) -> None:
        if work := self._background.pop(process, None):
            work.cancel()

    def _on_exit(self, process: int, returncode: int) -> None:
        self._model().process_exited(process, returncode)

    def _reap(self) -> None:
        for process in [key for key, child in self._running.items() if child.poll() is not None]:
            self._on_exit(process, self._clean_up(process).returncode)

    def _clean_up(self, process: int) -> subprocess.Popen[bytes]:
        """Forgets an ended task, and kills what it left running in the background."""
        child = self._running.pop(process)
        del self._sandboxes[process]
        self._nested.discard(process)
        self._cancel_background(process)
        signal_group(child.pid, signal.SIGKILL)
        self._lifeline.forget(child.pid)
        for stray in self._strays.pop(process, ()):
            with suppress(psutil.Error):
                stray.kill()
        return child


def _in_session(leader: int) -> list[psutil.Process]:
    """The other processes in a task's session. Mesos signals them even if their parent is gone."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != leader and os.getsid(pid) == leader:
                found.append(psutil.Process(pid))
    return found
