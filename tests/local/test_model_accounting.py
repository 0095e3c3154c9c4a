"""Whatever befalls volumes and executors, master and agent end up with the same books."""

import random
from dataclasses import replace

import pytest

from hasched.local.mesos import model
from hasched.proto.executor_pb2 import Call
from tests.local import calls
from tests.local.calls import operation
from tests.local.scenario import TIMINGS, Scenario

TOTAL = model.Resources.parse("cpus:4;mem:4096;disk:100")


def subscribe_executors(s):
    for name in "ef":
        call = Call(type=Call.SUBSCRIBE, subscribe={}, executor_id={"value": name})
        call.framework_id.value = calls.FRAMEWORK
        s.mesos.submit_executor_call(0, call, request=call)


def use_an_offer(s, chance, step):
    if not s.offers:
        return
    offer = s.offers.popitem()[1]
    name = chance.choice("ab")
    disk = calls.reserved("disk", 40, owner=name)
    volume, executor = calls.volume(disk, name, name), chance.choice("ef")
    resources = [calls.scalar("cpus", 0.5), *chance.choice([[], [volume]])]
    info = {
        "executor_id": {"value": executor},
        "command": {"value": "sleep 20"},
        "resources": [calls.scalar("mem", 64)],
    }
    choices = [
        operation("RESERVE", disk, name=f"r{step}"),
        operation("CREATE", volume),
        calls.launching(offer, f"t{step}", "sleep 3", resources=resources),
        calls.launching(offer, f"u{step}", "", resources=resources, executor=info),
        operation("DESTROY", volume, name=f"d{step}"),
        operation("UNRESERVE", disk),
    ]
    s.send(calls.accept(offer, *(choice for choice in choices if chance.random() < 0.5)))


def run(seed):
    chance = random.Random(seed)
    s = Scenario(resources=str(TOTAL), seed=seed, timings=replace(TIMINGS, link_latency=0.3))
    s.subscribe()
    host = s.host
    faults = [host.partition, host.freeze, host.stop, host.power_off, host.reset_connection]
    cures = [host.heal, host.thaw, host.start]
    for step in range(60):
        use_an_offer(s, chance, step)
        if chance.random() < 0.3:
            chance.choice([*faults, s.fail_master])()
        for cure in cures:
            if chance.random() < 0.4:
                cure()
        subscribe_executors(s)
        s.wait(chance.choice([0.1, 0.5, 2]))
    for cure in cures:
        cure()
    s.wait(2000)
    s.subscribe()
    return s


@pytest.mark.parametrize("seed", [*range(40), 147, 235, 400, 895])
def test_in_the_end_all_that_the_agent_has_is_on_offer(seed):
    s = run(seed)
    offered = model.Resources.from_proto(s.whole_offer().resources)
    changes = s.orders(model.ResourcesCheckpointed)
    checkpointed = changes[-1].checkpointed if changes else model.CheckpointedResources()
    assert offered == TOTAL.with_reserved(checkpointed.reserved)
    assert checkpointed.unacknowledged == ()


def test_a_seed_replays_exactly():
    first, second = (run(1).orders(model.StreamEvent) for _ in range(2))
    assert first == second != []
