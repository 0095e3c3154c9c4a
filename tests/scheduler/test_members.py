"""A service's members find each other, keep their ports, update in order, and grow volumes."""

import json

import pytest

from hasched.ha.log.table import edit
from hasched.proto.mesos_pb2 import Offer
from hasched.proto.records_pb2 import Event, Volume
from hasched.scheduler.model import requests
from hasched.views.why.explanation import explain
from tests.scheduler.driver import service
from tests.scheduler.on_mesos import AGENT, ClusterOnMesos

HEALTH = {"tcp": True, "interval": "1s", "grace": "1h", "failures": 1000}
GROW = Offer.Operation.GROW_VOLUME


def db(size=100, revision=1, update=(), **keys):
    usual = {
        "instances": 3,
        "ports": ["client", "peer-link"],
        "constraints": ["hostname unique"],
        "volumes": [{"path": "data", "size": size}],
        "env": {"REVISION": str(revision)},
        "update": {"min_ready": "1s", **dict(update)},
        "stop_delay": 0,
    }
    return service("db", **usual | keys)


def running(spec, *agents):
    cluster = ClusterOnMesos(*agents or [AGENT] * 3)
    cluster.apply(spec)
    cluster.settle("db")
    return cluster


def addresses(cluster, port="PORT_CLIENT"):
    return ",".join(f"{env['HASCHED_HOST']}:{env[port]}" for env in cluster.members("db").values())


def told(cluster, variable="HASCHED_PEERS"):
    return {env[variable] for env in cluster.members("db").values()}


def ranks_started(cluster, since):
    return [int(env["HASCHED_RANK"]) for env in cluster.started[since:]]


def volume_of(cluster, rank):
    return cluster.state.volumes[cluster.state.index.volumes.of_rank("db", rank)]


def held(cluster, name):
    """What the agents' own records say is reserved."""
    return [each for found in cluster.reserved.values() for each in found if each.name == name]


def disks(cluster):
    return sorted((bool(r.disk.persistence.id), r.scalar.value) for r in held(cluster, "disk"))


def reserved_ports(cluster):
    spans = (span for resource in held(cluster, "ports") for span in resource.ranges.range)
    return sorted(port for span in spans for port in range(span.begin, span.end + 1))


def events(cluster):
    return [event for row in cluster.state.milestones.values() for event in row.events]


def assert_purge_leaves_nothing(cluster):
    cluster.do(requests.Delete("db", purge=True))
    cluster.run_until(lambda: not cluster.state.volumes)
    assert not cluster.mesos.reservations()


def as_the_release_stored_it(cluster):
    """Release 0.1 recorded no ports, and reserved none."""
    for volume in map(edit, list(cluster.state.volumes.values())):
        for field in ("ports", "membership"):
            volume.ClearField(field)
        for disk in volume.disks:
            disk.ClearField("root")
        cluster.state.volumes.put(volume.id, volume)
    cluster.step()
    cluster.fail_over()


def without_reserved_ports(call):
    for operation in call.accept.operations:
        for resource in [each for each in operation.reserve.resources if each.name == "ports"]:
            operation.reserve.resources.remove(resource)
    return call


# Peers


def test_every_first_task_is_told_every_address_in_rank_order():
    cluster = running(db())
    assert len(cluster.started) == 3
    assert told(cluster) == told(cluster, "HASCHED_PEERS_CLIENT") == {addresses(cluster)}
    assert told(cluster, "HASCHED_PEERS_PEER_LINK") == {addresses(cluster, "PORT_PEER_LINK")}
    assert told(cluster, "HASCHED_HOSTS") == {
        ",".join(volume_of(cluster, r).host for r in range(3))
    }
    assert_purge_leaves_nothing(cluster)


def test_no_member_starts_until_all_have_room_and_why_gives_the_way_out():
    cluster = ClusterOnMesos(AGENT, AGENT)
    cluster.apply(db())
    cluster.run_for(40)
    assert not cluster.started
    assert "volumes for rank 2" in cluster.waits("db")["peers"].detail
    cluster.do(requests.Scale("db", 2))
    cluster.settle("db")
    assert told(cluster) == {addresses(cluster)}


