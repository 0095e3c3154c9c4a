"""Each instant of a schedule, and each run of a predecessor, gives one run or one skip."""

import pytest

from hasched.ha.mesos.session_events import Unsubscribed
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import batch


def minutely(name="work", **schedule):
    return batch(name, schedule={"cron": "* * * * *", **schedule})


def runs(cluster, name="work"):
    found = (cluster.run(name, number) for number in sorted(cluster.standby.index.jobs[name].runs))
    return [run.reason or run.state for run in found]


def finish(cluster, report=Report.FINISHED):
    cluster.report(report, *cluster.offer())


def test_a_scheduled_job_waits_for_its_instant_and_gives_it_to_the_task(cluster):
    began = cluster.now
    job = cluster.apply(minutely())
    assert (job["state"], cluster.offer()) == ("scheduled", [])
    cluster.wait(59.9)
    cluster.fail_over()
    cluster.wait(0.2)
    cluster.now -= 30  # the next leader's clock is slow
    cluster.fail_over()
    cluster.wait(40)
    finish(cluster)
    assert [launch.scheduled_at for launch in cluster.launches()] == [began + 60]
    job = cluster.job("work")
    assert (job.state, job.last_run) == ("scheduled", "succeeded")
    assert job.next_run_at.timestamp() == began + 120


@pytest.mark.parametrize(
    ("overlap", "expected", "launched"),
    [
        ("skip", ["running", "overlap"], 0),
        ("allow", ["running", "running"], 1),
        ("queue", ["running", "pending"], 0),
        ("replace", ["superseded", "pending"], 0),
    ],
)
def test_overlap(cluster, overlap, expected, launched):
    cluster.apply(minutely(overlap=overlap))
    cluster.wait(61)
    [first] = cluster.offer()
    cluster.wait(60)
    assert (len(cluster.offer()), runs(cluster)) == (launched, expected)
    assert set(cluster.kills()) == ({first} if overlap == "replace" else set())
    cluster.report(Report.KILLED if overlap == "replace" else Report.FINISHED, first)
    assert len(cluster.offer()) == (expected[1] == "pending")


@pytest.mark.parametrize(
    ("missed", "expected"),
    [
        ("run-once", ["missed", "missed", "pending"]),
        ("skip", ["missed"] * 3),
        ("run-all", ["pending"] * 3),
    ],
)
def test_missed(cluster, missed, expected):
    cluster.apply(minutely(cron="0 * * * *", missed=missed))
    cluster.now += 3.5 * 3600
    cluster.fail_over()
    assert runs(cluster) == expected
    assert len(cluster.offer()) == ("pending" in expected)


def test_a_pause_holds_back_the_stop_of_a_run_that_was_just_replaced(cluster):
    cluster.apply(minutely(overlap="replace"))
    cluster.wait(61)
    [task] = cluster.offer()
    cluster.now += 60
    # An edit first handles the instants that are due, so the pause comes before any rank's review.
    edit = requests.Apply("work", minutely(overlap="replace", missed="skip"))
    cluster.step(requests.Request(edit, "a"), requests.Request(requests.SetPaused(True), "b"))
    cluster.wait(1)
    assert (runs(cluster)[0], cluster.kills()) == ("superseded", [])
    cluster.do(requests.SetPaused(False))
    assert cluster.kills() == [task]


def test_a_stopped_job_records_skips_which_push_out_no_real_run(cluster):
    cluster.apply(minutely())
    cluster.wait(61)
    finish(cluster)
    cluster.do(requests.Stop("work"))
    cluster.now += 300 * 60
    cluster.fail_over()
    cluster.wait(1)
    assert runs(cluster) == ["succeeded", *["job_stopped"] * 100]
    assert cluster.standby.jobs["work"].runs == 301


def test_a_backfill_is_for_the_past_and_leaves_the_schedule_alone(cluster):
    cluster.apply(minutely())
    run = cluster.do(requests.Trigger("work", at=1_700_000_000))
    assert run["scheduled_at"] == "2023-11-14T22:13:20Z"
    assert cluster.send(requests.Trigger("work", at=cluster.now + 1))[0] == 409
    finish(cluster)
    cluster.wait(61)
    assert runs(cluster) == ["succeeded", "pending"]


def test_a_pipeline_passes_on_its_instant_and_its_failures(cluster):
    for spec in (batch("load", after=["shape"]), batch("shape", after=["work"]), minutely()):
        cluster.apply(spec)
    cluster.wait(61)
    for _ in range(3):
        finish(cluster)
        cluster.fail_over()
    cluster.wait(60)
    finish(cluster, Report.FAILED)
    assert runs(cluster, "shape") == runs(cluster, "load") == ["succeeded", "upstream_failed"]
    assert cluster.job("load").last_run == "skipped"
    assert cluster.run("load", 1).scheduled_at == cluster.run("work", 1).scheduled_at


def test_a_diamond_joins_only_runs_that_stem_from_the_same_one(cluster):
    cluster.apply(batch("join", after=["left", "right"]))
    cluster.apply(batch("left", after=["work"]))
    cluster.apply(batch("right", after=["work"]))
    cluster.apply(batch())
    cluster.do(requests.Trigger("work"))
    finish(cluster)
    tasks = {task.rpartition(".0.")[0]: task for task in cluster.offer()}
    cluster.report(Report.FINISHED, tasks["left.1"], tasks["right.2"])
    assert runs(cluster, "join") == []
    cluster.fail_over()
    cluster.report(Report.FAILED, tasks["left.2"])
    cluster.report(Report.FINISHED, tasks["right.1"])
    assert runs(cluster, "join") == ["upstream_failed", "pending"]


def test_a_cycle_across_requests_is_refused(cluster):
    cluster.apply(batch("a", after=["b"]))
    assert "does not exist" in cluster.waits("a")["after"].detail
    status, problem = cluster.send(requests.Apply("b", batch("b", after=["a"])))
    assert (status, "b -> a -> b" in problem["detail"]) == (409, True)


def test_instants_are_recorded_while_mesos_is_away(cluster):
    cluster.apply(minutely())
    cluster.feed(Unsubscribed())
    cluster.wait(125)
    assert runs(cluster) == ["pending", "overlap"]
    assert list(cluster.waits("work")) == ["no_mesos"]
