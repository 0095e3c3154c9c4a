"""Backoff, intervals, the deadline for starting, and `expire_after`."""

from datetime import UTC, datetime

import pytest

from hasched.errors import NotFound
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import find_job
from hasched.views.why.explanation import explain
from hasched.views.why.hints import hint
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.test_schedules import finish, runs

BEGAN = 1_800_000_000


def iso(seconds):
    return datetime.fromtimestamp(BEGAN + seconds, UTC).isoformat()


def hourly(name="work", job=(), **schedule):
    return batch(name, schedule={"every": "1h", "from": iso(100), **schedule}, **dict(job))


def times(cluster, name="work"):
    return [run.scheduled_at - BEGAN for run in cluster.standby.index.jobs[name].runs.values()]


def why(cluster, name="work"):
    return " ".join(explain(cluster.view._replace(now=cluster.now), cluster.state.jobs[name]).notes)


def outage(cluster, seconds):
    cluster.now += seconds
    cluster.fail_over()


@pytest.mark.parametrize("kind", ["service", "batch", "gang"])
def test_each_kind_of_job_waits_out_its_backoff_under_any_leader(cluster, kind):
    keys = {"backoff": {"first": 30, "max": 100, "factor": 3}}
    make = service if kind == "service" else batch
    keys |= {} if kind == "service" else {"retries": 5, "gang": kind == "gang"}
    tasks = cluster.start(make("work", **keys))
    for delay in (30, 90, 100):
        cluster.report(Report.FAILED, *tasks)
        assert "Its `backoff` begins at 30s, and is at most 1m40s" in why(cluster)
        outage(cluster, delay - 1)
        assert cluster.offer("agent-2") == []
        cluster.wait(1)
        tasks = cluster.offer(f"agent-{delay}")
        assert len(tasks) == 1


def test_a_changed_backoff_ends_the_wait_and_restarts_no_task(cluster):
    tasks = cluster.start(service(instances=2, backoff={"first": "1h"}))
    cluster.report(Report.FAILED, tasks[0])
    cluster.apply(service(instances=2, backoff={"first": "1s"}))
    assert (len(cluster.offer("agent-2")), cluster.kills()) == (1, [])


def test_an_intervals_instants_stay_put_through_edits_and_leaders(cluster):
    cluster.apply(hourly(every="90m", overlap="allow"))
    for turn in range(4):
        cluster.wait(3_000)
        cluster.apply(hourly(every="90m", overlap="allow", job={"command": f"v{turn}"}))
        cluster.fail_over()
    assert times(cluster) == [100, 5_500, 10_900]


def test_a_schedule_runs_from_its_start_until_its_end_and_nothing_from_before_it_was_applied(
    cluster,
):
    cluster.apply(batch(schedule={"cron": "@hourly", "from": iso(7_200), "until": iso(10_800)}))
    old = hourly("old", until=iso(100), missed="run-all", **{"from": iso(100 - 36_000)})
    assert "up to now do not run" in " ".join(cluster.plan(old).notes)
    cluster.apply(old)
    for _ in range(5):
        cluster.wait(3_600)
        finish(cluster)
    assert (times(cluster), times(cluster, "old")) == ([7_200, 10_800], [100])
    assert (cluster.job("work").state, cluster.job("work").next_run_at) == ("succeeded", None)
    assert "no further time" in why(cluster)


def test_moving_the_end_of_a_schedule_does_not_run_the_times_between(cluster):
    cluster.apply(hourly(until=iso(100), missed="run-all"))
    cluster.wait(10_000)
    cluster.apply(hourly(missed="run-all"))
    cluster.wait(1_000)
    assert times(cluster) == [100, 10_900]


def test_a_join_matches_the_runs_of_intervals_that_are_in_step(cluster):
    cluster.apply(batch("join", after=["a", "b"]))
    cluster.apply(hourly("a"))
    cluster.apply(hourly("b", **{"from": iso(3_700)}))
    cluster.wait(100)
    finish(cluster)
    cluster.wait(3_600)
    tasks = {cluster.task(task).job: task for task in cluster.offer()}
    cluster.report(Report.FINISHED, tasks["b"])
    assert times(cluster, "join") == []
    cluster.report(Report.FINISHED, tasks["a"])
    assert times(cluster, "join") == [3_700]


def test_a_short_interval_catches_up_on_a_long_outage_in_bounded_work():
    cluster = Cluster(compare_each_step=False)
    cluster.apply(batch(schedule={"every": "10s"}))
    outage(cluster, 30 * 86_400)
    cluster.wait(1)
    assert cluster.state.jobs["work"].runs < 1_100
    assert (times(cluster)[-1], runs(cluster)[-1]) == (30 * 86_400, "pending")


@pytest.mark.parametrize(("away_s", "expected"), [(699, "pending"), (700, "start_deadline")])
@pytest.mark.parametrize("missed", ["run-once", "run-all"])
def test_the_deadline_decides_after_an_outage(cluster, missed, away_s, expected):
    cluster.apply(hourly(start_deadline="10m", missed=missed))
    outage(cluster, away_s)
    assert runs(cluster) == [expected]
    assert ("as no replica led" in why(cluster)) == (expected != "pending")


@pytest.mark.parametrize("gang", [False, True])
def test_a_run_with_no_room_is_skipped_and_its_followers_too(cluster, gang):
    cluster.apply(batch("next", after=["work"]))
    cluster.apply(hourly(start_deadline="10m", job={"instances": 3, "gang": gang}))
    cluster.wait(400)
    cluster.fail_over()
    assert cluster.run("work", 1).start_by.timestamp() == BEGAN + 700
    assert "Run 1 is skipped unless it starts in 5m" in why(cluster)
    cluster.wait(300)
    assert (runs(cluster), runs(cluster, "next")) == (["start_deadline"], ["upstream_failed"])
    assert (cluster.offer(), dict(cluster.state.ranks)) == ([], {})
    assert "as it got no room" in why(cluster)
    assert hint(cluster.view, cluster.job("work")) == "skipped: start deadline"
    cluster.do(requests.Trigger("work", BEGAN + 100))
    cluster.wait(1_000)
    assert len(cluster.offer()) == 3


