"""A custom executor's process. The library's own `TaskReporter` keeps its side of the protocol."""

import math
import random
from functools import partial
from typing import Protocol

from chaos.history import History, TaskRead, TaskWrote
from chaos.sim.cluster.kernel import Kernel
from chaos.sim.cluster.tasks import Ending, RunningTask, Tasks
from hasched.envelope import unwrap
from hasched.executor.reporter import TaskReporter
from hasched.local.mesos.model import Answer, Datacenter, StartExecutor
from hasched.proto.executor_pb2 import Call, Event
from hasched.proto.mesos_pb2 import TaskInfo, TaskStatus

RECONNECT_S = 0.4


class Agents(Protocol):
    """What an executor needs of the simulated Mesos."""

    history: History
    tasks: Tasks
    executors: dict[int, "SimulatedExecutor"]
    message_loss: float

    @property
    def datacenter(self) -> Datacenter: ...


class SimulatedExecutor:
    """Each of its tasks greets the scheduler twice, and answers every message."""

    def __init__(
        self, mesos: Agents, kernel: Kernel, rng: random.Random, order: StartExecutor
    ) -> None:
        self.id = order.executor.executor_id.value
        self.host = order.host
        self._mesos = mesos
        self._kernel = kernel
        self._rng = rng
        self._order = order
        self._reporters: dict[str, TaskReporter] = {}
        self._tasks: dict[str, RunningTask] = {}
        self._stream_id: str | None = None
        self._alive = True
        self._shutting_down = False
        self._wake_at = math.inf
        self._subscribe()

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    @property
    def has_messages(self) -> bool:
        return any(self._reporters[task_id].channel.unacknowledged for task_id in self._tasks)

    def die(self, status: int | None) -> None:
        """Ends the executor and its tasks. With no status, its host has gone down too."""
        if self._alive:
            self._alive = False
            del self._mesos.executors[self._order.process]
            for task in list(self._tasks.values()):
                self._mesos.tasks.end(task, "signalled" if self._shutting_down else "destroyed")
            if status is not None:
                self._mesos.datacenter.process_exited(self._order.process, status)

    def stream_ended(self, stream_id: str) -> None:
        if stream_id == self._stream_id:
            self._stream_id = None
            self._kernel.after(RECONNECT_S, self._subscribe)

    def receive(self, event: Event) -> None:
        match event.type:
            case Event.LAUNCH:
                self._launch(event.launch.task)
            case Event.KILL if reporter := self._reporters.get(event.kill.task_id.value):
                reporter.kill(math.inf, announce=True)
                if task := self._tasks.get(event.kill.task_id.value):
                    self._mesos.tasks.signal(task)
            case Event.ACKNOWLEDGED:
                if reporter := self._reporters.get(event.acknowledged.task_id.value):
                    reporter.acknowledged(event.acknowledged.uuid)
            case Event.MESSAGE:
                for _ in range(self._copies()):
                    self._read(event.message.data)
            case Event.SHUTDOWN:
                self._shutting_down = True
                self.die(0)
        self._send_due()

    def _subscribe(self) -> None:
        if self._alive:
            call = Call(type=Call.SUBSCRIBE, subscribe=Call.Subscribe())
            for reporter in self._reporters.values():
                if not reporter.known_to_agent:
                    call.subscribe.unacknowledged_tasks.append(reporter.info)
                if reporter.unacknowledged:
                    call.subscribe.unacknowledged_updates.add(status=reporter.unacknowledged)
            self._submit(call)

    def _launch(self, info: TaskInfo) -> None:
        task_id = info.task_id.value
        self._reporters[task_id] = TaskReporter(info, self._stamp)
        self._tasks[task_id] = self._mesos.tasks.start(
            info, self.host, partial(self._ended, task_id)
        )
        self._write(task_id, "hello")
        self._write(task_id, "ready")

    def _ended(self, task_id: str, how: Ending) -> None:
        del self._tasks[task_id]
        self._reporters[task_id].end("it failed" if how == "failed" else None)
        self._send_due()

    def _read(self, data: bytes) -> None:
        if (envelope := unwrap(data)) and (reporter := self._reporters.get(envelope.task_id)):
            reporter.channel.arrive(envelope)
            while (text := reporter.channel.take()) is not None:
                self._mesos.history.add(TaskRead(self._kernel.now, envelope.task_id, text.decode()))
                self._write(envelope.task_id, f"re {text.decode()}")

    def _write(self, task_id: str, text: str) -> None:
        self._mesos.history.add(TaskWrote(self._kernel.now, task_id, text))
        self._reporters[task_id].channel.send(text.encode())

    def _send_due(self) -> None:
        if not self._alive or not self._stream_id:
            return
        self._reporters = {key: each for key, each in self._reporters.items() if not each.settled}
        for reporter in self._reporters.values():
            for call in reporter.due(self._kernel.now):
                for _ in range(self._copies() if call.type == Call.MESSAGE else 1):
                    self._submit(call)
            if reporter.next_due < self._wake_at:
                self._wake_at = reporter.next_due
                self._kernel.at(self._wake_at, self._wake)

    def _wake(self) -> None:
        if self._kernel.now >= self._wake_at:
            self._wake_at = math.inf
            self._send_due()

    def _submit(self, call: Call) -> None:
        call.executor_id.value = self.id
        call.framework_id.value = self._order.environment["MESOS_FRAMEWORK_ID"]
        answered = partial(self._answered, call)
        self._mesos.datacenter.submit_executor_call(self.host, call, request=answered)

    def _answered(self, call: Call, answer: Answer | None) -> None:
        if call.type == Call.SUBSCRIBE and answer and answer.stream_id:
            self._stream_id = answer.stream_id
            for reporter in self._reporters.values():
                reporter.resubscribed()
        elif call.type == Call.SUBSCRIBE:
            self._kernel.after(RECONNECT_S, self._subscribe)
        elif answer and answer.status == 202:
            status = call.update.status
            if sender := self._reporters.get(status.task_id.value):
                sender.accepted(status.uuid)

    def _copies(self) -> int:
        if self._rng.random() < self._mesos.message_loss:
            return self._rng.choice([0, 0, 2])
        return 1

    def _stamp(self, status: TaskStatus) -> None:
        status.uuid, status.timestamp = self._rng.randbytes(16), self._kernel.now
