"""Drives the stand-in's model of Mesos on the virtual clock, and starts what it asks for."""

import math
import random
import signal
from collections.abc import Callable
from functools import partial
from typing import Protocol, cast

from chaos.history import History, HostListed
from chaos.recorder import Recorder
from chaos.sim.cluster.executor import SimulatedExecutor
from chaos.sim.cluster.kernel import Kernel
from chaos.sim.cluster.task_groups import TaskGroups
from chaos.sim.cluster.tasks import Ending, RunningTask, Tasks, host_name, rack_of
from hasched.local.mesos import model
from hasched.local.mesos.model.master.master import Master
from hasched.proto.scheduler_pb2 import Event

AGENT_CPUS = 4
AGENT_RESOURCES = f"cpus:{AGENT_CPUS};mem:4096;disk:4096;ports:[31000-31009,31020-31059]"
FETCH_STARTS_S = (0.005, 0.05, 0.5)


class Subscriber(Protocol):
    def deliver(self, event: Event) -> None: ...

    def ended(self) -> None: ...


class SimulatedMesos:
    def __init__(
        self,
        kernel: Kernel,
        history: History,
        recorder: Recorder,
        *,
        seed: int,
        agents: int,
        timings: model.Timings,
        attributes: str,
    ) -> None:
        resources = model.Resources.parse(AGENT_RESOURCES)
        specs = [
            model.AgentSpec(
                resources, host_name(index), attributes=f"{attributes}rack:{rack_of(index)}"
            )
            for index in range(agents)
        ]
        for index in range(agents):
            history.add(HostListed(kernel.now, host_name(index), rack_of(index), AGENT_CPUS))
        self.timings = timings
        self.history = history
        self.subscribers: dict[str, Subscriber] = {}
        self.calls_delayed_until = 0.0  # a delayed call holds up those behind it
        self.rivals: dict[str, Subscriber] = {}  # the streams of other frameworks
        self.tasks = Tasks(kernel, history)
        self.running = self.tasks.running
        self.groups = TaskGroups(kernel, history)
        self.executors: dict[int, SimulatedExecutor] = {}
        self.message_loss = 0.0  # the chance that one to or from an executor is lost, or repeated
        self.download: Callable[[str], str | None] = lambda url: None
        self._commands: dict[int, RunningTask] = {}
        self._rng = random.Random(seed)
        self._datacenter = model.Datacenter(
            specs, seed=seed, master_ports=(1, 2, 3), timings=timings, containers=True
        )
        self._kernel = kernel
        self._recorder = recorder
        self._wake_at = math.inf
        self._flush_planned = False
        self._plan_flush()

    @property
    def datacenter(self) -> model.Datacenter:
        """The model, advanced to the present. A change to it takes effect in this instant."""
        self._datacenter.advance(self._kernel.now)
        self._plan_flush()
        return self._datacenter

    @property
    def master(self) -> Master | None:
        """The leading master, if it is running."""
        host = self.datacenter.leader
        return host.master if host and host.state is model.ProcessState.RUNNING else None

    def live_tasks(self, job: str | None = None) -> list[str]:
        return [t.started.task_id for t in self.running.values() if job in (None, t.started.job)]

    def host_of(self, task_id: str) -> model.Host:
        return self.datacenter.hosts[self.running[task_id].host]

    def power_off(self, host: int, *, lose_tasks: bool = False, lose_id: bool = False) -> None:
        self._flush()
        for executor in [each for each in self.executors.values() if each.host == host]:
            executor.die(None)
        for task in [task for task in self.running.values() if task.host == host]:
            self.tasks.end(task, "destroyed")
        for nested in [each for each in self.groups.nested.values() if each.order.host == host]:
            self.groups.end(nested, "destroyed")
        self.datacenter.hosts[host].power_off(lose_tasks=lose_tasks, lose_id=lose_id)

    def _plan_flush(self) -> None:
        if not self._flush_planned:
            self._flush_planned = True
            self._kernel.after(0, self._flush)

    def _wake(self) -> None:
        if self._kernel.now >= self._wake_at:
            self._wake_at = math.inf
            self._flush()

    def _flush(self) -> None:
        self._datacenter.advance(self._kernel.now)
        while outputs := self._datacenter.drain():
            for output in outputs:
                self._carry_out(output)
        self._flush_planned = False
        if (deadline := self._datacenter.next_deadline()) is not None and deadline < self._wake_at:
            self._wake_at = deadline
            self._kernel.at(deadline, self._wake)

    def _carry_out(self, output: model.Output) -> None:
        match output:
            case model.Answered(request, answer):
                cast(Callable[[model.Answer | None], None], request)(answer)
            case model.StreamEvent(stream_id, event) if stream_id in self.rivals:
                self.rivals[stream_id].deliver(event)
            case model.StreamEnded(stream_id) if stream_id in self.rivals:
                self.rivals[stream_id].ended()
            case model.StreamEvent(stream_id, event):
                self._recorder.event(self._kernel.now, event)
                self.subscribers[stream_id].deliver(event)
            case model.StreamEnded(stream_id):
                self.subscribers[stream_id].ended()
            case model.StartProcess(process) if output.parent:
                exited = partial(self._process_exited, process)
                self.groups.start(output, exited, partial(self._start_command, output))
            case model.StartProcess():
                self._start_command(output)
            case model.SignalProcess(process, number) if process in self.groups.nested:
                self.groups.signal(self.groups.nested[process], at_once=number == signal.SIGKILL)
            case model.Probe(probe, process) if process in self.groups.nested:
                self.datacenter.probe_finished(
                    probe, self.groups.probe(self.groups.nested[process])
                )
            case model.Fetch():
                self._kernel.after(self._rng.choice(FETCH_STARTS_S), self._fetch, output)
            case model.StartExecutor(process):
                self.executors[process] = SimulatedExecutor(self, self._kernel, self._rng, output)
            case model.ExecutorEvent(process, _, event) if process in self.executors:
                self.executors[process].receive(event)
            case model.ExecutorStreamEnded(process, stream_id) if process in self.executors:
                self.executors[process].stream_ended(stream_id)
            case model.SignalProcess(process, number) if process in self._commands:
                self.tasks.signal(self._commands[process], at_once=number == signal.SIGKILL)
            case model.SignalProcess(process) if process in self.executors:
                self.executors[process].die(-signal.SIGKILL)
            case model.Probe(probe, process) if process in self._commands:
                self.datacenter.probe_finished(probe, self.tasks.probe(self._commands[process]))
            case model.ResourcesCheckpointed(host):
                held = self._datacenter.hosts[host].reservations()
                self.tasks.keep_volumes(host, [a.volume_id for a in held if a.volume_id])

    def _fetch(self, order: model.Fetch) -> None:
        files = {uri.output_file: self.download(uri.value) for uri in order.uris}
        if found := {path: content for path, content in files.items() if content is not None}:
            self.tasks.fetched[order.executor_id] = found
        self.datacenter.fetched(order.process, None if found == files else "Failed to fetch a URI")

    def _start_command(self, order: model.StartProcess) -> None:
        exited = partial(self._process_exited, order.process)
        self._commands[order.process] = self.tasks.start(order.task, order.host, exited)

    def _process_exited(self, process: int, how: Ending) -> None:
        self._commands.pop(process, None)
        if how != "destroyed":
            status = {"succeeded": 0, "failed": 1, "signalled": -signal.SIGTERM}[how]
            self.datacenter.process_exited(process, status)
