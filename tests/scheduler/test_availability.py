"""No rollout, rollback, scale or drain leaves a service with fewer ready tasks than it must."""

import pytest

from hasched import views
from hasched.api.access.rights import ADMIN
from hasched.ha.tasks.status import Report
from hasched.proto import records_pb2 as records
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.site import Site
from tests.scheduler.test_why import text_of, why

UNIQUE = {"constraints": ["hostname unique"]}


@pytest.fixture
def cluster():
    return Cluster(compare_each_step=False)


@pytest.fixture
def site(cluster):
    yield Site(cluster, a=4, b=4, c=4)
    cluster.compare_replicas()


def web(command="v1", instances=3, cpus=1, **keys):
    return service(command=command, instances=instances, resources={"cpus": cpus}, **keys)


def deploy(site, spec):
    site.cluster.apply(spec)
    site.play(3)


def commands(site):
    return [site.command(task) for task in site.tasks()]


def drain(cluster, host, **options):
    cluster.do(requests.SetDrained(f"{host}.test", True, **options))


@pytest.mark.parametrize("uptime", [0, 6])
@pytest.mark.parametrize("delay", [0, 1, 8, 30])
@pytest.mark.parametrize("through_apply", [False, True])
def test_scaling_down_a_broken_rollout_keeps_working_tasks(site, uptime, delay, through_apply):
    cluster, keys = site.cluster, {"update": {"max_unavailable": 2}}
    deploy(site, web(instances=6, **keys))
    cluster.apply(web(f"crash {uptime}", 6, **keys))
    site.play(delay)
    if through_apply:
        cluster.apply(web(f"crash {uptime}", 2, **keys))
    else:
        cluster.do(requests.Scale("web", 2))
    cluster.fail_over()
    assert site.play(60) == 2
    assert "surplus task" in text_of(why(cluster, "web"))
    cluster.apply(web("v3", 2))
    assert site.play(30) >= 1
    assert commands(site) == ["v3", "v3"]


@pytest.mark.parametrize("instances", [1, 2])
def test_a_broken_version_does_not_take_the_tasks_that_a_scale_down_leaves(site, instances):
    cluster, keys = site.cluster, {"update": {"max_unavailable": 2}}
    deploy(site, web(instances=6, **keys))
    cluster.report(Report.FAILED, *cluster.running("web")[4:])
    cluster.apply(web("crash 0", 6, **keys))
    site.play(5)
    cluster.do(requests.Scale("web", instances))
    assert site.play(60) == instances


def test_a_scale_down_stops_broken_surplus_tasks_first(site):
    cluster = site.cluster
    deploy(site, web(instances=4))
    first, _, third, last = site.tasks()
    cluster.report(Report.UNREACHABLE, first.id)
    cluster.report(Report.RUNNING, third.id, healthy=False)
    cluster.do(requests.Scale("web", 2))
    assert set(cluster.kills()) == {third.id}
    cluster.report(Report.RUNNING, first.id, from_master=True)
    assert set(cluster.kills()) == {last.id}


def test_a_scale_down_keeps_the_stable_one_of_two_young_surplus_tasks(site):
    cluster, update = site.cluster, {"max_unavailable": 2, "min_ready": "20s"}
    deploy(site, web(update=update))
    deploy(site, web("v2", update=update))
    assert commands(site) == ["v2", "v2", "v1"]
    cluster.do(requests.Scale("web", 1))
    site.play(2)
    assert commands(site) == ["v2", "v1"]


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_first_version_that_crashes_is_not_the_one_to_go_back_to(site, is_restarted):
    cluster, update = site.cluster, {"canary": 1, "min_ready": "20s"}
    deploy(site, web(update=update))
    cluster.report(Report.FAILED, site.tasks()[2].id)
    if is_restarted:
        cluster.do(requests.Restart("web"))
    cluster.apply(web("v2", update=update))
    assert cluster.state.jobs["web"].rollout.stable_version == 0
    site.play(90)
    assert commands(site) == ["v2"] * 3


def test_why_advises_promote_when_the_ranks_behind_a_canary_keep_failing(site):
    cluster, update = site.cluster, {"canary": 1}
    deploy(site, web(update=update))
    site.play(700)
    cluster.report(Report.FAILED, site.tasks()[2].id)
    cluster.apply(web("v2", update=update))
    assert "hasched promote" not in text_of(why(cluster, "web"))
    site.play(2)
    cluster.report(Report.FAILED, site.tasks()[2].id)
    assert "hasched promote" in text_of(why(cluster, "web"))
    cluster.do(requests.Promote("web"))
    site.play(60)
    assert commands(site) == ["v2"] * 3


