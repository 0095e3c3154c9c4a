"""Another framework, which takes room as soon as Mesos offers it.

It keeps the offers and launches nothing. To the other frameworks, that is the same as a task.
"""

from functools import partial

from chaos.sim.cluster.infrastructure import Infrastructure
from hasched.local.mesos.model import Answer
from hasched.proto.mesos_pb2 import Filters
from hasched.proto.scheduler_pb2 import Call, Event

SUBSCRIBE_EVERY_S = 1.0


class Rival:
    def __init__(self, world: Infrastructure, offers: int) -> None:
        """It keeps that many offers with cpus, and then asks for no more."""
        self._world = world
        self._appetite = offers
        self._stream: tuple[int, str] | None = None  # the master, and the stream's ID
        self._framework_id = ""
        self._has_left = False
        self._subscribe()

    def leave(self) -> None:
        """It has no failover timeout, so Mesos removes it at once."""
        self._has_left = True
        self._hang_up()

    def deliver(self, event: Event) -> None:
        if event.type == Event.SUBSCRIBED:
            self._framework_id = event.subscribed.framework_id.value
        for offer in event.offers.offers:
            if self._appetite and any(resource.name == "cpus" for resource in offer.resources):
                self._appetite -= 1
                self._world.note("rival", "rival takes room", {"host": offer.hostname})
            else:
                decline = Call.Decline(offer_ids=[offer.id], filters=Filters(refuse_seconds=3600))
                self._send(Call(type=Call.DECLINE, decline=decline))
        if event.offers.offers and not self._appetite:
            self._send(Call(type=Call.SUPPRESS))

    def ended(self) -> None:
        self._stream = None

    def _send(self, call: Call) -> None:
        if self._stream:
            master, stream_id = self._stream
            call.framework_id.value = self._framework_id
            self._world.mesos.datacenter.submit(master, call, stream_id, request=_ignore)

    def _subscribe(self) -> None:
        if self._has_left:
            return
        mesos = self._world.mesos
        if mesos.master and (leader := mesos.datacenter.leader):
            if self._stream and self._stream[0] != leader.index:
                self._hang_up()
            if not self._stream and self._appetite:
                call = Call(type=Call.SUBSCRIBE)
                call.subscribe.framework_info.user = call.subscribe.framework_info.name = "rival"
                answer = partial(self._subscribed, leader.index)
                mesos.datacenter.submit(leader.index, call, request=answer)
        self._world.kernel.after(SUBSCRIBE_EVERY_S, self._subscribe)

    def _subscribed(self, master: int, answer: Answer | None) -> None:
        if answer and answer.stream_id:
            self._hang_up()
            self._stream = master, answer.stream_id
            self._world.mesos.rivals[answer.stream_id] = self
            if self._has_left:
                self._hang_up()

    def _hang_up(self) -> None:
        if self._stream:
            self._world.mesos.datacenter.close_stream(self._stream[1])
            self._stream = None


def _ignore(_: Answer | None) -> None:
    pass
