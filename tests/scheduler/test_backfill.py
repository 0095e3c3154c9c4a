"""A backfill gives each time one run: in order, a few at once, and however often it is asked."""

from datetime import UTC, datetime, timedelta

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.commands.backfill_commands import outline
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import CancelBackfill, StartBackfill, Trigger
from hasched.views.backfills import backfill_status
from hasched.views.why.explanation import explain
from tests.scheduler.driver import Cluster, batch, from_snapshot
from tests.scheduler.test_recovery import restore, resume
from tests.scheduler.test_reruns import states
from tests.scheduler.test_retry import refusal

FIRST = datetime(2024, 3, 1)
DAY_S = 86_400
START = FIRST.replace(tzinfo=UTC).timestamp()


@pytest.fixture
def cluster():
    """The replicas are compared at each failover, and at the end."""
    yield (cluster := Cluster(compare_each_step=False))
    cluster.compare_replicas()


def days(count, skip=0, job="work", **keys):
    return StartBackfill(job, FIRST + timedelta(skip), FIRST + timedelta(skip + count - 1), **keys)


def day_of(cluster, task_id):
    task = cluster.state.attempts[task_id]
    return int(cluster.state.runs[f"{task.job}/{task.run}"].scheduled_at - START) // DAY_S


def work(cluster, failing=(), rounds=1_000):
    """Returns each round's tasks, as their jobs and days."""
    ran = []
    while len(ran) < rounds and (tasks := cluster.wait(1) or cluster.offer()):
        ran.append([(cluster.task(task).job, day_of(cluster, task)) for task in tasks])
        ends = (Report.FAILED if each in failing else Report.FINISHED for each in ran[-1])
        cluster.feed(*map(cluster.update, tasks, ends))
    return ran


def days_run(ran, job="work"):
    return [day for tasks in ran for name, day in tasks if name == job]


def status(cluster):
    return backfill_status(cluster.state, "work", cluster.state.jobs["work"].backfills[-1])


def test_more_times_than_a_job_has_runs_go_in_order_and_once_through_a_slow_chain():
    cluster = Cluster(compare_each_step=False, open_runs_per_job=6, ended_runs_per_job=4)
    cluster.apply(batch("load", after=["work"]))
    cluster.apply(batch(schedule="@daily"))
    cluster.do(days(20, parallelism=3))
    ran = work(cluster, rounds=5)
    cluster.fail_over()
    assert cluster.do(days(20, parallelism=3))["number"] == 1
    ran += work(cluster)
    assert days_run(ran) == days_run(ran, "load") == list(range(20))
    assert max(map(len, ran)) == 3
    assert (status(cluster).state, len(status(cluster).succeeded)) == ("succeeded", 20)
    for _ in range(12):
        cluster.do(days(20))
    cluster.do(days(10, skip=12))
    assert days_run(work(cluster)) == [20, 21]


def test_a_full_job_further_down_holds_the_backfill_up_and_loses_no_time():
    cluster = Cluster(open_runs_per_job=3)
    cluster.apply(batch("load", after=["work"]))
    cluster.apply(batch(schedule="@daily"))
    for day in (50, 51):
        cluster.do(Trigger("load", START + day * DAY_S))
    stuck = cluster.offer()
    cluster.do(days(4, parallelism=4))
    assert days_run(work(cluster), "load") == [0, 1, 2, 3]
    cluster.report(Report.FINISHED, *stuck)
    assert states(cluster, "load") == ["succeeded"] * 6


def test_the_times_are_the_schedules_in_its_zone_and_never_those_to_come(cluster):
    cluster.apply(batch(schedule={"cron": "30 2 * * *", "timezone": "Europe/Berlin"}))
    command = StartBackfill("work", datetime(2024, 3, 30), datetime(2024, 4, 1, 23, 59))
    planned = outline(cluster.view, cluster.state.jobs["work"], command)
    assert [f"{datetime.fromtimestamp(time, UTC):%d %H:%M}" for time in planned.waiting] == [
        "30 01:30",
        "31 01:00",
        "01 00:30",
    ]
    today = datetime.fromtimestamp(cluster.now, UTC)
    cluster.do(StartBackfill("work", today - timedelta(2), today + timedelta(5)))
    assert len(days_run(work(cluster))) == 2
    for first, expected in ((today - timedelta(3), 1), (today, 0)):
        cluster.do(StartBackfill("work", first, None))
        assert len(days_run(work(cluster))) == expected