def test_a_scale_up_with_no_room_holds_up_neither_a_restart_nor_an_update():
    cluster = running(db(), *[AGENT] * 4)
    before = addresses(cluster)
    cluster.apply(db(revision=2, instances=5))
    cluster.run_until(
        lambda: told(cluster, "REVISION") == {"2"} and len(cluster.members("db")) == 3
    )
    assert told(cluster) == {before}
    assert ranks_started(cluster, 3) == [0, 1, 2]


def test_a_rank_that_moves_knows_the_others_and_why_says_who_does_not_know_it():
    cluster = running(db(), *[AGENT] * 4)
    old = volume_of(cluster, 1)
    cluster.do(requests.Stop("db", rank=1))
    cluster.do(requests.SetDrained(old.host, True))
    cluster.run_for(1)
    cluster.do(requests.PurgeVolume(old.id))
    cluster.do(requests.KillTask(cluster.members("db")[0]["HASCHED_TASK_ID"]))
    cluster.run_until(lambda: len(cluster.started) == 4)
    assert cluster.members("db")[0]["HASCHED_PEERS"].split(",")[1] == ""
    cluster.do(requests.Start("db", rank=1))
    cluster.settle("db")
    assert cluster.members("db")[1]["HASCHED_PEERS"] == addresses(cluster)
    assert "since ranks 0, 2 got" in str(explain(cluster.view, cluster.state.jobs["db"]).notes)
    cluster.do(requests.Restart("db"))
    cluster.settle("db")
    assert told(cluster) == {addresses(cluster)}
    assert not explain(cluster.view, cluster.state.jobs["db"]).notes


# Ports


@pytest.mark.parametrize("ports", ["ports", "ports(hasched)"])
def test_no_other_task_gets_the_ports_of_a_member_that_is_down(ports):
    cluster = running(db(instances=1), AGENT.replace("ports", ports))
    before = addresses(cluster)
    assert reserved_ports(cluster) == ([31000, 31001] if ports == "ports" else [])
    cluster.do(requests.Stop("db"))
    cluster.run_for(1)
    cluster.apply(service("web", ports=["http"], instances=20))
    cluster.run_for(3)
    assert len(cluster.members("web")) == 18
    cluster.do(requests.Start("db"))
    cluster.settle("db")
    assert addresses(cluster) == before


def test_a_new_port_is_known_to_the_first_member_that_has_it_and_an_old_one_is_released():
    cluster = running(db())
    before = addresses(cluster)
    cluster.apply(db(ports={"client": "any", "admin": 31010, "metrics": "any", "jmx": "any"}))
    cluster.settle("db")
    assert told(cluster) == {before}
    for name in ("ADMIN", "METRICS", "JMX"):
        assert told(cluster, f"HASCHED_PEERS_{name}") == {addresses(cluster, f"PORT_{name}")}
    cluster.apply(db(ports=["client"]))
    cluster.settle("db")
    assert (addresses(cluster), reserved_ports(cluster)) == (before, [31000] * 3)
    assert_purge_leaves_nothing(cluster)


def test_no_member_is_stopped_for_a_port_that_one_of_them_cannot_have():
    cluster = running(db(), AGENT, AGENT, AGENT.replace("31019", "31005"))
    cluster.apply(db(ports={"client": "any", "admin": 31010}))
    cluster.run_for(5)
    assert (len(cluster.started), len(cluster.members("db"))) == (3, 3)
    assert "a port for admin on c" in cluster.waits("db")["peers"].detail


# Updates


def test_an_update_goes_in_rank_order_whichever_task_is_oldest():
    cluster = running(db())
    for rank in (1, 0):
        cluster.do(requests.KillTask(cluster.members("db")[rank]["HASCHED_TASK_ID"]))
        cluster.run_for(5)
    cluster.apply(db(revision=2))
    cluster.settle("db")
    assert ranks_started(cluster, 5) == [0, 1, 2]


def test_members_that_are_unready_during_an_election_are_not_stopped():
    cluster = running(db(health=HEALTH))
    cluster.apply(db(health=HEALTH, revision=2))
    cluster.is_healthy = lambda env: False
    cluster.run_for(5)
    cluster.fail_over()
    cluster.run_for(5)
    assert (cluster.job("db").counts.ready, ranks_started(cluster, 3)) == (0, [0])
    cluster.is_healthy = lambda env: True
    cluster.settle("db")
    assert ranks_started(cluster, 3) == [0, 1, 2]


