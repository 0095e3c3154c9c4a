"""Jobs that take only what is reserved for their role, or only what is not."""

import pytest

from hasched.ha.tasks.status import Report
from tests.scheduler.driver import batch, service
from tests.scheduler.mesos.launches import launch, tasks_from
from tests.scheduler.mesos.offers import RESERVED, offer, ports, scalar

ONE = {"resources": {"cpus": 1}}


def offer_mixed(cluster, reserved, unreserved):
    """That many cpus of each kind, and the ports 1 to 5 reserved, of 1 to 10."""
    offered, before = cluster.make_offer(cpus=unreserved, ports=[(6, 10)]), len(cluster.launched)
    offered.resources.add_reserved({"cpus": reserved * 1000, "mem": 10**7}, [(1, 5)])
    cluster.feed(offered)
    return cluster.launched[before:]


@pytest.mark.parametrize(
    ("source", "numbers"),
    [("any", [1, 2, 3, 4, 5]), ("reserved", [1, 2]), ("unreserved", [6, 7, 8])],
)
def test_a_job_gets_only_its_kind_of_room_and_ports(cluster, source, numbers):
    cluster.apply(service(instances=9, ports=["http"], resources_from=source, **ONE))
    tasks = offer_mixed(cluster, reserved=2, unreserved=3)
    assert sorted(cluster.task(task).ports["http"] for task in tasks) == numbers


@pytest.mark.parametrize("source", ["reserved", "unreserved"])
def test_a_launch_names_only_its_kind_of_resources(source):
    both = [
        resource
        for kind, port in (({"reservations": RESERVED}, 1), ({}, 2))
        for resource in (
            scalar("cpus", 1, **kind),
            scalar("mem", 999, **kind),
            ports((port, port), **kind),
        )
    ]
    keys = {"command": None, "executor": {"command": "work"}, "resources_from": source}
    [task] = tasks_from(offer(*both), launch(0, {"http": 1 if source == "reserved" else 2}, **keys))

    taken = [*task.resources, *task.executor.resources]
    assert [bool(each.reservations) for each in taken] == [source == "reserved"] * 5


def test_why_says_that_the_room_is_of_the_other_kind(cluster):
    cluster.apply(service(resources_from="reserved", **ONE))
    assert cluster.offer() == []

    wait = cluster.waits("web")["no_room"]
    assert "needs 1 reserved for hasched, best 0" in wait.detail
    assert "`resources_from`" in wait.next_step


@pytest.mark.parametrize("source", ["reserved", "unreserved"])
def test_only_a_task_that_holds_the_right_kind_of_room_is_evicted(cluster, source):
    cluster.apply(batch("spare", instances=2, preemptible=True, **ONE))
    cluster.report(Report.RUNNING, *(tasks := offer_mixed(cluster, reserved=1, unreserved=1)))
    cluster.apply(service(priority=1, resources_from=source, **ONE))
    cluster.wait(5)

    [victim] = set(cluster.kills())
    assert victim == tasks[0 if source == "reserved" else 1]
    cluster.report(Report.KILLED, victim)
    [task] = offer_mixed(cluster, reserved=source == "reserved", unreserved=source != "reserved")
    assert cluster.task(task).job == "web"


@pytest.mark.parametrize(("source", "is_stopped"), [("reserved", True), ("unreserved", False)])
def test_an_update_stops_a_task_only_if_its_room_will_do(cluster, source, is_stopped):
    cluster.apply(service(**ONE))
    cluster.report(Report.RUNNING, *offer_mixed(cluster, reserved=1, unreserved=0))
    cluster.wait(30)
    cluster.apply(service(resources_from=source, **ONE))
    cluster.wait(10)
    assert bool(cluster.kills()) == is_stopped
