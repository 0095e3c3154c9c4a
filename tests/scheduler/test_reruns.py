"""Running a failed job again: its time, the chain after it, and how its failure shows."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import batch

TIME, OTHER_TIME = 1_700_004_600, 1_700_091_000  # the first is 2023-11-14T23:30Z
YEARLY = {"cron": "@yearly", "timezone": "Europe/Berlin"}


def states(cluster, name):
    numbers = sorted(cluster.standby.index.jobs[name].runs)
    return [cluster.run(name, number).state for number in numbers]


def times(cluster, name):
    return [run.scheduled_at for run in cluster.standby.index.jobs[name].runs.values()]


def work(cluster, failing=()):
    """Runs all that can run."""
    while tasks := cluster.offer():
        for task in tasks:
            has_failed = cluster.task(task).job in failing
            cluster.report(Report.FAILED if has_failed else Report.FINISHED, task)


@pytest.fixture
def diamond(cluster):
    return start_diamond(cluster)


def start_diamond(cluster):
    cluster.apply(batch("last", after=["join"]))
    cluster.apply(batch("join", after=["left", "right"]))
    cluster.apply(batch("left", after=["head"]))
    cluster.apply(batch("right", after=["head"]))
    cluster.apply(batch("head", schedule=YEARLY))
    cluster.do(requests.Trigger("head", TIME))
    return cluster


@pytest.mark.parametrize(
    "rerun",
    [
        requests.Trigger("right", TIME),
        requests.Trigger("right"),
        requests.Apply("right", batch("right", after=["head"], command="mended"), rerun=True),
    ],
    ids=["at", "trigger", "apply"],
)
def test_a_join_runs_once_when_its_failed_branch_is_run_again(diamond, rerun):
    work(diamond, failing=["right"])
    diamond.fail_over()
    for _ in range(2):
        diamond.do(rerun)
        work(diamond)
    assert states(diamond, "join") == states(diamond, "last") == ["skipped", "succeeded"]
    assert times(diamond, "right")[:2] == times(diamond, "last") == [TIME, TIME]


def test_a_branch_is_run_again_after_a_later_time_has_gone_through(diamond):
    work(diamond, failing=["right"])
    diamond.do(requests.Trigger("head", OTHER_TIME))
    work(diamond)
    diamond.do(requests.Trigger("right", TIME))
    work(diamond)
    assert states(diamond, "join") == ["skipped", "succeeded", "succeeded"]
    assert times(diamond, "join") == [TIME, OTHER_TIME, TIME]


def test_a_join_waits_until_each_failed_branch_has_succeeded(diamond):
    work(diamond, failing=["left", "right"])
    for name, failing in (("left", ()), ("right", ["right"]), ("right", ())):
        assert "succeeded" not in states(diamond, "join")
        diamond.do(requests.Trigger(name, TIME))
        work(diamond, failing)
    assert states(diamond, "join") == ["skipped"] * 3 + ["succeeded"]


def test_running_the_head_again_runs_each_job_once_for_the_same_time(diamond):
    work(diamond, failing=["right"])
    diamond.apply(batch("head", schedule=YEARLY), rerun=True)
    work(diamond)
    assert (states(diamond, "join"), times(diamond, "join")) == (
        ["skipped", "succeeded"],
        [TIME, TIME],
    )


def test_branches_that_are_triggered_for_different_times_are_not_joined(diamond):
    work(diamond)
    for name, time in (("left", TIME + 1), ("right", OTHER_TIME), ("right", TIME + 1)):
        diamond.do(requests.Trigger(name, time))
        work(diamond)
    assert times(diamond, "join") == [TIME, TIME + 1]


def test_jobs_with_the_same_schedule_are_joined_by_time(cluster):
    cluster.apply(batch("join", after=["a", "b"]))
    for name in "ab":
        cluster.apply(batch(name, schedule=YEARLY))
    for name in "ab":
        for time in (TIME, OTHER_TIME):
            cluster.do(requests.Trigger(name, time))
            work(cluster)
    assert times(cluster, "join") == [TIME, OTHER_TIME]


@pytest.mark.parametrize("other", [YEARLY, "@monthly"])
def test_a_join_of_two_schedules_runs_for_a_rerun_but_not_early_for_the_next_time(cluster, other):
    cluster.apply(batch("join", after=["a", "b"]))
    for name, schedule in (("a", YEARLY), ("b", other)):
        cluster.apply(batch(name, schedule=schedule))
        cluster.do(requests.Trigger(name, TIME))
    work(cluster, failing=["b"])
    for name, time in (("a", OTHER_TIME), ("b", TIME), ("b", OTHER_TIME)):
        cluster.do(requests.Trigger(name, time))
        work(cluster)
    assert states(cluster, "join") == ["skipped", "succeeded", "succeeded"]
    assert times(cluster, "join") == [TIME, TIME, OTHER_TIME]


def test_a_trigger_after_a_success_is_for_no_time(diamond):
    work(diamond)
    assert diamond.do(requests.Trigger("head"))["scheduled_at"] is None


def test_every_task_of_a_chain_is_launched_with_the_zone_of_its_head(diamond):
    work(diamond)
    assert [str(launch.timezone) for launch in diamond.launches()] == ["Europe/Berlin"] * 5


def test_a_scheduled_job_has_failed_until_a_run_succeeds(diamond):
    work(diamond, failing=["head"])
    assert diamond.job("head").state == "failed"
    diamond.do(requests.Trigger("head"))
    work(diamond)
    assert diamond.job("head").state == "scheduled"
