"""Drives the stand-in's model of Mesos on the virtual clock, and plays the part of the tasks."""

import math
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, cast

from chaos.history import History, TaskEnded, TaskStarted
from chaos.sim.kernel import Kernel
from chaos.witness import Witness
from hasched.local.mesos import model
from hasched.proto.scheduler_pb2 import Event

AGENT_RESOURCES = "cpus:4;mem:4096;ports:[31000-31009,31020-31059]"

Ending = Literal["succeeded", "failed", "signalled", "destroyed"]


class Subscriber(Protocol):
    def deliver(self, event: Event) -> None: ...

    def ended(self) -> None: ...


@dataclass
class RunningTask:
    started: TaskStarted
    host: int
    stop_s: float
    signalled: bool = False


class SimulatedMesos:
    def __init__(
        self,
        kernel: Kernel,
        history: History,
        witness: Witness,
        *,
        seed: int,
        agents: int,
        timings: model.Timings,
    ) -> None:
        specs = [
            model.AgentSpec(model.Resources.parse(AGENT_RESOURCES), hostname=f"agent-{index}")
            for index in range(agents)
        ]
        self.timings = timings
        self.subscribers: dict[str, Subscriber] = {}
        self.running: dict[int, RunningTask] = {}
        self._datacenter = model.Datacenter(
            specs, seed=seed, master_ports=(1, 2, 3), timings=timings
        )
        self._kernel = kernel
        self._history = history
        self._witness = witness
        self._wake_at = math.inf
        self._flush_planned = False
        self._plan_flush()

    @property
    def datacenter(self) -> model.Datacenter:
        """Brought up to the present. Whatever is done to it takes effect in this same instant."""
        self._datacenter.advance(self._kernel.now)
        self._plan_flush()
        return self._datacenter

    def live_tasks(self, job: str | None = None) -> list[str]:
        return [t.started.task_id for t in self.running.values() if job in (None, t.started.job)]

    def power_off(self, host: int, *, lose_tasks: bool = False, lose_id: bool = False) -> None:
        self._flush()
        for process in [process for process, task in self.running.items() if task.host == host]:
            self._record_end(process, "destroyed")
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
            case model.StreamEvent(stream_id, event):
                self._witness.event(self._kernel.now, event)
                self.subscribers[stream_id].deliver(event)
            case model.StreamEnded(stream_id):
                self.subscribers[stream_id].ended()
            case model.StartProcess():
                self._start(output)
            case model.SignalProcess(process, number) if process in self.running:
                task = self.running[process]
                task.signalled = True
                delay_s = 0 if number == signal.SIGKILL else task.stop_s
                self._kernel.after(delay_s, self._exit, process, "signalled", -number)

    def _start(self, order: model.StartProcess) -> None:
        env = {v.name: v.value for v in order.task.command.environment.variables}
        rank = int(env["HASCHED_RANK"])
        started = TaskStarted(
            self._kernel.now,
            env["HASCHED_TASK_ID"],
            env["HASCHED_JOB"],
            int(env["HASCHED_RUN"]),
            rank,
            int(env["CHAOS_REVISION"]),
        )
        self._history.add(started)
        process = order.process
        self.running[process] = RunningTask(started, order.host, float(env["CHAOS_STOP_SECONDS"]))
        seconds = float(env.get("CHAOS_SECONDS", math.inf))
        if rank % 2 == 0 and int(env["HASCHED_ATTEMPT"]) <= int(env["CHAOS_FAILURES"]):
            self._kernel.after(min(seconds, 0.2), self._exit, process, "failed", 1)
        elif seconds < math.inf:
            self._kernel.after(seconds, self._exit, process, "succeeded", 0)

    def _exit(self, process: int, how: Ending, status: int) -> None:
        task = self.running.get(process)
        if task and (how == "signalled" or not task.signalled):
            self._record_end(process, how)
            self.datacenter.process_exited(process, status)

    def _record_end(self, process: int, how: Ending) -> None:
        self._history.add(
            TaskEnded(self._kernel.now, self.running.pop(process).started.task_id, how)
        )
