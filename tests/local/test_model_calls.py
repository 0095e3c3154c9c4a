"""How the model answers calls while nothing fails."""

from dataclasses import replace
from signal import SIGKILL, SIGTERM

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hasched.errors import InvalidInput
from hasched.local.mesos import assign_attributes, model, parse_agent_resources
from tests.local import calls
from tests.local.scenario import TIMINGS, Scenario, with_running_task


def test_updates_come_one_at_a_time_and_are_repeated_until_acknowledged():
    s = Scenario()
    s.acknowledges = False
    s.subscribe()
    s.launch(line="true")
    s.wait(9)
    assert len(s.statuses) == 1
    s.wait(2)
    s.mesos.close_stream(s.stream)
    s.subscribe()
    assert s.statuses == [s.statuses[0]] * 3
    assert s.reconcile("t") == ["STARTING master RECONCILIATION"]
    s.acknowledges = True
    s.send(calls.acknowledge(s.statuses[0]))
    assert s.seen() == ["RUNNING executor", "FINISHED executor"]
    assert s.reconcile("t", s.agent_id) == ["GONE master RECONCILIATION"]


def test_the_latest_subscriber_wins():
    s = with_running_task()
    old_stream, old_offer = s.stream, s.offers.popitem()[1]
    s.subscribe()
    assert s.seen() == ["Framework failed over"]
    assert model.StreamEnded(old_stream) in s.outputs
    s.send(calls.launch(old_offer, "u", "true"))
    assert s.seen() == ["DROPPED master INVALID_OFFERS"]
    s.mesos.close_stream(old_stream)
    assert s.send(calls.call("REVIVE")).status == 202
    new_stream, s.stream = s.stream, old_stream
    assert s.send(calls.call("REVIVE")).status == 400
    s.mesos.close_stream(new_stream)
    assert s.send(calls.call("REVIVE")).status == 403


def test_launches_are_not_deduplicated():
    s = with_running_task()
    s.launch()
    assert s.seen() == ["ERROR master TASK_INVALID"]
    s.kill()
    s.launch(line="true")
    assert s.seen()[-1] == "FINISHED executor"


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"task_id": ".."}, "is invalid"),
        ({"agent_id": {"value": "other"}}, "names agent other"),
        ({"resources": []}, "no resources"),
        ({"resources": [calls.scalar("cpus", 5)]}, "needs cpus:5"),
        ({"resources": [calls.scalar("cpus", "NaN")]}, "out of range"),
        ({"resources": [calls.scalar("gpus", 0.5)]}, "whole number"),
        ({"resources": [calls.scalar("cpus", 1) | {"revocable": {}}]}, "not offered"),
        ({"command": {"environment": {"variables": [{"name": "A"}]}}}, "has no value"),
    ],
)
def test_an_invalid_task_is_refused(mistake, complaint):
    s = Scenario()
    s.subscribe()
    s.launch(**mistake)
    assert s.seen() == ["ERROR master TASK_INVALID"]
    assert complaint in s.statuses[0].message


def test_gpus_are_offered_only_to_frameworks_that_ask():
    s = Scenario(resources="cpus:1;mem:64;gpus:1")
    s.subscribe()
    s.wait(5)
    assert not s.offers
    s.subscribe(capabilities=(*calls.CAPABILITIES, "GPU_RESOURCES"))
    assert s.offers


def test_offers_carry_attributes_of_each_type():
    s = Scenario(attributes="rack:a; level:01; slots:[1-4]")
    s.subscribe()
    rack, level, slots = s.offers.popitem()[1].attributes
    assert (rack.text.value, level.scalar.value, slots.ranges.range[0].end) == ("a", 1, 4)
    with pytest.raises(InvalidInput, match="'rack' must be like"):
        assign_attributes(["rack:a", "rack"], 1)


def test_roles_are_suppressed_and_revived_one_by_one():
    s = Scenario(agents=2)
    s.subscribe(roles=["a", "b"])

    def roles_on_offer_after(kind, roles):
        s.send(calls.call(kind, roles=roles))
        s.decline_all()
        s.wait(1)
        return sorted(offer.allocation_info.role for offer in s.offers.values())

    assert roles_on_offer_after("SUPPRESS", ["a"]) == ["b", "b"]
    assert roles_on_offer_after("SUPPRESS", []) == []
    assert roles_on_offer_after("REVIVE", ["a", "foreign"]) == []
    assert roles_on_offer_after("REVIVE", ["a"]) == ["a", "a"]