def test_a_surplus_task_gives_its_room_to_a_lower_rank(site):
    cluster = site.cluster
    deploy(site, web(instances=4, **UNIQUE))
    cluster.report(Report.FAILED, site.tasks()[0].id)
    site.play(3)
    assert [task.rank for task in site.tasks()] == [1, 2, 3]
    cluster.do(requests.Scale("web", 3))
    assert site.play(30) == 2
    assert [task.rank for task in site.tasks()] == [0, 1, 2]


@pytest.mark.parametrize("update", [{}, {"max_surge": 1}, {"max_unavailable": 0}], ids=str)
def test_a_drained_task_stays_until_it_has_somewhere_to_go(site, update):
    cluster = site.cluster
    deploy(site, web(instances=1, constraints=["rack in a,d"], update=update))
    drain(cluster, "a")
    assert site.play(30) == 1
    cluster.fail_over()
    assert site.play(30) == 1
    assert (
        "rack in a,d" in views.drain_status(cluster.view, "a.test", ADMIN.may_read).blocked["web"]
    )
    site.cpus["d"] = 4
    site.play(15)
    assert [task.host for task in site.tasks()] == ["d.test"]


def test_a_task_that_is_not_ready_yet_is_not_drained_into_nothing(site):
    cluster = site.cluster
    deploy(site, web(instances=1, constraints=["rack = a"], health={"command": "well"}))
    drain(cluster, "a")
    site.play(30)
    assert site.ever_stopped == []


def test_a_forced_drain_stops_services_at_once_and_leaves_batch_tasks(site):
    cluster = site.cluster
    deploy(site, web(constraints=["rack = a"]))
    deploy(site, batch(constraints=["rack = a"]))
    tasks = cluster.running("web")
    drain(cluster, "a")
    site.play(5)
    assert "drain --force a.test" in cluster.waits("web")["no_room"].next_step
    drain(cluster, "a", force=True)
    assert sorted(cluster.kills()) == tasks


def test_room_on_a_host_that_is_then_drained_is_no_room(cluster):
    [task] = cluster.start(web(instances=1), "a")
    drain(cluster, "a")
    cluster.step(cluster.make_offer("b"))
    drain(cluster, "b")
    assert cluster.task(task).state == "running"


def test_two_services_do_not_both_leave_for_the_room_of_one(cluster):
    site = Site(cluster, a=2)
    deploy(site, web(instances=1))
    deploy(site, web(instances=1, name="api"))
    site.cpus["b"] = 1
    drain(cluster, "a")
    for _ in range(3):  # while the first is slow to stop
        cluster.offer("b", cpus=1)
    site.play(60)
    assert sorted(t.host for job in ("web", "api") for t in site.tasks(job)) == ["a.test", "b.test"]


def test_the_room_that_was_found_for_a_task_is_kept_from_other_jobs(cluster):
    site = Site(cluster, a=1)
    deploy(site, web(instances=1))
    drain(cluster, "a")
    cluster.offer("b", cpus=1)
    cluster.apply(batch(resources={"cpus": 1}, priority=5))
    assert cluster.offer("b", cpus=1) == []
    site.cpus["b"] = 1
    site.play(3)
    assert [task.host for task in site.tasks()] == ["b.test"]


@pytest.mark.parametrize("change", [{"cpus": 400}, {"constraints": ["rack = nowhere"]}], ids=str)
def test_a_version_that_fits_nowhere_stops_no_task(site, change):
    deploy(site, web(instances=1))
    site.cluster.apply(web(instances=1, **change))
    assert site.play(30) == 1
    assert "somewhere to go" in site.cluster.waits("web")["no_room"].detail


def test_a_task_grows_into_the_room_beside_it(cluster):
    site = Site(cluster, a=4)
    deploy(site, web(instances=1, cpus=3))
    cluster.apply(web("v2", instances=1, cpus=4))
    site.play(5)
    assert commands(site) == ["v2"]


@pytest.mark.parametrize("update", [None, {"max_surge": 1}, {"rollback": True}], ids=str)
def test_a_version_that_crashes_after_six_seconds_stops_at_its_first_rank(site, update):
    deploy(site, web(update=update))
    site.cluster.apply(web("crash 6", update=update))
    assert site.play(120) >= 2
    assert site.cluster.job("web").rollout.stable_version == 1


def test_min_ready_counts_from_the_first_passed_check(site):
    cluster, keys = site.cluster, {"health": {"command": "well"}}
    deploy(site, web(**keys))
    cluster.report(Report.RUNNING, *cluster.running("web"), healthy=True)
    cluster.apply(web("v2", **keys))
    site.play(20)
    cluster.report(Report.RUNNING, site.tasks()[0].id, healthy=True)
    site.play(9)
    assert commands(site) == ["v2", "v1", "v1"]
    site.play(3)
    assert commands(site) == ["v2", "v2", "v1"]