def test_a_quorum_that_only_the_new_version_can_form_is_formed():
    cluster = running(db(health=HEALTH))
    cluster.is_healthy = lambda _: (
        sum(e["REVISION"] == "2" for e in cluster.members("db").values()) > 1
    )
    cluster.run_for(2)
    cluster.apply(db(health=HEALTH, revision=2))
    cluster.settle("db")
    assert told(cluster, "REVISION") == {"2"}


# One member


def test_a_stopped_rank_holds_an_update_back_through_a_failover_and_is_never_overdue():
    limits = {"deadline": "5s", "rollback": True}
    cluster = running(db(update=limits))
    before = addresses(cluster)
    status, answer = cluster.send(requests.Stop("db", rank=1), by="ops")
    assert (status, answer["stopped_ranks"], cluster.state.format) == (200, [1], 2)
    assert "rank 1 is stopped" in str(cluster.plan(db(revision=2, update=limits)).notes)
    cluster.apply(db(revision=2, update=limits))
    cluster.fail_over()
    cluster.run_for(40)
    counts = cluster.job("db").counts
    assert (list(cluster.members("db")), len(cluster.started)) == ([0, 2], 3)
    assert (counts.stopped, counts.waiting, cluster.job("db").version) == (1, 0, 2)
    assert "the update waits" in cluster.waits("db")["stopped_rank"].detail
    assert [(e.rank, e.by) for e in events(cluster) if e.kind == Event.JOB_RANK_STOPPED] == [
        (1, "ops")
    ]
    cluster.do(requests.Start("db", rank=1))
    cluster.settle("db")
    assert (ranks_started(cluster, 3), addresses(cluster)) == ([1, 0, 2], before)


def test_an_update_that_can_spare_a_stopped_rank_completes_without_it():
    cluster = running(db())
    cluster.do(requests.Stop("db", rank=0))
    cluster.apply(db(revision=2, update={"max_unavailable": 2}))
    cluster.settle("db")
    assert ranks_started(cluster, 3) == [1, 2]
    cluster.do(requests.Start("db"))
    cluster.run_until(lambda: len(cluster.members("db")) == 3)


def test_an_update_in_the_same_step_does_not_count_on_the_stopped_rank():
    cluster = running(db())
    commands = requests.Stop("db", rank=2), requests.Apply("db", db(revision=2))
    cluster.feed(*(requests.Request(each, str(n)) for n, each in enumerate(commands)))
    cluster.run_for(5)
    assert (list(cluster.members("db")), len(cluster.started)) == ([0, 1], 3)


def test_a_second_ready_rank_is_stopped_only_by_force():
    cluster = running(db())
    cluster.do(requests.Stop("db", rank=2))
    assert cluster.send(requests.Stop("db", rank=0))[0] == 409
    assert cluster.send(requests.Stop("db", rank=3))[0] == 404
    assert cluster.do(requests.Stop("db", rank=0, force=True))["stopped_ranks"] == [0, 2]
    assert cluster.do(requests.Scale("db", 2))["stopped_ranks"] == [0]


# Growth


def on_disk(kind, role=None):
    disk = {"name": "disk", "type": "SCALAR", "scalar": {"value": 500}}
    disk["disk"] = {"source": {"type": kind, kind.lower(): {"root": "/mnt/1"}}} if kind else None
    disk["reservations"] = [{"type": "STATIC", "role": role}] if role else []
    others = [{"name": n, "type": "SCALAR", "scalar": {"value": 512}} for n in ("cpus", "mem")]
    return json.dumps([disk, *others])


def alone(size, **keys):
    return db(size, instances=1, ports=[], **keys)


@pytest.mark.parametrize("role", [None, "hasched"])
@pytest.mark.parametrize("kind", [None, "PATH"])
def test_a_volume_grows_where_it_is(kind, role):
    cluster = running(alone(100), on_disk(kind, role))
    [before] = held(cluster, "disk")
    assert "volumes of rank 0 grow" in str(cluster.plan(alone(300)).notes)
    cluster.apply(alone(300))
    cluster.settle("db")
    before.scalar.value = 300
    assert held(cluster, "disk") == [before]
    assert cluster.state.index.totals.of("default").used["disk"] == 300_000
    assert [event.kind for event in events(cluster)].count(Event.VOLUME_GROWN) == 1
    status, answer = cluster.send(requests.Apply("db", alone(200)))
    assert (status, "cannot shrink to 200" in str(answer)) == (409, True)
    assert_purge_leaves_nothing(cluster)