def test_a_time_that_has_had_a_run_gets_another_only_when_asked(cluster):
    cluster.apply(batch("load", after=["work"]))
    cluster.apply(batch(schedule="@daily"))
    cluster.do(Trigger("work", START + DAY_S))
    work(cluster)
    cluster.do(days(5))
    cluster.do(Trigger("work", START + 4 * DAY_S))
    assert sorted(days_run(work(cluster, failing=[("work", 2), ("load", 3)]))) == [0, 2, 3, 4]
    assert (status(cluster).state, len(status(cluster).failed)) == ("failed", 2)
    cluster.do(days(5))
    assert work(cluster) == []
    cluster.do(days(5, rerun="failed"))
    assert work(cluster) == [[("work", 2)], [("load", 2)], [("load", 3)]]
    cluster.do(days(5, rerun="all"))
    ran = work(cluster, rounds=9)
    cluster.do(days(5, rerun="all"))
    assert days_run(ran + work(cluster), "load") == [0, 1, 2, 3, 4]


def test_a_time_that_is_retried_by_hand_stays_done_when_its_run_has_left_the_history():
    cluster = Cluster(ended_runs_per_job=2)
    cluster.apply(batch(params={}))
    cluster.do(days(1))
    work(cluster, failing=[("work", 0)])
    cluster.do(requests.Retry("work"))
    cluster.do(days(4, skip=1))
    work(cluster)
    cluster.do(days(5, rerun="failed"))
    assert work(cluster) == []


@pytest.mark.parametrize("overlap", ["skip", "replace"])
def test_tonights_run_takes_its_turn_and_neither_is_lost(cluster, overlap):
    cluster.apply(batch(schedule={"cron": "@daily", "overlap": overlap}))
    cluster.do(days(3, parallelism=2))
    tasks = cluster.offer()
    cluster.now += DAY_S - cluster.now % DAY_S - 1
    cluster.wait(2)
    assert (len(tasks), cluster.offer(), cluster.kills()) == (2, [], [])
    cluster.report(Report.FINISHED, *tasks)
    assert [day < 3 for day in days_run(work(cluster))] == [False, True]
    assert states(cluster, "work") == ["succeeded"] * 4


def test_each_set_of_parameters_has_its_own_times(cluster):
    cluster.apply(batch(params={"CUSTOMER": None}))
    for customer, expected in (("a", [0, 1]), ("b", [0, 1]), ("a", [])):
        cluster.do(days(2, params={"CUSTOMER": customer}))
        assert days_run(work(cluster)) == expected


@pytest.mark.parametrize("how", ["cancel", "stop", "restore"])
def test_a_backfill_that_was_cut_short_goes_on_only_when_it_is_repeated(cluster, how):
    cluster.apply(batch(schedule="@daily"))
    cluster.do(days(3))
    [task] = cluster.offer()
    assert "another backfill under way" in refusal(cluster, days(4))
    if how == "restore":
        restore(cluster, from_snapshot(cluster.state))
        resume(cluster)
    else:
        cluster.do(CancelBackfill("work") if how == "cancel" else requests.Stop("work"))
    cluster.report(Report.FINISHED, task)
    cluster.do(requests.Start("work"))
    assert (work(cluster), status(cluster).state) == ([], "cancelled")
    cluster.do(days(3))
    assert days_run(work(cluster)) == [1, 2]


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (days(1_001), "at most 1,000 times, which here reach to 2026-11-25T00:00:00"),
        (days(-1), "ends before it begins"),
        (days(1, skip=10_000), "no past time"),
        (CancelBackfill("work"), "has had no backfill"),
    ],
)
def test_refusals(cluster, command, problem):
    cluster.apply(batch(schedule="@daily"))
    assert problem in refusal(cluster, command)


def test_why_names_a_failed_time_though_the_last_run_has_succeeded(cluster):
    cluster.apply(batch(schedule="@daily"))
    cluster.do(days(3))
    work(cluster, failing=[("work", 1)])
    explanation = explain(cluster.view, cluster.state.jobs["work"])
    assert "Its last backfill failed for 2024-03-02 00:00 UTC." in explanation.notes
    assert (explanation.verdict, "--rerun failed" in explanation.next_step) == ("waiting", True)