def test_a_version_that_crashes_later_gets_no_further_once_it_has(site):
    deploy(site, web(instances=8))
    site.cluster.apply(web("crash 15", 8))
    assert site.play(300) == 6


@pytest.mark.parametrize("uptime", [15, 65])
def test_a_version_whose_tasks_keep_dying_is_not_stable_and_is_rolled_back(site, uptime):
    cluster, keys = site.cluster, {"instances": 1, "update": {"rollback": True, "deadline": "2m"}}
    deploy(site, web(**keys))
    cluster.apply(web(f"crash {uptime}", **keys))
    site.play(2 * uptime + 10)
    cluster.fail_over()
    assert cluster.job("web").rollout.stable_version == 1
    site.play(140)
    assert (commands(site), cluster.job("web").rollout.state) == (["v1"], "complete")


def test_a_first_version_that_keeps_dying_is_not_stable(site):
    site.cluster.apply(web("crash 6"))
    site.play(60)
    assert site.cluster.job("web").rollout.stable_version is None


def test_a_correction_does_not_wait_for_a_crashing_version_to_prove_itself(site):
    site.cluster.apply(web("crash 100"))
    site.play(210)
    site.cluster.apply(web("v2"))
    site.play(30)
    assert commands(site) == ["v2"] * 3


@pytest.mark.parametrize("update", [None, {"max_surge": 1}, {"rollback": True}], ids=str)
def test_ranks_that_never_had_room_do_not_hold_an_update_up(site, update):
    update = update and update | {"deadline": "1m"}
    deploy(site, web(instances=4, update=update, **UNIQUE))
    site.cluster.apply(web("v2", 4, update=update, **UNIQUE))
    assert site.play(200) == 2
    assert commands(site) == ["v2"] * 3


def test_a_broken_update_of_a_service_that_lacks_room_takes_one_task(site):
    deploy(site, web(instances=4, **UNIQUE))
    site.cluster.apply(web("crash 1", 4, **UNIQUE))
    assert site.play(120) == 2


def test_a_rank_whose_host_died_still_counts_as_unavailable(site):
    cluster = site.cluster
    deploy(site, web(**UNIQUE))
    lost = site.tasks()[0]
    del site.cpus[lost.agent_id]
    cluster.report(Report.LOST, lost.id)
    cluster.apply(web("v2", **UNIQUE))
    assert site.play(60) == 2


def test_a_young_task_that_cannot_leave_does_not_stand_in_for_a_good_one(cluster):
    site = Site(cluster, a=1, b=1)
    deploy(site, web(instances=2))
    cluster.apply(web("crash 6", 2))
    site.play(2)
    [young] = [task for task in site.tasks() if task.version == 2]
    drain(cluster, young.agent_id)
    assert site.play(30) == 1


BAD_VERSIONS = [{"command": "crash 0"}, {"cpus": 400}, {"secrets": {"KEY": "missing"}}]


@pytest.mark.parametrize("bad", BAD_VERSIONS, ids=str)
@pytest.mark.parametrize("report", [Report.LOST, Report.FAILED, Report.UNREACHABLE])
def test_a_good_task_that_is_lost_in_a_stuck_rollout_comes_back_as_it_was(site, bad, report):
    cluster, keys = site.cluster, {"replace_after": "2s"}
    deploy(site, web(**keys))
    cluster.apply(web(**bad, **keys))
    site.play(15)
    working = site.working()
    for task in working:
        cluster.report(report, task.id)
        site.play(15)
    assert [site.command(task) for task in site.working()] == ["v1"] * len(working)
    assert {task.version for task in site.working()} == {1}
    cluster.apply(web("v3", **keys))
    site.play(40)
    assert [site.command(task) for task in site.working()] == ["v3"] * 3


@pytest.mark.parametrize("report", [Report.LOST, Report.UNREACHABLE])
@pytest.mark.parametrize("command", ["crash 0", "crash 6"])
def test_a_good_task_that_is_lost_while_its_rank_surges_comes_back_as_it_was(site, command, report):
    cluster, keys = site.cluster, {"replace_after": "2s", "update": {"max_surge": 1}}
    deploy(site, web(**keys))
    cluster.apply(web(command, **keys))
    site.play(10)
    for _ in range(3):
        [surging] = cluster.state.index.jobs["web"].surging
        cluster.report(report, cluster.state.rank("web", 0, surging).predecessor)
        site.play(20)
        assert [site.command(task) for task in site.working()] == ["v1"] * 3


def test_new_ranks_do_not_get_a_version_that_has_failed(site):
    deploy(site, web())
    site.cluster.apply(web("crash 6"))
    site.play(10)
    site.cluster.do(requests.Scale("web", 5))
    site.play(30)
    assert len(site.working()) == 4


