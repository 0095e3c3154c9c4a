"""A Marathon under a supervisor: while it runs, it subscribes again whenever it is evicted."""

from collections.abc import Sequence
from functools import partial

from chaos.judge.migration import MarathonSubscribed
from chaos.sim.cluster.infrastructure import Infrastructure
from chaos.sim.migration.leftovers import Instance, accept_call, acknowledge_call, subscribe_call
from hasched.local.mesos.model import Answer
from hasched.proto.scheduler_pb2 import Call, Event

RESTART_EVERY_S = 1.0


class Marathon:
    def __init__(
        self, world: Infrastructure, framework_id: str, to_launch: Sequence[Instance] = ()
    ) -> None:
        """With nothing to launch, it is one that has come back, and only holds the framework."""
        self._world = world
        self._framework_id = framework_id
        self.waiting = list(to_launch)
        self._is_back = not to_launch
        self._stream: tuple[int, str] | None = None  # the master, and the stream's ID
        self._has_stopped = False
        self._supervise()

    def stop(self) -> None:
        self._has_stopped = True
        self._hang_up()

    def deliver(self, event: Event) -> None:
        if self._is_back:
            return
        for offer in event.offers.offers:
            share = len(self.waiting) // 2 + 1
            chosen, self.waiting = self.waiting[:share], self.waiting[share:]
            (call := accept_call(offer, chosen)).accept.filters.refuse_seconds = 0.5
            self._send(call)
        if (status := event.update.status).uuid:
            self._send(acknowledge_call(self._framework_id, status))

    def ended(self) -> None:
        self._stream = None

    def _send(self, call: Call) -> None:
        if self._stream:
            master, stream_id = self._stream
            self._world.mesos.datacenter.submit(master, call, stream_id, request=lambda _: None)

    def _supervise(self) -> None:
        if self._has_stopped:
            return
        mesos = self._world.mesos
        if mesos.master and (leader := mesos.datacenter.leader):
            if self._stream and self._stream[0] != leader.index:
                self._hang_up()
            if not self._stream:
                call, answer = subscribe_call(self._framework_id), partial(self._take, leader.index)
                mesos.datacenter.submit(leader.index, call, request=answer)
        self._world.kernel.after(RESTART_EVERY_S, self._supervise)

    def _take(self, master: int, answer: Answer | None) -> None:
        if answer and answer.stream_id:
            self._stream = master, answer.stream_id
            self._world.mesos.rivals[answer.stream_id] = self
            if self._is_back:
                self._world.history.add(MarathonSubscribed(self._world.kernel.now))

    def _hang_up(self) -> None:
        if self._stream:
            self._world.mesos.datacenter.close_stream(self._stream[1])
            self._stream = None
