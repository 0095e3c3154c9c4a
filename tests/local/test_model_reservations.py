"""Reservations, volumes and the feedback on operations, while things fail."""

import pytest

from hasched.local.mesos import model
from tests.local import calls
from tests.local.calls import operation, reserved, volume
from tests.local.scenario import Scenario

DISK = reserved("disk", 16, rank="0")
VOLUME = volume(DISK)
WITH_VOLUME = [calls.scalar("cpus", 1), VOLUME]
PROVISION = (operation("RESERVE", DISK, name="r"), operation("CREATE", VOLUME, name="c"))
UNRESERVED = "cpus:4;mem:4096;disk:100"


def subscribed(**options):
    s = Scenario(resources=UNRESERVED)
    s.subscribe(**options)
    return s


def with_volume():
    s = subscribed()
    s.accept(*PROVISION)
    assert s.seen() == ["r FINISHED uuid", "c FINISHED uuid"]
    return s


def on_offer(s):
    return set(str(model.Resources.from_proto(s.whole_offer().resources)).split(";"))


def disk_on_offer(s):
    return {entry for entry in on_offer(s) if entry.startswith("disk")}


def reconcile(s, *asked):
    s.seen()
    listed = [
        {"operation_id": {"value": name}, "agent_id": {"value": s.agent_id}} for name in asked
    ]
    s.send(calls.call("RECONCILE_OPERATIONS", operations=listed))
    return s.seen()


def test_a_volume_from_one_accept_to_its_release():
    s = subscribed()
    offer = s.whole_offer()
    launch = calls.launching(offer, "t", "sleep 5", resources=WITH_VOLUME)
    s.send(calls.accept(offer, *PROVISION, launch))
    assert "RUNNING executor" in s.seen()
    expected = model.ReservedAmount(s.agent_id, "test", {"rank": "0"}, "disk", 16, "v")
    assert s.mesos.reservations() == [expected]
    assert disk_on_offer(s) == {"disk:84"}
    s.subscribe()
    s.accept(operation("DESTROY", VOLUME, name="d"))
    assert s.statuses[-1].message == "Persistent volumes in use"
    s.wait(6)
    s.accept(operation("DESTROY", VOLUME), operation("UNRESERVE", DISK))
    assert s.mesos.reservations() == []
    assert on_offer(s) == set(UNRESERVED.split(";"))


def test_reservations_merge_only_if_their_labels_are_equal():
    s = subscribed()
    s.accept(*(operation("RESERVE", reserved("disk", 10, rank=rank)) for rank in "001"))
    assert disk_on_offer(s) == {"disk:70", "disk(test, rank=0):20", "disk(test, rank=1):10"}


def test_a_reservation_is_offered_only_to_its_role_and_those_below():
    s = with_volume()
    for role, count in (("other", 1), ("testing", 1), ("test/sub", 2)):
        s.subscribe(roles=[role])
        assert len(disk_on_offer(s)) == count


def test_what_was_converted_comes_back_despite_a_filter():
    s = subscribed()
    s.send(calls.accept(s.whole_offer(), *PROVISION, refuse_seconds=1000))
    s.wait(1.5)
    assert s.offers


@pytest.mark.parametrize(
    ("kind", "resources", "complaint"),
    [
        ("RESERVE", [reserved("disk", 85)], "does not contain"),
        ("RESERVE", [reserved("disk", 1, "other")], "offer's role"),
        ("RESERVE", [calls.scalar("disk", 1)], "not dynamically reserved"),
        ("CREATE", [volume(calls.scalar("disk", 1), "w")], "must be reserved"),
        ("CREATE", [volume(DISK, "..")], "persistence ID"),
        ("CREATE", [VOLUME], "not unique"),
        ("CREATE", [DISK], "Not a persistent volume"),
        ("DESTROY", [volume(reserved("disk", 8, rank="0"))], "not found"),
        ("UNRESERVE", [VOLUME], "must be destroyed"),
        ("UNRESERVE", [DISK], "does not contain"),
    ],
)
def test_an_invalid_operation_fails_alone(kind, resources, complaint):
    s = with_volume()
    s.accept(operation(kind, *resources, name="x"), operation("DESTROY", VOLUME, name="d"))
    assert s.seen() == ["x ERROR", "d FINISHED uuid"]
    assert complaint in s.statuses[-2].message


