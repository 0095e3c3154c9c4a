import asyncio

import pytest

from chaos.sim.migration import leftovers
from hasched.ha.mesos.interface import NoStream
from hasched.proto import operator_pb2 as operator
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from hasched.server.rivals import MAX_EVICTIONS, Rivals

EVICTION = Event(type=Event.ERROR, error={"message": "Framework failed over"})
MARATHON = leftovers.subscribe_call("ours")
REPLICA = subscribe_call(Framework("someone", name="marathon", is_migrated=True), "ours")


class Master:
    def __init__(self, subscriber, connected):
        self.subscriber, self.connected = subscriber, connected

    async def operator_call(self, call):
        if self.subscriber is None:
            raise NoStream("403")
        info, answer = self.subscriber.subscribe.framework_info, operator.Response()
        answer.get_frameworks.frameworks.add(
            framework_info=info, active=self.connected, connected=self.connected
        )
        return answer.SerializeToString()


@pytest.mark.parametrize(
    ("subscriber", "connected", "found"),
    [
        (MARATHON, True, ["'marathon'"] * MAX_EVICTIONS),
        (MARATHON, False, [None] * MAX_EVICTIONS),
        (REPLICA, True, [None] * MAX_EVICTIONS),
        (None, True, [None, None, "a scheduler that the master does not name"]),
        (
            leftovers.subscribe_call("other"),
            True,
            [None, None, "a scheduler that the master does not name"],
        ),
    ],
)
def test_who_is_found_after_each_eviction(subscriber, connected, found):
    async def evict_repeatedly():
        rivals, answers = Rivals(Master(subscriber, connected)), []
        for _ in range(MAX_EVICTIONS):
            rivals.observe([EVICTION])
            answers.append(await rivals.find("ours"))
        return answers

    assert asyncio.run(evict_repeatedly()) == found
