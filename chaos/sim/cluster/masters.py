"""The interface to the Mesos masters, over the simulated network.

A stream keeps the contract of `ha.mesos.interface.Stream`, and is otherwise as unreliable as that
allows: calls arrive after their stream was given up, or are answered 202 and then lost.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf.json_format import MessageToJson, Parse

from chaos.recorder import Recorder
from chaos.sim.cluster.kernel import Process
from chaos.sim.cluster.mesos import SimulatedMesos
from chaos.sim.cluster.network import Network
from hasched.ha.mesos.interface import NoStream, Redirected, Rejected, Stream
from hasched.ha.mesos.messages import AnyCall, E, JsonCall, JsonEvent
from hasched.ha.mesos.pipeline import ANSWER_TIMEOUT_S
from hasched.ha.mesos.stream import MISSED_HEARTBEATS
from hasched.local.mesos.model import Answer, ProcessState
from hasched.local.mesos.server.routes.framework_list import list_frameworks
from hasched.proto import operator_pb2
from hasched.proto.mesos_pb2 import MasterInfo
from hasched.proto.scheduler_pb2 import Call, Event

MESOS = "mesos"
# The real stream waits longer, but gives up within seconds once another master leads.
SUBSCRIBE_TIMEOUT_S = 5.0
ASK_S = 0.005


@dataclass
class Interference:
    """Hooks for faults. `on_call` returns a delay, or None to lose the call."""

    on_call: Callable[[Process, Call], float | None] = lambda process, call: 0.0
    on_event: Callable[["SimulatedStream", Event], None] = lambda stream, event: None


class SimulatedMasters:
    def __init__(
        self,
        mesos: SimulatedMesos,
        network: Network,
        recorder: Recorder,
        interference: Interference,
        process: Process,
        *,
        listed_first: int | None,
    ) -> None:
        """With `listed_first`, that master is always tried first, as the head of a list is."""
        self.mesos = mesos
        self.network = network
        self.recorder = recorder
        self.interference = interference
        self.process = process
        self.listed_first = listed_first

    async def candidates(self) -> list[str]:
        if (first := self.listed_first) is not None:
            return [str((first + step) % 3) for step in range(3)]
        if (leader := self.mesos.datacenter.leader) is None:
            raise NoStream("no master has registered")
        return [str(leader.index)]

    async def subscribe(self, url: str, call: AnyCall, event_type: type[E]) -> Stream[E]:
        stream = SimulatedStream(self, int(url), event_type)
        try:
            await stream.open(_as_protobuf(call))
        except BaseException:
            stream.close("not opened")
            raise
        return stream

    async def leads(self, url: str, master: MasterInfo) -> bool | None:
        await asyncio.sleep(ASK_S)
        leader = self.mesos.datacenter.leader
        if leader is None or not self.network.is_open(self.process.name, MESOS):
            return None
        verdict = leader.master is not None and leader.master.info.id == master.id
        await asyncio.sleep(ASK_S)
        return verdict

    async def unreachable_tasks(self, framework_id: str) -> dict[str, str]:
        await asyncio.sleep(ASK_S)
        leader = self.mesos.datacenter.leader
        if not await self.reachable() or leader is None or leader.master is None:
            raise NoStream("no master answers")
        listed = {
            task.id: agent_id
            for agent_id, tasks in leader.master.cluster.unreachable_tasks.items()
            for task in tasks
            if task.framework.id == framework_id
        }
        self.recorder.listed_as_unreachable(self.process.time(), listed)
        return listed

    async def operator_call(self, call: operator_pb2.Call) -> bytes:
        if call.type != operator_pb2.Call.GET_FRAMEWORKS:
            raise NoStream("the simulated masters list only their frameworks")
        await asyncio.sleep(ASK_S)
        if not await self.reachable() or (master := self.mesos.master) is None:
            raise NoStream("no master answers")
        answer = list_frameworks(master).SerializeToString()
        await asyncio.sleep(ASK_S)
        return answer

    async def reachable(self) -> bool:
        leader = self.mesos.datacenter.leader
        is_open = self.network.is_open(self.process.name, MESOS)
        return is_open and leader is not None and leader.state is ProcessState.RUNNING


class SimulatedStream:
    def __init__(self, masters: SimulatedMasters, master: int, event_type: type) -> None:
        self._speaks_json = event_type is JsonEvent
        self._masters = masters
        self._mesos = masters.mesos
        self._process = masters.process
        self._master = master
        connect = partial(masters.network.connect, self._process, MESOS)
        # Events and calls travel apart, so either can overtake the other.
        self._events = connect(partial(self.close, "the connection broke"))
        self._calls = connect(partial(self.close, "the connection for calls broke"))
        self._stream_id: str | None = None
        self._is_open = False
        self._unread: list[Event] = []
        self._unanswered: deque[float] = deque()
        self._ended: NoStream | None = None
        self._changed = asyncio.Event()

    async def open(self, call: Call) -> None:
        if (delay_s := self._interfere(call)) is not None:
            self._events.request(partial(self._submit, call, None, self._subscribed), delay_s)
        await self._until(lambda: self._is_open, SUBSCRIBE_TIMEOUT_S)

    async def read(self) -> list[Any]:
        silence_s = self._mesos.timings.heartbeat_interval * MISSED_HEARTBEATS
        await self._until(lambda: bool(self._unread), silence_s)
        events, self._unread = self._unread, []
        return list(map(_as_json, events)) if self._speaks_json else events

    def send(self, calls: Sequence[AnyCall]) -> None:
        for call in map(_as_protobuf, calls) if not self._ended else ():
            if (delay_s := self._interfere(call)) is None:
                continue
            if not self._unanswered:
                self._process.call_later(ANSWER_TIMEOUT_S, self._check_answers)
            self._unanswered.append(self._process.time())
            self._calls.request(partial(self._submit, call, self._stream_id, self._answer), delay_s)

    async def drain(self) -> None:
        while self._unanswered and not self._ended:
            await asyncio.sleep(ASK_S)

    def close(self, why: str) -> None:
        self._end(NoStream(why))

    # The master's side.

    def deliver(self, event: Event) -> None:
        self._events.reply(self._receive, event)
        self._masters.interference.on_event(self, event)

    def repeat(self, event: Event) -> None:
        self._events.reply(self._receive, event)

    def ended(self) -> None:
        self._events.hang_up()

    def _submit(
        self, call: Call, stream_id: str | None, answer: Callable[[Answer | None], None]
    ) -> None:
        self._mesos.datacenter.submit(self._master, call, stream_id, request=answer)

    def _answer(self, answer: Answer | None) -> None:
        self._calls.reply(self._answered, answer)

    def _subscribed(self, answer: Answer | None) -> None:
        if answer and answer.stream_id:
            self._stream_id = answer.stream_id
            self._mesos.subscribers[answer.stream_id] = self
            if self._ended:
                self._tell_master()
        self._events.reply(self._opened, answer)

    def _tell_master(self) -> None:
        def hang_up(stream_id: str) -> None:
            self._mesos.datacenter.close_stream(stream_id)

        if self._stream_id and self._masters.network.is_open(self._process.name, MESOS):
            self._masters.network.kernel.after(ASK_S, hang_up, self._stream_id)

    # The replica's side.

    def _interfere(self, call: Call) -> float | None:
        delay_s = self._masters.interference.on_call(self._process, call)
        if delay_s:
            until = self._masters.network.kernel.now + delay_s
            self._mesos.calls_delayed_until = max(until, self._mesos.calls_delayed_until)
        if self._process.alive:
            self._masters.recorder.call(self._process.time(), self._process.name, call)
        return delay_s

    def _opened(self, answer: Answer | None) -> None:
        if answer is None or answer.status >= 500:
            self.close(answer.text if answer else "connection refused")
        elif answer.status == 307:
            self._end(Redirected(str(answer.leader)))
        elif answer.status != 200:
            self._end(Rejected(answer.text))
        else:
            self._is_open = True
            self._changed.set()

    def _receive(self, event: Event) -> None:
        self._unread.append(event)
        self._changed.set()

    def _answered(self, answer: Answer | None) -> None:
        self._unanswered.popleft()
        if answer is None or answer.status != 202:
            self.close(f"a call was answered {answer.status if answer else 'with a reset'}")

    def _check_answers(self) -> None:
        if self._unanswered and not self._ended:
            if self._process.time() >= (overdue_at := self._unanswered[0] + ANSWER_TIMEOUT_S):
                self.close("no answer to a call")
            else:
                self._process.call_at(overdue_at, self._check_answers)

    def _end(self, cause: NoStream) -> None:
        if not self._ended:
            self._ended = cause
            self._events.close()
            self._calls.close()
            self._changed.set()
            self._tell_master()

    async def _until(self, condition: Callable[[], bool], silence_s: float) -> None:
        while not condition():
            if self._ended:
                raise self._ended
            self._changed.clear()
            timer = self._process.call_later(silence_s, self.close, "the master is silent")
            try:
                await self._changed.wait()
            finally:
                timer.cancel()


def _as_protobuf(call: AnyCall) -> Call:
    return (
        Parse(call.data, Call(), ignore_unknown_fields=True) if isinstance(call, JsonCall) else call
    )


def _as_json(event: Event) -> JsonEvent:
    return JsonEvent.FromString(MessageToJson(event, preserving_proto_field_name=True).encode())
