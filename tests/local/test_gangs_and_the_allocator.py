"""The core against the stand-in's allocator, on a virtual clock: a gang collects its room."""

import pytest

from hasched.local.mesos import model
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos import incoming, outgoing
from tests.local import calls
from tests.scheduler.driver import Cluster, batch
from tests.scheduler.mesos.launches import translate

FRAMEWORK = outgoing.Framework("nobody")
TICK_S = 0.1


class Site:
    def __init__(self, agents, seed, *, quota=None):
        """Without a quota, it has a rival that declines every offer with no filter."""
        self.core, self._streams = Cluster(compare_each_step=False), {}
        resources = model.Resources.parse("cpus:4;mem:4096;ports:[1-99]")
        specs = [model.AgentSpec(resources, f"host-{number}") for number in range(agents)]
        self.mesos = model.Datacenter(specs, now=self.core.now - 5, seed=seed, pretend=True)
        self.mesos.advance(self.core.now)
        if quota:
            self.mesos.leader.master.allocator.set_quota("hasched", {"cpus": quota * 1000})
        else:
            self.mesos.submit(0, calls.subscribe("rival", roles=["rival"]), request="rival")
        self.mesos.submit(0, outgoing.subscribe_call(FRAMEWORK, "framework-1"), request="hasched")
        self.run(3)

    def run(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            for output in self.mesos.drain():
                self._deliver(output)
            for call in translate(self.core.calls, FRAMEWORK, "framework-1", {}):
                self.mesos.submit(0, call, self._streams["hasched"])
            self.core.calls.clear()
            self.core.wait(TICK_S)
            self.mesos.advance(self.core.now)

    def _deliver(self, output):
        match output:
            case model.Answered(request, answer) if request:
                self._streams[request] = answer.stream_id
            case model.StreamEvent(stream, event) if stream == self._streams.get("hasched"):
                self.core.feed(*incoming.translate(event))
            case model.StreamEvent(stream, event) if event.type == Event.OFFERS:
                ids = [{"value": offer.id.value} for offer in event.offers.offers]
                decline = calls.call(
                    "DECLINE", "rival", offer_ids=ids, filters={"refuse_seconds": 0}
                )
                self.mesos.submit(0, decline, stream)


def gang(size, *rules):
    keys = {"resources": {"cpus": 1}, "ports": ["mpi"], "constraints": list(rules)}
    return batch(command="sleep 500", instances=size, gang=True, **keys)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("agents", "quota"), [(3, 6), (8, 6), (3, None)])
def test_a_gang_starts_under_a_quota_or_beside_a_rival(agents, quota, seed):
    site = Site(agents, seed, quota=quota)
    site.core.apply(gang(3, "hostname unique"))
    site.run(15)
    assert (site.core.job("work").counts.running, site.mesos.reservations()) == (3, [])


def test_a_gang_gets_its_turn_while_small_tasks_use_up_the_quota():
    site = Site(3, 0, quota=6)
    site.core.apply(batch("small", command="sleep 2", instances=900, resources={"cpus": 1}))
    site.run(3)
    site.core.apply(gang(3, "hostname unique"))
    site.run(30)
    assert site.core.job("work").counts.running == 3


def test_a_gang_that_exceeds_the_quota_gives_its_room_back_and_says_why():
    site = Site(3, 0, quota=6)
    site.core.apply(gang(8))
    site.run(40)
    assert (site.core.launched, site.mesos.reservations()) == ([], [])
    assert "quota" in site.core.waits("work")["gang"].next_step