def test_a_queued_run_is_skipped_at_its_deadline(cluster):
    cluster.apply(hourly(start_deadline="10m", overlap="queue"))
    cluster.wait(100)
    cluster.report(Report.RUNNING, *cluster.offer())
    cluster.wait(4_200)
    assert runs(cluster) == ["running", "start_deadline"]
    assert "as run 1 was still going" in why(cluster)


def test_a_leader_that_has_yet_to_review_a_late_run_does_not_launch_it():
    cluster = Cluster(reviews_per_step=1)
    cluster.apply(batch("other", schedule={"every": "1h", "from": iso(699)}))
    cluster.apply(hourly(start_deadline="10m"))
    cluster.wait(100)
    cluster.now += 600
    assert [task for task in cluster.offer() if task.startswith("work")] == []


def test_a_run_that_started_in_time_keeps_its_other_ranks_and_its_retries(cluster):
    cluster.apply(hourly(start_deadline=10, job={"instances": 2, "parallelism": 1, "retries": 1}))
    cluster.wait(100)
    tasks = cluster.offer()
    cluster.wait(100)
    cluster.report(Report.FAILED, *tasks)
    cluster.wait(100)
    for _ in range(2):
        cluster.report(Report.FINISHED, *cluster.offer("agent-2"))
    assert runs(cluster) == ["succeeded"]


@pytest.mark.parametrize("fate", [Report.DROPPED, Report.RUNNING])
def test_a_launch_that_is_in_doubt_at_the_deadline_decides_for_the_run(cluster, fate):
    cluster.apply(hourly(start_deadline=10, job={"instances": 2}))
    cluster.wait(100)
    [task] = cluster.offer(cpus=0.1)
    outage(cluster, 60)
    assert (cluster.offer(), runs(cluster)) == ([], ["running"])
    assert "past its `start_deadline`" in why(cluster)
    cluster.report(fate, task)
    cluster.wait(1)
    expected = (0, ["start_deadline"]) if fate is Report.DROPPED else (1, ["running"])
    assert (len(cluster.offer()), runs(cluster)) == expected


def test_a_waiting_run_takes_a_corrected_deadline(cluster):
    cluster.apply(hourly(start_deadline="10m"))
    cluster.wait(600)
    cluster.apply(hourly(start_deadline="20m"))
    cluster.wait(699)
    assert runs(cluster) == ["pending"]
    cluster.wait(1)
    assert runs(cluster) == ["start_deadline"]


def test_a_job_expires_after_its_last_run_and_its_file_does_not_run_it_again(cluster):
    spec = batch(expire_after="1h")
    cluster.report(Report.FAILED, *cluster.start(spec))
    cluster.wait(3_000)
    cluster.do(requests.Trigger("work"))
    cluster.wait(3_000)
    finish(cluster)
    assert "it is deleted in 1h" in why(cluster)
    outage(cluster, 3_599)
    assert cluster.job("work").expires_at.timestamp() == cluster.now + 1
    cluster.wait(1.1)
    with pytest.raises(NotFound, match="has expired; its last run succeeded"):
        find_job(cluster.standby, "work")
    assert [*cluster.state.attempts, *cluster.state.runs, *cluster.state.versions] == []

    assert "comes back with the result" in " ".join(cluster.plan(spec).notes)
    assert "runs again" in " ".join(cluster.plan(batch(expire_after="2h")).notes)
    job = cluster.apply(spec)
    assert (job["change"], job["run"], cluster.offer()) == ("unchanged", 2, [])
    cluster.wait(3_601)
    assert not cluster.state.jobs


def test_a_job_with_parameters_is_forgotten_with_their_values(cluster):
    cluster.apply(spec := batch(expire_after=60, params={"CUSTOMER": None}))
    cluster.do(requests.Trigger("work", params={"CUSTOMER": "acme"}))
    finish(cluster)
    cluster.wait(61)
    assert b"acme" not in cluster.state.expired_jobs["work"].SerializeToString()
    job = cluster.apply(spec)
    assert (job["change"], job["run"], cluster.offer()) == ("created", None, [])


def test_a_job_that_has_never_run_does_not_expire(cluster):
    cluster.apply(batch(expire_after=1, params={"CUSTOMER": None}))
    cluster.wait(1_000)
    assert cluster.job("work").expires_at is None


def test_a_chain_expires_from_its_end_once_its_schedule_is_over(cluster):
    cluster.apply(batch("tail", after=["work"], expire_after=600))
    cluster.apply(hourly(until=iso(3_700), job={"expire_after": 60}))
    for wait_s in (100, 3_600):
        cluster.wait(wait_s)
        finish(cluster)
        finish(cluster)
    cluster.wait(599)
    assert runs(cluster, "tail") == ["succeeded"] * 2
    assert "does not expire while other jobs run after it: tail" in why(cluster)
    cluster.wait(62)
    assert list(cluster.state.expired_jobs) == ["tail", "work"]


def test_nothing_expires_in_a_pause(cluster):
    cluster.report(Report.FINISHED, *cluster.start(batch(expire_after=10)))
    cluster.do(requests.SetPaused(True))
    cluster.wait(100)
    assert "work" in cluster.state.jobs
    cluster.do(requests.SetPaused(False))
    cluster.wait(11)
    assert "work" not in cluster.state.jobs
