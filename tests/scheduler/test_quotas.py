"""Limits, guarantees and weights decide what starts. None of them stops a task."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.shared_cluster import SharedCluster, borrower, server, work


def used(cluster, namespace):
    return cluster.state.index.totals.of(namespace).used.get("cpus", 0) / 1000


def test_two_namespaces_may_each_have_a_job_of_one_name():
    cluster = SharedCluster(a=8)
    cluster.define("shop")
    cluster.apply(server("web", "shop", 2))
    cluster.apply(server("web", "default", 1))
    cluster.play(1)
    assert (cluster.cpus_of("web@shop"), cluster.cpus_of("web")) == (2, 1)


def test_needs_and_after_name_jobs_of_the_same_namespace():
    cluster = SharedCluster(a=8)
    cluster.define("shop")
    cluster.apply(server("db", "default", 1))
    cluster.apply(server("web", "shop", 1, needs=["db"]))
    cluster.apply(work("load", "shop", 1, after=["extract"]))
    cluster.apply(work("extract", "default", 1))
    cluster.play(1)
    cluster.end(*cluster.running("extract"))
    cluster.play(1)
    assert cluster.cpus_of("shop") == 0

    cluster.apply(server("db", "shop", 1))
    cluster.apply(work("extract", "shop", 1))
    cluster.play(1)
    cluster.end(*cluster.running("extract@shop"))
    cluster.play(1)
    assert cluster.cpus_of("web@shop") == cluster.cpus_of("load@shop") == 1


def test_a_job_for_a_namespace_that_nobody_defined_is_refused(cluster):
    status, problem = cluster.send(requests.Apply("web@shpo", service(namespace="shpo")))
    assert (status, "no namespace named 'shpo'" in problem["detail"]) == (404, True)


def test_a_namespace_is_deleted_only_when_it_is_empty(cluster):
    cluster.define("shop")
    cluster.apply(service(namespace="shop"))
    assert cluster.send(requests.DeleteNamespace("shop"))[0] == 409
    cluster.do(requests.Delete("web@shop"))
    assert cluster.do(requests.DeleteNamespace("shop"))["change"] == "deleted"


def test_protected_work_keeps_to_the_guarantee_and_preemptible_work_to_the_limit():
    cluster = SharedCluster(a=20)
    cluster.define("shop", guarantee={"cpus": 3}, limit={"cpus": 8})
    cluster.apply(work("steady", "shop", 10))
    cluster.play(1)
    cluster.apply(borrower("spare", "shop", 10))
    cluster.play(3)
    assert (cluster.cpus_of("steady@shop"), cluster.cpus_of("spare@shop")) == (3, 5)
    assert not cluster.evicted


def test_a_quota_may_name_any_resource(cluster):
    cluster.define("lab", limit={"watts": 250})
    cluster.apply(batch(namespace="lab", instances=5, resources={"watts": 100}))
    assert len(cluster.offer(watts=1000)) == 2


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"resources": {"cpus": 5}}, "one task needs 5 cpus, and the guarantee of namespace"),
        ({"resources": {"cpus": 9}, "preemptible": True}, "the limit of namespace 'shop' is 8"),
        ({"resources": {"cpus": 1}, "instances": 5, "gang": True}, "the gang needs 5 cpus"),
    ],
)
def test_a_job_that_could_never_fit_is_refused(cluster, keys, cause):
    cluster.define("shop", guarantee={"cpus": 4}, limit={"cpus": 8})
    status, problem = cluster.send(requests.Apply("work@shop", batch(namespace="shop", **keys)))
    assert status == 409
    assert cause in problem["detail"]


def test_a_gang_waits_until_the_quota_has_room_for_all_of_it():
    cluster = SharedCluster(a=20)
    cluster.define("lab", limit={"cpus": 4})
    cluster.apply(work("first", "lab", 1))
    cluster.play(1)
    cluster.apply(work("ring", "lab", 4, gang=True))
    cluster.play(10)
    assert cluster.cpus_of("ring@lab") == 0
    assert cluster.view.waiting.claim is None
    cluster.end(*cluster.running("first@lab"))
    cluster.play(1)
    assert cluster.cpus_of("ring@lab") == 4


def test_lowering_a_quota_stops_nothing_and_raising_it_starts_more():
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 4})
    cluster.apply(borrower("spare", "shop", 10))
    cluster.play(1)
    cluster.define("shop", limit={"cpus": 2})
    cluster.play(5)
    assert cluster.cpus_of("shop") == 4
    cluster.define("shop", limit={"cpus": 6})
    cluster.play(1)
    assert cluster.cpus_of("shop") == 6


def test_an_unreachable_task_counts_except_against_its_own_replacement(cluster):
    cluster.define("shop", limit={"cpus": 1})
    [lost] = cluster.start(service(namespace="shop", resources={"cpus": 1}, replace_after="10s"))
    cluster.apply(batch(namespace="shop", resources={"cpus": 1}, priority=10))
    cluster.report(Report.UNREACHABLE, lost)
    assert cluster.offer("agent-2") == []
    cluster.wait(11)
    cluster.report(Report.UNREACHABLE, lost)
    [started] = cluster.offer("agent-2")
    assert started.startswith("web@shop")
    assert used(cluster, "shop") == 1


def test_volumes_count_for_as_long_as_they_exist(cluster):
    cluster.define("shop", limit={"cpus": 2})
    volumes = [{"path": "data", "size": 100}]
    cluster.apply(
        service("db", namespace="shop", instances=3, resources={"cpus": 1}, volumes=volumes)
    )
    cluster.offer(disk=10_000)
    assert len(cluster.state.volumes) == 2
    cluster.do(requests.Stop("db@shop"))
    assert used(cluster, "shop") == 2
    cluster.do(requests.Delete("db@shop", purge=True))
    assert used(cluster, "shop") == 0


@pytest.mark.parametrize("roles", [("hasched",) * 3, ("one", "two", "three")])
def test_idle_room_is_shared_by_weight_whatever_the_priorities_and_roles(roles):
    cluster = SharedCluster(tuple(dict.fromkeys(roles)), **{f"a{n}": 10 for n in range(12)})
    cluster.do(requests.SetPaused(True))
    for weight, role in enumerate(roles, 1):
        cluster.define(f"w{weight}", weight=weight, roles=[role])
        cluster.apply(borrower("spare", f"w{weight}", 200, priority=-1000 * weight))
    cluster.do(requests.SetPaused(False))
    cluster.play(5)
    assert [cluster.cpus_of(f"w{n}") for n in (1, 2, 3)] == pytest.approx([20, 40, 60], abs=2)


def test_what_is_shared_by_weight_is_the_room_beyond_the_guarantees():
    cluster = SharedCluster(a=10, b=10)
    cluster.do(requests.SetPaused(True))
    for name, cpus in (("large", 10), ("small", 2)):
        cluster.define(name, guarantee={"cpus": cpus})
        cluster.apply(borrower("spare", name, 50))
    cluster.do(requests.SetPaused(False))
    cluster.play(2)
    assert (cluster.cpus_of("large"), cluster.cpus_of("small")) == (14, 6)


def test_shares_go_by_the_resource_of_which_a_namespace_has_most():
    cluster = Cluster()
    for name, resources in (("a", {"cpus": 1, "mem": 4096}), ("b", {"cpus": 3, "mem": 1024})):
        cluster.define(name)
        cluster.apply(batch(namespace=name, instances=20, resources=resources, preemptible=True))
    cluster.offer(cpus=9, mem=18 * 1024)
    assert (len(cluster.running("work@a")), len(cluster.running("work@b"))) == (3, 2)


def test_freed_room_goes_to_the_namespace_that_has_least():
    cluster = SharedCluster(a=10)
    cluster.define("early")
    cluster.define("late")
    cluster.apply(borrower("spare", "early", 100))
    cluster.play(1)
    cluster.apply(borrower("spare", "late", 100))
    cluster.play(10)
    assert not cluster.evicted
    for task in cluster.running("spare@early")[:8]:
        cluster.end(task)
        cluster.play(0.2)
    assert (cluster.cpus_of("early"), cluster.cpus_of("late")) == (5, 5)


@pytest.mark.parametrize("update", [{"max_unavailable": 1}, {"max_surge": 1, "max_unavailable": 0}])
def test_other_work_cannot_take_the_quota_that_an_update_frees(update):
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 2})
    cluster.apply(server("web", "shop", 2, update=update))
    cluster.play(2)
    cluster.apply(work("urgent", "shop", 5, priority=100))
    cluster.apply(server("web", "shop", 2, update=update, command="new"))
    cluster.play(1)
    cluster.fail_over()
    cluster.play(40)
    assert [cluster.task(task).version for task in cluster.running("web@shop")] == [2, 2]
    assert cluster.cpus_of("urgent@shop") == 0


def test_an_update_stops_no_task_whose_larger_replacement_the_quota_would_refuse():
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 3})
    cluster.apply(server("web", "shop", 2))
    cluster.play(2)
    cluster.apply(server("web", "shop", 2, cpus=2, update={"max_unavailable": 2}))
    cluster.play(40)
    assert sorted(cluster.task(task).version for task in cluster.running("web@shop")) == [1, 2]
    cluster.define("shop", limit={"cpus": 4})
    cluster.play(20)
    assert cluster.cpus_of("shop") == cluster.most_used["shop"] == 4


def test_a_replacement_that_finds_no_room_gives_up_its_place_in_the_quota():
    cluster = SharedCluster(a=2, b=1)
    cluster.define("shop", limit={"cpus": 2})
    cluster.apply(server("web", "shop", 1, cpus=2))
    cluster.play(2)
    cluster.apply(work("small", "shop", 1))
    cluster.apply(server("web", "shop", 1, cpus=2, command="new"))
    cluster.rival["a"] = 2
    cluster.play(20)
    assert cluster.cpus_of("shop") == 0
    cluster.play(20)
    assert cluster.cpus_of("small@shop") == 1


def test_a_rank_keeps_its_place_in_the_quota_when_its_stopping_task_becomes_unreachable(cluster):
    cluster.define("shop", limit={"cpus": 1})
    keys = {"namespace": "shop", "resources": {"cpus": 1}}
    [old] = cluster.start(service(**keys))
    cluster.apply(batch(**keys))
    cluster.apply(service(**keys, command="new"))
    assert cluster.task(old).state == "stopping"
    cluster.report(Report.UNREACHABLE, old)
    assert cluster.offer("agent-2") == []


def test_no_role_is_waited_for_once_another_has_used_the_room_that_it_was_due():
    teams = [f"team-{n}" for n in range(6)]
    cluster = SharedCluster(roles=teams, **{f"agent-{n}": 2 for n in range(30)})
    for n, team in enumerate(teams):
        cluster.define(team, weight=1 + n % 5, roles=[team])
        cluster.apply(borrower("work", team, 120))
    cluster.play(2)
    for n in range(25):
        running = [task for task in cluster.launched if not cluster.state.attempts[task].ended_at]
        for task in running[n % 3 :: 5][: 1 + n % 4]:
            cluster.end(task)
        cluster.play(0.1)
        if n % 5 == 4:
            cluster.play(0.6)
            assert sum(map(cluster.cpus_of, teams)) == 60


def test_a_retry_waits_for_a_sound_agent_whose_room_was_last_offered_to_another_role():
    cluster = Cluster(roles=("hasched", "lab"))
    cluster.apply(batch(role="lab", retries=1))
    [task] = cluster.offer("broken", role="lab")
    cluster.report(Report.FAILED, task)
    cluster.wait(1)
    assert cluster.offer("sound", role="hasched") == []
    assert cluster.offer("broken", role="lab") == []
    assert len(cluster.offer("sound", role="lab")) == 1


def test_room_does_not_stay_idle_when_tasks_end_faster_than_roles_can_take_turns():
    roles = tuple(f"team-{number}" for number in range(12))
    cluster = SharedCluster(roles, **{f"a{number}": 25 for number in range(4)})
    cluster.round_s = 0.5
    for role in roles:
        cluster.define(role, roles=[role])
        cluster.apply(borrower("spare", role, 50, role=role))
    in_use = []
    for _ in range(30):
        cluster.play(0.5)
        live = [task for task in cluster.launched if not cluster.state.attempts[task].ended_at]
        in_use.append(len(live))
        for task in live[:5]:
            cluster.end(task)
    assert min(in_use[20:]) >= 75


@pytest.mark.parametrize(("other", "role"), [("shop", "shop"), ("lab", "shop"), ("lab", "lab")])
def test_a_restarted_task_gets_its_room_back_even_beyond_the_guarantee(other, role):
    cluster = SharedCluster(("lab", "shop"), a=4)
    cluster.define("shop", roles=["shop"])
    cluster.define("lab", roles=[role])
    cluster.apply(server("web", "shop", 4))
    cluster.play(2)
    cluster.define("shop", roles=["shop"], guarantee={"cpus": 2})
    cluster.apply(borrower("spare", other, 20, priority=10))
    cluster.do(requests.Restart("web@shop"))
    cluster.play(1)
    cluster.fail_over()
    cluster.play(50)
    assert (cluster.cpus_of("web@shop"), len(cluster.launched)) == (4, 8)


def test_a_restarted_task_gets_its_room_back_with_no_namespace_defined():
    cluster = SharedCluster(a=2)
    cluster.apply(server("web", "default", 2))
    cluster.play(2)
    cluster.apply(work("queued", "default", 20))
    cluster.do(requests.Restart("web"))
    cluster.play(30)
    assert (cluster.cpus_of("web"), len(cluster.launched)) == (2, 4)