def test_a_rank_whose_old_version_has_lost_its_room_gets_the_new_one(cluster):
    site = Site(cluster, a=1)
    deploy(site, web(instances=1, constraints=["rack = a"]))
    cluster.apply(web("v2", instances=1, constraints=["rack = b"]))
    site.play(3)
    cluster.report(Report.LOST, *cluster.running("web"))
    site.cpus = {"b": 1}
    site.play(15)
    assert commands(site) == ["v2"]


@pytest.mark.parametrize("reason", [records.EXECUTOR_LOST, records.EXITED])
def test_a_version_that_fails_twice_and_then_runs_on_is_not_rolled_back(site, reason):
    cluster, keys = site.cluster, {"update": {"deadline": "1m", "rollback": True}}
    deploy(site, web(**keys))
    cluster.apply(web("v2", **keys))
    for _ in range(2):
        site.play(45)
        failure = cluster.update(site.tasks()[0].id, Report.FAILED)
        failure.reason = reason
        cluster.feed(failure)
    assert (cluster.job("web").rollout.stable_version == 2) == (reason == records.EXECUTOR_LOST)
    site.play(100)
    assert (commands(site), cluster.job("web").rollout.state) == (["v2"] * 3, "complete")


def test_a_rollback_keeps_a_size_that_was_scaled_since(site):
    deploy(site, web(instances=2))
    deploy(site, web("v2", instances=3))
    site.cluster.do(requests.Scale("web", 8))
    assert site.cluster.do(requests.RollBack("web", to=1))["instances"] == 8


def needs_db(cluster, make=service, **need):
    cluster.apply(service("db", instances=3, ports=["sql"]))
    cluster.apply(make("api", needs=[{"job": "db", **need}]))
    db = cluster.offer(ports=[(31000, 31002)])
    cluster.report(Report.RUNNING, *db[:2])
    assert cluster.offer() == []
    cluster.report(Report.RUNNING, db[2])
    [api] = cluster.offer()
    cluster.report(Report.RUNNING, api)
    cluster.report(Report.UNREACHABLE, db[0])
    cluster.launches()
    return db, api


@pytest.mark.parametrize("make", [service, batch])
def test_needs_waits_for_all_ranks_only_at_first(cluster, make):
    _, api = needs_db(cluster, make)
    cluster.fail_over()
    cluster.do(requests.KillTask(api))
    cluster.report(Report.KILLED, api)
    cluster.feed(cluster.make_offer())
    [launch] = cluster.launches()
    assert list(launch.services.values()) == ["agent-1.test:31001,agent-1.test:31002"]


def test_a_task_that_follows_a_service_gets_all_its_addresses_once_they_are_back(cluster):
    db, api = needs_db(cluster, restart=True)
    cluster.report(Report.FAILED, api)
    cluster.wait(1)
    [partial] = cluster.offer()
    cluster.report(Report.RUNNING, partial)
    cluster.wait(20)
    assert cluster.kills() == []
    cluster.report(Report.RUNNING, db[0], from_master=True)
    assert cluster.kills() == [partial]


def test_a_task_waits_while_the_service_that_it_needs_has_no_ready_task(cluster):
    db, api = needs_db(cluster)
    cluster.report(Report.UNREACHABLE, *db)
    cluster.report(Report.FAILED, api)
    cluster.wait(5)
    assert cluster.offer() == []
    cluster.report(Report.RUNNING, db[1], from_master=True)
    assert len(cluster.offer()) == 1


def test_a_new_role_stops_no_task_until_that_role_is_offered_room():
    cluster = Cluster(roles=("hasched", "other"))
    [task] = cluster.start(web(instances=1))
    cluster.apply(web(instances=1, role="other"))
    cluster.fail_over()
    cluster.offer()
    assert cluster.kills() == []
    cluster.offer(role="other")
    assert cluster.kills() == [task]


def test_a_rank_that_waits_to_surge_has_had_room(cluster):
    site, update = Site(cluster, a=1), {"max_unavailable": 0}
    deploy(site, web(instances=2, update=update))
    drain(cluster, "a")
    site.play(15)
    site.cpus["b"] = 1
    site.play(1)
    cluster.apply(web("v2", 2, update=update))
    cluster.do(requests.SetDrained("a.test", False))
    site.play(8)
    assert site.play(60) == 2


def test_a_first_task_proves_nothing_beside_a_version_that_never_became_stable(cluster):
    site = Site(cluster, a=2)
    deploy(site, web())
    cluster.report(Report.FAILED, site.tasks()[0].id, exit_code=1)
    site.play(3)
    site.cpus["a"] = 4
    cluster.apply(web("crash 5", 4, update={"max_unavailable": 2}))
    assert not cluster.state.jobs["web"].rollout.stable_version
    site.play(4)
    assert site.ever_stopped == []
    assert site.play(60) == 2
