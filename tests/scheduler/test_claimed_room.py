"""Claims for replacements, and what one team's claims leave to the others."""

import pytest

from hasched.ha.mesos.session_events import MasterConfirmed
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Suppress
from hasched.scheduler.model.inputs import Offer, OperationResult
from hasched.scheduler.preemption import preemptor
from tests.scheduler.shared_cluster import SharedCluster, borrower, server, work
from tests.scheduler.test_preemption import IN_TIME_S, lent
from tests.scheduler.test_volumes import db, request, reserved_in_offer, tell


def test_no_borrower_starts_on_room_that_the_next_rank_of_a_surge_would_evict_it_from():
    update = {"max_surge": 1, "max_unavailable": 0, "min_ready": 1}
    web = server("web", "shop", 3, update=update)
    cluster = lent(web, borrower("spare", "lab", 20), guarantee=6, a=10)
    cluster.play(2)
    cluster.apply(server("web", "shop", 3, cpus=2, update=update))
    cluster.play(25)
    assert (cluster.cpus_of("shop"), cluster.cpus_of("lab"), len(cluster.evicted)) == (6, 4, 4)


@pytest.mark.parametrize(("job", "keys"), [(server, {}), (work, {"retries": 1})])
@pytest.mark.parametrize(("guarantee", "constraints"), [(1, []), (4, ["zone unique"])])
def test_an_unreachable_task_does_not_keep_its_replacement_from_evicting(
    job, keys, guarantee, constraints, monkeypatch
):
    monkeypatch.setattr(Offer, "value_of", lambda offer, name: "north")
    web = job("web", "shop", 1, constraints=constraints, replace_after=1, **keys)
    cluster = lent(web, guarantee=guarantee, a=1)
    cluster.cpus["b"] = 2
    cluster.apply(borrower("spare", "lab", 20))
    cluster.play(1)
    [lost] = cluster.running("web@shop")
    for _ in range(15):
        cluster.report(Report.UNREACHABLE, lost)
        cluster.feed(MasterConfirmed(cluster.ticket))
        cluster.play(1)
    assert [task.job for task in cluster.state.attempts_on("b")].count("web@shop") == 1
    assert len(cluster.evicted) == 1


def test_a_claim_keeps_only_its_own_room_while_it_waits_for_quota():
    cluster = SharedCluster(a=8, b=8)
    cluster.define("lab", limit={"cpus": 2})
    cluster.define("shop", guarantee={"cpus": 12})
    cluster.apply(borrower("slow", "lab", 2, stop_grace=20))
    cluster.play(1)
    cluster.apply(server("dear", "lab", 2, priority=1))
    cluster.play(2)
    cluster.apply(server("web", "shop", 10))
    cluster.apply(borrower("spare", "default", 20))
    cluster.play(2)
    assert (cluster.cpus_of("shop"), cluster.cpus_of("default")) == (10, 2)
    cluster.play(17)
    assert (cluster.cpus_of("dear@lab"), cluster.evictions()) == (2, {"slow@lab": 2})


def test_a_shared_executor_is_planned_for_on_each_agent_that_has_made_no_offer():
    cluster = lent(borrower("spare", "lab", 4), a=2, b=2)
    cluster.fail_over()
    executor = {"command": "run", "shared": True, "resources": {"cpus": 1}}
    keys = {"command": None, "executor": executor, "constraints": ["hostname unique"]}
    cluster.apply(server("web", "shop", 2, **keys))
    cluster.play(IN_TIME_S)
    assert (len(cluster.running("web@shop")), len(cluster.evicted)) == (2, 4)


def test_a_service_that_is_replacing_a_task_is_not_first_in_line_for_its_other_ranks():
    cluster = lent(server("big", "lab", 20, cpus=2, stop_grace=20), a=5)
    cluster.apply(borrower("other", "default", 20, cpus=3))
    cluster.play(12)
    cluster.apply(server("big", "lab", 20, cpus=3, stop_grace=20))
    cluster.play(12)
    assert cluster.view.waiting.found_room
    cluster.cpus["b"] = 3
    cluster.play(1)
    assert cluster.cpus_of("other") == 3


def test_one_teams_hopeless_jobs_do_not_hold_up_anothers_claim(monkeypatch):
    cluster = lent(borrower("spare", "lab", 4), a=4)
    cluster.define("noisy", guarantee={"cpus": 1})
    cluster.do(requests.SetPaused(True))
    for n in range(20):
        cluster.apply(server(f"j{n}", "noisy", 1, priority=1000, constraints=["hostname = none"]))
    cluster.apply(server("web", "shop", 1))
    planned, real = [], preemptor.plan
    monkeypatch.setattr(preemptor, "plan", lambda *a: planned.append(a[1].namespace) or real(*a))
    cluster.do(requests.SetPaused(False))
    cluster.play(IN_TIME_S)
    assert "shop" in planned[:2]