def test_a_framework_with_a_principal_must_name_it():
    s = subscribed(principal="ops")
    s.accept(*PROVISION)
    assert s.seen() == ["r ERROR", "c ERROR"]
    assert "principal" in s.statuses[0].message


def test_feedback_is_repeated_until_acknowledged_even_through_a_new_master():
    s = subscribed()
    s.acknowledges = False
    s.accept(PROVISION[0])
    s.wait(11)
    assert s.seen() == ["r FINISHED uuid"] * 2
    s.fail_master()
    assert reconcile(s) == reconcile(s, "r") == ["r FINISHED"]
    s.acknowledges = True
    s.wait(1000)
    assert s.seen() == ["r FINISHED uuid"]
    assert reconcile(s, "r") == ["r UNKNOWN"]


def test_an_operation_can_be_lost_with_its_master():
    s = subscribed()
    s.host.partition()
    s.accept(*PROVISION)
    assert reconcile(s, "r") == ["r PENDING"]
    s.fail_master()
    assert reconcile(s, "r") == ["r RECOVERING"]
    s.host.heal()
    assert reconcile(s, "r") == ["r UNKNOWN"]
    assert disk_on_offer(s) == {"disk:100"}


def test_an_operation_lost_on_its_way_is_dropped_with_the_task_that_needs_it():
    s = subscribed()
    s.host.delay(1)
    s.accept(*PROVISION)
    s.launch(resources=WITH_VOLUME)
    s.host.reset_connection()
    s.wait(10)
    assert {"r DROPPED", "c DROPPED", "DROPPED agent RECONCILIATION"} <= set(s.seen())
    assert on_offer(s) == set(UNRESERVED.split(";"))


def test_an_operation_outlasts_its_agent_being_unreachable():
    s = subscribed()
    s.host.freeze()
    s.accept(*PROVISION)
    s.wait(5)
    assert "c UNREACHABLE" in s.seen()
    assert reconcile(s, "c") == ["c UNREACHABLE"]
    s.host.thaw()
    assert "c FINISHED uuid" in s.seen()
    assert disk_on_offer(s) == {"disk:84", "disk(test, rank=0)[v]:16"}


@pytest.mark.parametrize(("loss", "kept"), [("lose_tasks", 1), ("lose_id", 1), ("lose_disk", 0)])
def test_only_the_loss_of_its_disk_ends_a_volume(loss, kept):
    s = with_volume()
    s.host.power_off(**{loss: True})
    s.host.start()
    s.wait(1)
    assert len(s.mesos.reservations()) == len(disk_on_offer(s)) - 1 == kept


def grow(addition, name="g"):
    growth = {"volume": VOLUME, "addition": addition}
    return {"type": "GROW_VOLUME", "grow_volume": growth, "id": {"value": name}}


def test_a_volume_grows_once_by_space_like_its_own_and_is_not_used_in_the_same_call():
    s, more = with_volume(), reserved("disk", 8, rank="0")
    s.accept(grow(calls.scalar("disk", 8), "unlike"), grow(more, "not-offered"))
    assert [line.split()[:2] for line in s.seen()] == [
        ["unlike", "ERROR"],
        ["not-offered", "ERROR"],
    ]
    offer, larger = s.whole_offer(), volume(reserved("disk", 24, rank="0"))
    launch = calls.launching(offer, "t", "true", resources=[calls.scalar("cpus", 1), larger])
    s.send(calls.accept(offer, operation("RESERVE", more, more), grow(more), launch))
    s.accept(grow(more, "again"))
    outcomes = {" ".join(line.split()[:2]) for line in s.seen()}
    assert outcomes == {"g FINISHED", "ERROR master", "again ERROR"}  # the master refuses the task
    assert [each.amount for each in s.mesos.reservations() if each.volume_id] == [24]
