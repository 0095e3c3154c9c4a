"""Batch jobs: runs, ranks, parallelism and retries."""

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.effects import Accept
from tests.scheduler.driver import batch


def test_each_rank_runs_once_and_no_more_than_parallelism_at_a_time(cluster):
    running = cluster.start(batch(instances=5, parallelism=2))
    for _ in range(3):
        assert (len(running), cluster.offer()) == (2, [])
        cluster.report(Report.FINISHED, running.pop(0))
        running += cluster.offer()
    assert cluster.job("work").state == "running"
    cluster.report(Report.FINISHED, *running)
    assert cluster.job("work").state == "succeeded"
    assert [cluster.task(task).rank for task in cluster.launched] == [0, 1, 2, 3, 4]
    assert cluster.offer() == []


def test_a_rank_fails_when_its_retries_are_used_up_whoever_leads(cluster):
    cluster.apply(batch(retries=2))
    for attempt in (1, 2, 3):
        [task] = cluster.offer()
        assert cluster.task(task).attempt == attempt
        cluster.report(Report.FAILED, task, exit_code=3)
        assert cluster.offer() == []
        cluster.fail_over()
        cluster.wait(60)
    assert (cluster.job("work").state, cluster.task(task).exit_code) == ("failed", 3)
    assert cluster.offer() == []


def test_a_failed_rank_does_not_disturb_the_others(cluster):
    first, second = cluster.start(batch(instances=2))
    cluster.report(Report.FAILED, first)
    assert (cluster.job("work").state, cluster.kills()) == ("running", [])
    cluster.report(Report.FINISHED, second)
    run = cluster.run("work", 1)
    assert (run.state, run.counts.succeeded, run.counts.failed) == ("failed", 1, 1)


def test_a_run_keeps_the_version_and_size_that_it_began_with(cluster):
    [first] = cluster.start(batch(instances=2, parallelism=1))
    cluster.take(Accept)
    cluster.apply(batch(instances=3, command="compute better"), rerun=True)
    cluster.report(Report.FINISHED, first)
    cluster.offer()
    [accept] = cluster.take(Accept)
    launched = [(each.attempt.run, each.spec.command, each.size) for each in accept.launches]
    assert launched == [(1, "compute", 2), *[(2, "compute better", 3)] * 3]
    assert cluster.kills() == []


def test_applying_again_starts_no_run_but_a_trigger_does(cluster):
    cluster.report(Report.FINISHED, *cluster.start(batch()))
    assert cluster.apply(batch())["change"] == "unchanged"
    assert cluster.apply(batch(command="other"))["change"] == "updated"
    assert cluster.offer() == []
    assert cluster.do(requests.Trigger("work"))["number"] == 2
    assert [cluster.task(task).version for task in cluster.offer()] == [2]


def test_stopping_one_run_leaves_the_other(cluster):
    [first] = cluster.start(batch(instances=3, parallelism=1))
    cluster.do(requests.Trigger("work"))
    cluster.offer()
    cluster.do(requests.Stop("work", run=1))
    assert cluster.kills() == [first]
    assert cluster.run("work", 1).ended_at is None
    cluster.report(Report.KILLED, first)
    assert [cluster.run("work", number).state for number in (1, 2)] == ["stopped", "running"]
    assert cluster.offer() == []


def test_a_stopped_job_takes_no_run_and_starting_it_revives_none(cluster):
    cluster.apply(batch())
    cluster.do(requests.Stop("work"))
    assert cluster.send(requests.Trigger("work"))[0] == 409
    cluster.do(requests.Start("work"))
    assert (cluster.run("work", 1).state, cluster.offer()) == ("stopped", [])


def test_a_task_that_finishes_before_its_kill_lands_has_succeeded(cluster):
    [task] = cluster.start(batch())
    cluster.do(requests.KillTask(task))
    cluster.report(Report.FINISHED, task)
    assert (cluster.job("work").state, cluster.offer()) == ("succeeded", [])


def test_a_task_that_a_user_kills_uses_no_retry(cluster):
    [task] = cluster.start(batch())
    cluster.do(requests.KillTask(task))
    cluster.report(Report.KILLED, task)
    assert cluster.task(task).reason == "kill_requested"
    assert len(cluster.offer()) == 1


def test_failovers_before_and_after_a_task_reports_running_start_it_once(cluster):
    cluster.apply(batch(retries=5))
    [task] = cluster.offer()
    for report in (Report.RUNNING, Report.FINISHED):
        cluster.fail_over()
        cluster.wait(3600)
        assert cluster.offer() == []
        cluster.report(report, task)
    assert (cluster.job("work").state, cluster.launched) == ("succeeded", [task])