def test_a_volume_grows_within_its_mount_disk_and_no_further():
    cluster = running(alone(100), on_disk("MOUNT"))
    cluster.apply(alone(500))
    cluster.settle("db")
    assert (volume_of(cluster, 0).disks[0].size, disks(cluster)) == (500, [(True, 500)])
    status, answer = cluster.send(requests.Apply("db", alone(501)))
    assert (status, "whole MOUNT disk of 500 MiB" in str(answer)) == (409, True)


@pytest.mark.parametrize("fault", ["failover", "lost call"])
def test_a_growth_takes_effect_once(fault):
    cluster, calls = running(alone(100), AGENT), []

    def tamper(call):
        if any(operation.type == GROW for operation in call.accept.operations):
            calls.append(call)
            if len(calls) == 1 and fault == "failover":
                cluster.mesos.submit(0, call, cluster._stream_id, request="call")
                cluster.fail_over()
            return call if len(calls) > 1 else None
        return call

    cluster.tamper = tamper
    cluster.apply(alone(300))
    cluster.settle("db")
    assert (disks(cluster), len(calls)) == ([(True, 300)], 1 if fault == "failover" else 2)


def test_a_refused_growth_is_told_reserves_its_space_once_and_can_be_rolled_back():
    def refuse(call):
        for operation in call.accept.operations:
            if operation.type == GROW:
                operation.grow_volume.addition.scalar.value = 0
        return call

    cluster = running(alone(100), AGENT)
    cluster.tamper = refuse
    cluster.apply(alone(300))
    cluster.run_for(10)
    assert "could not grow its volumes: The size" in cluster.waits("db")["volume"].detail
    assert disks(cluster) == [(False, 200), (True, 100)]
    cluster.do(requests.RollBack("db"))
    cluster.settle("db")
    assert_purge_leaves_nothing(cluster)


@pytest.mark.parametrize("lacking", ["disk", "quota"])
def test_an_update_stops_at_the_first_member_that_cannot_grow_and_can_be_taken_back(lacking):
    cluster = running(db())
    if lacking == "quota":
        cluster.define("default", limit={"disk": 1000})
    else:
        filler = {
            "resources": {"disk": 800},
            "constraints": [f"hostname = {volume_of(cluster, 1).host}"],
        }
        cluster.apply(service("filler", **filler))
        cluster.run_for(1)
    cluster.apply(db(600))
    cluster.run_for(10)
    assert (len(cluster.members("db")), disks(cluster)) == (
        3,
        [(True, 100), (True, 100), (True, 600)],
    )
    assert "disk" in cluster.waits("db")["no_room" if lacking == "disk" else "quota"].detail
    cluster.apply(db(100))
    cluster.settle("db")


# What the release stored


def test_tasks_of_the_release_run_on_and_their_ports_are_kept_from_then_on():
    cluster = ClusterOnMesos(*[AGENT] * 3)
    cluster.tamper = without_reserved_ports
    cluster.apply(db())
    cluster.settle("db")
    before, cluster.tamper = addresses(cluster), lambda call: call
    as_the_release_stored_it(cluster)
    cluster.run_for(5)
    assert (len(cluster.started), reserved_ports(cluster)) == (3, [])
    cluster.apply(db(200))
    cluster.settle("db")
    assert told(cluster) == {before} == {addresses(cluster)}
    assert reserved_ports(cluster) == [31000] * 3 + [31001] * 3
    assert_purge_leaves_nothing(cluster)


def test_ranks_of_a_released_service_still_start_as_room_comes():
    cluster = running(db(instances=1), AGENT, AGENT)
    as_the_release_stored_it(cluster)
    cluster.do(requests.Scale("db", 3))
    cluster.run_until(lambda: len(cluster.members("db")) == 2)
    assert volume_of(cluster, 1).membership == Volume.JOINED
