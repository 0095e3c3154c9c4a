"""Faults that other schedulers' users have reported with quotas and preemption.

Those about rights, explanations and host access are with the tests of those parts.
"""

import random

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import service
from tests.scheduler.shared_cluster import GRACE_S, SharedCluster, borrower, server, work


def test_a_victim_is_not_readmitted_ahead_of_its_preemptor():
    """The first victim's room is free long before the claimant fits."""
    cluster = SharedCluster(a=4)
    cluster.define("shop", guarantee={"cpus": 4})
    cluster.apply(borrower("quick", "default", 3, stop_grace=0, priority=1000))
    cluster.apply(borrower("slow", "default", 1, stop_grace=20))
    cluster.play(1)
    cluster.apply(server("web", "shop", 1, cpus=4))
    cluster.play(15)
    assert cluster.cpus_of("default") == 1
    cluster.play(10)
    assert (cluster.cpus_of("shop"), len(cluster.launched)) == (4, 5)


def test_the_order_of_the_queue_agrees_with_that_of_preemption():
    """The victim is older, of a higher priority, and has the larger weight."""
    cluster = SharedCluster(a=4)
    cluster.define("shop", guarantee={"cpus": 2}, weight=0.001)
    cluster.define("lab", weight=1000)
    cluster.apply(borrower("spare", "lab", 20, priority=1000))
    cluster.play(1)
    cluster.apply(borrower("stream", "shop", 10, priority=-1000))
    cluster.play(GRACE_S + 2)
    for _ in range(5):
        cluster.end(cluster.running("stream@shop")[0])
        cluster.play(2)
        assert cluster.cpus_of("shop") == 2
    assert len(cluster.evicted) == 2


@pytest.mark.parametrize("seed", range(6))
def test_evictions_stop_while_demand_is_steady(seed):
    """Odd sizes leave scraps that make each namespace a borrower and a claimant in turn."""
    draw = random.Random(seed)
    cluster = SharedCluster(a=7, b=5, c=6)
    for name in ("x", "y", "z"):
        cluster.define(name, guarantee={"cpus": 6}, weight=draw.randint(1, 5))
    for name in ("x", "y", "z"):
        for cpus in draw.sample(range(1, 6), 3):
            job = borrower(f"j{cpus}", name, 6, cpus, priority=draw.randint(0, 2), stop_grace=0)
            cluster.apply(job)
            cluster.play(1)
    cluster.play(30)
    evicted = len(cluster.evicted)
    cluster.play(60)
    assert 0 < evicted == len(cluster.evicted)


def test_a_services_quota_is_never_lent_from_under_it():
    cluster = SharedCluster(a=6)
    cluster.define("shop", guarantee={"cpus": 4})
    cluster.define("lab", guarantee={"cpus": 6})
    cluster.apply(borrower("own", "shop", 20))
    cluster.play(1)
    cluster.apply(server("web", "shop", 4))
    cluster.play(GRACE_S + 2)
    assert cluster.cpus_of("web@shop") == 4
    cluster.apply(work("urgent", "lab", 6, priority=1000))
    cluster.play(30)
    assert (cluster.cpus_of("web@shop"), cluster.evictions().keys()) == (4, {"own@shop"})


def test_a_full_quota_does_not_block_a_rollouts_extra_task():
    cluster = SharedCluster(a=20)
    cluster.define("shop", guarantee={"cpus": 2}, limit={"cpus": 2})
    update = {"max_surge": 1, "max_unavailable": 0}
    cluster.apply(server("web", "shop", 2, update=update))
    cluster.play(2)
    cluster.apply(server("web", "shop", 2, update=update, command="new"))
    cluster.play(30)
    assert [cluster.task(task).version for task in cluster.running("web@shop")] == [2, 2]
    assert cluster.most_used["shop"] == 3


def test_use_cannot_race_with_the_tasks_that_it_counts(cluster):
    """Many jobs and offers meet in one step, and a new leader counts what the last one launched."""
    cluster.define("shop", limit={"cpus": 5})
    for number in range(10):
        cluster.apply(work(f"job-{number}", "shop", 3))
    cluster.feed(*(cluster.make_offer(f"agent-{number}") for number in range(10)))
    cluster.fail_over()
    cluster.offer()
    assert len(cluster.launched) == 5


def test_a_budget_does_not_protect_broken_tasks(cluster):
    cluster.define("shop", guarantee={"cpus": 1})
    keys = {"instances": 3, "resources": {"cpus": 1}, "health": {"command": "check"}}
    cluster.apply(service("cache", preemptible=True, **keys))
    broken, *healthy = cluster.offer(cpus=3)
    cluster.report(Report.RUNNING, *healthy, healthy=True)
    cluster.report(Report.RUNNING, broken)
    cluster.wait(15)
    cluster.apply(server("web", "shop", 1))
    cluster.wait(2)
    assert set(cluster.kills()) == {broken}


def test_a_broken_task_does_not_block_a_drain_under_a_full_quota(cluster):
    cluster.define("shop", limit={"cpus": 2})
    cluster.apply(server("web", "shop", 2, health={"command": "check"}))
    [broken] = cluster.offer("agent-1", cpus=1)
    [other] = cluster.offer("agent-2", cpus=1)
    cluster.report(Report.RUNNING, broken, other)
    cluster.do(requests.SetDrained("agent-1.test", True))
    cluster.offer("agent-3")
    assert set(cluster.kills()) == {broken}
    cluster.report(Report.KILLED, broken)
    assert len(cluster.offer("agent-3")) == 1


def test_a_tasks_quota_is_not_reused_while_it_is_still_stopping():
    cluster = SharedCluster(a=20)
    cluster.define("shop", limit={"cpus": 2})
    cluster.apply(work("old", "shop", 2, stop_grace=10))
    cluster.play(1)
    cluster.do(requests.Stop("old@shop"))
    cluster.apply(work("new", "shop", 2))
    cluster.play(9)
    assert cluster.cpus_of("new@shop") == 0
    cluster.play(2)
    assert (cluster.cpus_of("new@shop"), cluster.most_used["shop"]) == (2, 2)


def test_no_room_is_claimed_twice_where_a_constraint_allows_one_task():
    cluster = SharedCluster(a=4)
    cluster.define("shop", guarantee={"cpus": 4})
    cluster.apply(borrower("spare", "default", 4, stop_grace=10))
    cluster.play(1)
    cluster.apply(server("web", "shop", 3, constraints=["hostname unique"]))
    cluster.play(30)
    assert (cluster.cpus_of("shop"), len(cluster.evicted)) == (1, 1)
