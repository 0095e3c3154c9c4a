"""Services: kept running, scaled, updated, stopped and deleted."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, service


def crash_and_restart(cluster, task, *, after_s):
    cluster.report(Report.FAILED, task)
    cluster.wait(after_s - 0.125)
    assert cluster.offer() == []
    cluster.wait(0.125)
    [task] = cluster.offer()
    cluster.report(Report.RUNNING, task)
    return task


def test_a_service_is_pending_until_every_rank_runs(cluster):
    assert cluster.apply(service(instances=2))["counts"]["waiting"] == 2
    first, second = cluster.offer()
    cluster.report(Report.RUNNING, first)
    assert cluster.job("web").state == "pending"
    cluster.report(Report.RUNNING, second)
    assert cluster.job("web").state == "running"
    assert cluster.offer() == []


def test_the_back_off_doubles_up_to_a_minute_and_ends_after_a_stable_run(cluster):
    [task] = cluster.start(service())
    for delay_s in (0.5, 1, 2, 4, 8, 16, 32, 60, 60):
        task = crash_and_restart(cluster, task, after_s=delay_s)
    cluster.wait(60)
    task = crash_and_restart(cluster, task, after_s=0.5)
    assert cluster.task(task).attempt == 11


def test_a_new_leader_keeps_to_the_back_off(cluster):
    [task] = cluster.start(service())
    cluster.report(Report.FINISHED, task)
    cluster.fail_over()
    assert cluster.offer() == []
    cluster.wait(0.5)
    assert len(cluster.offer()) == 1


def test_a_new_version_does_not_wait_out_the_old_ones_back_off(cluster):
    [task] = cluster.start(service())
    cluster.report(Report.FAILED, task)
    [task] = cluster.start(service(command="mended"))
    assert cluster.task(task).version == 2


def test_scaling_stops_the_highest_ranks_and_leaves_the_others(cluster):
    tasks = cluster.start(service(instances=3))
    cluster.wait(1)
    cluster.do(requests.Scale("web", 1))
    assert sorted(cluster.kills()) == tasks[1:]
    cluster.report(Report.KILLED, *tasks[1:])
    assert cluster.task(tasks[2]).reason == "scaled_down"
    assert cluster.offer() == []

    cluster.do(requests.Scale("web", 4))
    assert [cluster.task(task).rank for task in cluster.offer()] == [1, 2, 3]
    assert (cluster.kills(), cluster.job("web").version) == ([], 1)


def test_a_rank_that_is_wanted_again_waits_for_its_stopping_task(cluster):
    [task] = cluster.start(service())
    cluster.do(requests.Stop("web"))
    cluster.do(requests.Start("web"))
    assert cluster.offer() == []
    cluster.report(Report.KILLED, task)
    assert len(cluster.offer()) == 1


def test_a_large_service_opens_its_ranks_a_slice_at_a_time():
    cluster = Cluster(vacant_ranks_per_run=4)
    cluster.apply(service(instances=10))
    assert len(cluster.standby.ranks) == 4
    assert [len(cluster.offer()) for _ in range(4)] == [4, 4, 2, 0]


@pytest.mark.parametrize("failing_over", [False, True])
def test_an_update_replaces_one_task_at_a_time(cluster, failing_over):
    def after_each_step():
        if failing_over:
            cluster.fail_over()
        cluster.wait(10)
        counts = cluster.job("web").counts
        assert counts.running >= 4
        assert counts.running + counts.launching + counts.stopping <= 5

    old = set(cluster.start(service(instances=5)))
    cluster.apply(service(instances=5, command="serve better"))
    after_each_step()
    for _ in range(5):
        assert cluster.job("web").state != "running"
        [stopping] = set(cluster.kills())
        old.remove(stopping)
        assert cluster.offer() == []
        cluster.report(Report.KILLED, stopping)
        after_each_step()
        [new] = cluster.offer()
        after_each_step()
        assert (cluster.task(new).version, cluster.kills()) == (2, [])
        cluster.report(Report.RUNNING, new)
        after_each_step()
    assert (cluster.job("web").state, cluster.kills()) == ("running", [])


def test_a_version_that_crashes_at_once_takes_down_only_one_task(cluster):
    cluster.start(service(instances=3))
    cluster.wait(10)
    cluster.apply(service(instances=3, command="crash"))
    cluster.report(Report.KILLED, *cluster.kills())
    for _ in range(5):
        [task] = cluster.offer()
        cluster.report(Report.RUNNING, task)
        cluster.wait(0.25)
        cluster.report(Report.FAILED, task)
        cluster.wait(60)
    assert (cluster.kills(), cluster.job("web").counts.running) == ([], 2)


def test_an_update_does_not_wait_for_an_old_task_that_is_stuck_launching(cluster):
    cluster.apply(service(instances=2))
    running, stuck = cluster.offer()
    cluster.report(Report.RUNNING, running)
    cluster.apply(service(instances=2, command="mended"))
    assert cluster.kills() == [stuck]


@pytest.mark.parametrize(
    "change", [{"labels": {"team": "a"}}, {"replace_after": "1m"}, {"instances": 2}]
)
def test_a_change_that_tasks_do_not_run_with_restarts_nothing(cluster, change):
    cluster.start(service())
    applied = cluster.apply(service(**change))
    cluster.wait(60)
    assert (applied["change"], applied["version"], cluster.kills()) == ("updated", 2, [])


@pytest.mark.parametrize(
    "change", [{"command": "b"}, {"env": {"A": "1"}}, {"resources": {"mem": 1}}, {"ports": ["p"]}]
)
def test_a_change_that_tasks_run_with_restarts_them(cluster, change):
    [task] = cluster.start(service())
    cluster.apply(service(**change))
    cluster.offer(ports=[(31000, 31000)])
    assert (cluster.kills(), cluster.task(task).stop_reason) == ([task], "updated")


def test_a_deleted_job_goes_once_its_tasks_have_and_leaves_nothing(cluster):
    [task] = cluster.start(service())
    assert cluster.send(requests.Delete("web"))[0] == 202
    assert cluster.send(requests.Apply("web", service()))[0] == 409
    cluster.fail_over()
    assert cluster.kills() == [task]
    cluster.report(Report.KILLED, task)
    left = {table for table, rows in cluster.standby.row_counts().items() if rows}
    assert left == {"receipts", "events", "milestones"}
    assert cluster.start(service()) != [task]