def test_a_filter_lasts_its_time_or_until_more_is_free():
    s = with_running_task()

    def decline():
        offer_ids = [{"value": s.offers.popitem()[0]}]
        s.send(calls.call("DECLINE", offer_ids=offer_ids, filters={"refuse_seconds": 100}))

    decline()
    s.wait(99)
    assert not s.offers
    s.wait(2)
    decline()
    s.kill()
    s.wait(1)
    assert s.offers


def test_a_task_that_ignores_a_kill_is_killed_after_its_grace_period():
    s = Scenario(pretend=False)
    s.subscribe()
    s.launch(kill_policy={"grace_period": {"nanoseconds": 7 * 10**9}})
    [start] = [o for o in s.outputs if isinstance(o, model.StartProcess)]
    s.kill()
    for seconds, signals in ((6, [SIGTERM]), (2, [SIGTERM, SIGKILL])):
        s.wait(seconds)
        s.kill()
        assert [o.signal for o in s.outputs if isinstance(o, model.SignalProcess)] == signals
    s.mesos.process_exited(start.process, -SIGKILL)
    assert s.seen()[2:] == ["KILLING executor", "KILLED executor"]
    assert s.statuses[-1].message == "Command terminated with signal Killed"


def test_a_pretended_task_that_traps_sigterm_uses_all_of_its_grace():
    s = Scenario()
    s.subscribe()
    s.launch(
        line="trap '' TERM; sleep 100", kill_policy={"grace_period": {"nanoseconds": 7 * 10**9}}
    )
    s.wait(1)
    s.kill()
    s.wait(6)
    assert s.seen()[-1] == "KILLING executor"
    assert s.mesos.live_tasks() == ["t"]
    s.wait(2)
    assert s.seen() == ["KILLED executor"]
    assert s.mesos.live_tasks() == []


def test_a_task_killed_before_it_starts_never_starts():
    s = Scenario(timings=replace(TIMINGS, executor_start=1))
    s.subscribe()
    s.launch()
    s.kill()
    s.wait(5)
    assert s.seen() == ["KILLED agent TASK_KILLED_DURING_LAUNCH"]


def test_a_task_killed_while_it_fetches_never_starts():
    s = Scenario(pretend=False)
    s.subscribe()
    s.launch(command={"value": "true", "uris": [{"value": "/big"}]})
    s.kill()
    s.mesos.fetched(s.orders(model.Fetch)[0].process)
    assert s.seen() == ["KILLED agent TASK_KILLED_DURING_LAUNCH"]
    assert not s.orders(model.StartProcess)


def test_a_container_image_fails_the_task_and_says_why():
    s = Scenario()
    s.subscribe()
    s.launch(container={"type": "DOCKER", "docker": {"image": "nginx:1.27"}})
    assert s.seen() == ["FAILED agent EXECUTOR_TERMINATED"]
    assert "cannot run the image 'nginx:1.27'" in s.statuses[0].message


def test_an_idle_cluster_has_nothing_planned():
    assert Scenario(agents=100).mesos.next_deadline() is None


@given(st.sets(st.integers(1, 30), min_size=1), st.sets(st.integers(1, 30), min_size=1))
def test_ranges_behave_as_sets(left, right):
    def ports(numbers):
        spans = ",".join(f"{n}-{n}" for n in numbers)
        return model.Resources.parse(f"ports:[{spans}]" if numbers else "")

    assert ports(left) + ports(right) == ports(left | right)
    assert ports(left) - ports(right) == ports(left - right)
    assert (ports(right) in ports(left)) == (right <= left)


def test_agents_split_their_ports_and_get_what_is_not_given():
    shares = parse_agent_resources("cpus:0.5; mem:0; ports:[1-2,7-9]").share_ports(2)
    assert [str(share) for share in shares] == [
        "cpus:0.5;disk:10240;ports:[1-2]",
        "cpus:0.5;disk:10240;ports:[7-9]",
    ]


@pytest.mark.parametrize(
    "text",
    ["cpus", "cpus:x", "mem:-1", "cpus:nan", "gpus:0.5", "ports:80", "ports:[9-1]", "a:1;a:2"],
)
def test_bad_resources_are_named(text):
    with pytest.raises(InvalidInput, match=text.partition(":")[0]):
        parse_agent_resources(text)
