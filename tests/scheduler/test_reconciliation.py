"""Rounds of reconciliation: their order, their pace, and their cost."""

import pytest

from hasched.ha.tasks.calls import Reconcile
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.transaction import SWEEP_DELAY_S
from tests.scheduler.driver import Cluster, batch, service

IMPLICIT = Reconcile([])


def test_a_round_asks_with_agent_ids_and_launching_tasks_first_then_implicitly(cluster):
    [running] = cluster.start(service(), agent="a")
    cluster.apply(batch())
    [launching] = cluster.offer("b")
    cluster.fail_over()
    assert cluster.take(Reconcile) == [Reconcile([(launching, "b"), (running, "a")])]
    cluster.report(Report.RUNNING, launching, from_master=True)
    assert cluster.take(Reconcile) == []
    cluster.report(Report.RUNNING, running, from_master=True)
    assert cluster.take(Reconcile) == [IMPLICIT]

    cluster.wait(599)
    assert cluster.take(Reconcile) == []
    cluster.wait(1)
    assert sorted(cluster.questions()) == [running, launching]


def test_silence_is_not_loss_and_launching_goes_on(cluster):
    answering, silent = cluster.start(service(instances=2))
    cluster.fail_over("master-2")
    cluster.report(Report.RUNNING, answering, from_master=True)
    cluster.take(Reconcile)
    cluster.wait(1 + 2 + 4 + 8 + 15 + 15)
    assert cluster.take(Reconcile) == [Reconcile([(silent, "agent-1")])] * 6
    cluster.do(requests.Scale("web", 3))
    assert (len(cluster.offer()), cluster.task(silent).state) == (1, "running")


def test_the_next_batch_waits_for_answers_or_for_half_a_second():
    cluster = Cluster(tasks_per_reconcile=2)
    tasks = cluster.start(service(instances=6))
    cluster.fail_over()
    assert cluster.questions() == []  # the first offers go ahead of a large round
    cluster.wait(SWEEP_DELAY_S)
    assert cluster.questions() == tasks[:2]
    cluster.report(Report.RUNNING, *tasks[:2], from_master=True)
    assert cluster.questions() == tasks[2:4]
    cluster.wait(0.25)
    assert cluster.questions() == []
    cluster.wait(0.25)
    assert cluster.questions() == tasks[4:]


@pytest.mark.slow
def test_a_round_over_10000_tasks_survives_new_subscriptions_and_writes_nothing():
    cluster = Cluster(compare_each_step=False)
    cluster.apply(service(instances=10_000))
    for number in range(20):
        cluster.report(Report.RUNNING, *cluster.offer(f"agent-{number}", cpus=50))
    assert cluster.job("web").counts.running == 10_000
    cluster.wait(2)
    cluster.fail_over()
    commits = cluster.commits

    asked = []
    for _ in range(3):
        cluster.wait(SWEEP_DELAY_S)
        [call] = cluster.take(Reconcile)
        asked += [task for task, _ in call.tasks]
        cluster.subscribe()
    cluster.wait(SWEEP_DELAY_S)
    while (calls := cluster.take(Reconcile)) != [IMPLICIT]:
        [call] = calls
        assert len(call.tasks) == 1000
        asked += [task for task, _ in call.tasks]
        cluster.report(Report.RUNNING, *asked[-1000:], from_master=True)

    # No task is asked about twice before all have been asked about once.
    assert set(asked[:10_000]) == set(cluster.launched)
    assert (len(asked), cluster.commits) == (13_000, commits)