@pytest.mark.parametrize("is_running", [True, False])
def test_borrowers_make_room_beside_a_volume_whose_task_has_grown(cluster, is_running):
    def offer_volume(cpus):
        return cluster.offer("a", cpus=cpus, volume_resources=reserved_in_offer(volume_id, 1000))

    keys = {"namespace": "shop", "constraints": ["hostname unique"]}
    cluster.define("shop", guarantee={"cpus": 3})
    cluster.apply(db(resources={"cpus": 1}, **keys))
    making = request(cluster)
    volume_id = making.volume.id
    tell(cluster, making.create_id, OperationResult.DONE)
    [old] = offer_volume(cpus=0)
    cluster.apply(borrower("spare", "default", 20))
    beside, elsewhere = cluster.offer("a", cpus=3), cluster.offer("b", cpus=3)
    cluster.report(Report.RUNNING, old, *beside, *elsewhere)
    cluster.wait(15)
    if not is_running:
        cluster.do(requests.Stop("db@shop"))
        cluster.report(Report.KILLED, old)
    cluster.apply(db(resources={"cpus": 3}, **keys))
    if not is_running:
        cluster.do(requests.Start("db@shop"))
    cluster.wait(3)
    victims = set(cluster.kills()) - {old}
    assert len(victims) == 2
    assert victims < set(beside)
    cluster.report(Report.KILLED, *victims)
    assert cluster.offer("a", cpus=2) == []
    cluster.report(Report.KILLED, old)
    [new] = offer_volume(cpus=0)
    assert (cluster.task(new).version, len(cluster.state.claims)) == (2, 0)


def test_a_rollouts_deadline_waits_for_its_victims():
    cluster = SharedCluster(a=4)
    cluster.define("shop", guarantee={"cpus": 4})
    update = {"deadline": "10s", "rollback": True}
    cluster.apply(server("web", "shop", 1, update=update))
    cluster.play(2)
    cluster.apply(borrower("slow", "default", 3, stop_grace=20))
    cluster.play(1)
    cluster.apply(server("web", "shop", 1, cpus=2, update=update))
    cluster.play(40)
    assert (cluster.job("web@shop").version, cluster.cpus_of("shop")) == (2, 2)


def test_a_gang_whose_room_is_offered_to_two_roles_has_it_offered_to_its_own():
    cluster = SharedCluster(("hasched", "lab"))
    cluster.define("lab", roles=["lab"])
    cluster.apply(borrower("too-large", "lab", 1, cpus=8))
    cluster.apply(work("ring", "default", 2, cpus=3, gang=True))
    cluster.wait(1)
    cluster.calls.clear()
    cluster.feed(cluster.make_offer("a", cpus=4), cluster.make_offer("b", cpus=4, role="lab"))
    cluster.wait(0.1)
    assert [call.roles for call in cluster.take(Suppress)] == [["lab"]]


def test_a_surge_with_nowhere_to_go_does_not_hold_up_the_other_ranks():
    cluster, update = SharedCluster(a=1, b=1), {"max_surge": 1, "max_unavailable": 1}
    cluster.apply(server("web", "default", 2, update=update))
    cluster.play(2)
    cluster.do(requests.SetDrained("a.test", True))
    cluster.play(1)
    cluster.apply(server("web", "default", 2, update=update, command="new"))
    cluster.play(30)
    tasks = map(cluster.task, cluster.running("web"))
    assert {task.agent_id: task.version for task in tasks} == {"a": 1, "b": 2}


def test_evicting_a_surges_new_task_does_not_cost_the_old_one():
    cluster, update = SharedCluster(a=3), {"max_surge": 1, "max_unavailable": 0, "min_ready": 5}
    cluster.define("shop", guarantee={"cpus": 1})
    cluster.apply(server("cache", "default", 2, preemptible=True, update=update))
    cluster.play(6)
    old = cluster.running("cache")
    cluster.apply(server("cache", "default", 2, preemptible=True, update=update, command="new"))
    cluster.play(0.5)
    cluster.apply(server("web", "shop", 1))
    cluster.play(40)
    assert (cluster.running("cache"), len(cluster.evicted)) == (old, 1)


def test_a_surge_that_fits_only_in_its_old_tasks_place_evicts_for_the_difference():
    update = {"max_surge": 1, "max_unavailable": 1, "min_ready": 1}
    web = server("web", "shop", 1, update=update)
    cluster = lent(web, borrower("spare", "lab", 2), guarantee=3, a=3)
    cluster.play(2)
    cluster.apply(server("web", "shop", 1, cpus=3, update=update))
    cluster.play(40)
    assert (cluster.cpus_of("shop"), cluster.cpus_of("lab"), len(cluster.evicted)) == (3, 0, 2)
