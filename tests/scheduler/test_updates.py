"""Status updates: what each report does in each state, repeats, late arrivals and strays."""

import pytest

from hasched.ha.mesos.session_events import Subscribed, Unsubscribed
from hasched.ha.tasks.calls import Acknowledge, ShutDownExecutor
from hasched.ha.tasks.status import Report
from tests.scheduler.driver import batch, service

WAYS_IN = {
    "launching": [],
    "running": [Report.RUNNING],
    "unreachable": [Report.UNREACHABLE],
    "succeeded": [Report.FINISHED],
    "failed": [Report.FAILED],
    "killed": [Report.KILLED],
    "lost": [Report.LOST],
}
LIVE = ("launching", "running", "unreachable")
# The state after each report, from each of LIVE.
AFTER = {
    Report.STAGING: "launching running launching",
    Report.STARTING: "launching running launching",
    Report.RUNNING: "running running running",
    Report.KILLING: "launching running running",
    Report.UNREACHABLE: "unreachable unreachable unreachable",
    Report.NOT_FOUND: "launching unreachable unreachable",
    Report.FINISHED: "succeeded succeeded succeeded",
    Report.FAILED: "failed failed failed",
    Report.KILLED: "killed killed killed",
    Report.DROPPED: "lost lost lost",
    Report.LOST: "lost lost lost",
}


@pytest.mark.parametrize("report", Report, ids=lambda report: report.name)
@pytest.mark.parametrize("state", WAYS_IN)
def test_every_report_in_every_state(cluster, state, report):
    cluster.apply(batch(retries=1, replace_after="never"))
    [task] = cluster.offer()
    for earlier in WAYS_IN[state]:
        cluster.report(earlier, task)
    assert cluster.task(task).state == state

    cluster.report(report, task)
    after = AFTER[report].split()[LIVE.index(state)] if state in LIVE else state
    shows_life = report.name in ("STAGING", "STARTING", "RUNNING", "KILLING")
    risen = shows_life and state not in LIVE
    assert cluster.task(task).state == after
    assert cluster.kills() == [task] * risen
    cluster.wait(1)
    assert len(cluster.offer()) == (after in ("failed", "killed", "lost") and not risen)


def test_a_repeated_update_is_acknowledged_again_but_applied_once(cluster):
    cluster.apply(batch())
    [task] = cluster.offer()
    running = cluster.update(task, Report.RUNNING)
    cluster.feed(running)
    cluster.report(Report.FINISHED, task)
    cluster.fail_over()
    commits = cluster.commits
    cluster.feed(running)
    assert cluster.take(Acknowledge) == [Acknowledge(task, "agent-1", running.uuid)]
    assert (cluster.commits, cluster.kills()) == (commits, [])


def test_an_update_without_a_uuid_is_not_acknowledged(cluster):
    cluster.apply(batch())
    [task] = cluster.offer()
    cluster.report(Report.RUNNING, task, from_master=True)
    assert (cluster.task(task).state, cluster.take(Acknowledge)) == ("running", [])


def test_an_acknowledgement_is_not_carried_over_to_a_new_stream(cluster):
    cluster.apply(batch())
    [task] = cluster.offer()
    cluster.stream += 1
    update = cluster.update(task, Report.RUNNING)
    cluster.feed(update, Unsubscribed(), Subscribed(cluster.stream, "master-1"))
    assert (cluster.task(task).state, cluster.take(Acknowledge)) == ("running", [])


def test_the_first_result_stands_and_counts_once(cluster):
    task, _ = cluster.start(batch(instances=2, retries=3))
    finished = cluster.update(task, Report.FINISHED, exit_code=0)
    cluster.feed(finished)
    cluster.fail_over()
    cluster.feed(finished)
    cluster.report(Report.FINISHED, task)
    cluster.report(Report.KILLED, task, exit_code=137)
    cluster.report(Report.RUNNING, task, from_master=True)
    cluster.wait(60)
    counts = cluster.job("work").counts
    assert (cluster.task(task).state, cluster.task(task).exit_code) == ("succeeded", 0)
    assert (counts.succeeded, counts.failed, cluster.offer()) == (1, 0, [])


def test_a_later_copy_of_the_result_may_add_the_exit_code(cluster):
    [task] = cluster.start(batch())
    cluster.report(Report.FAILED, task, from_master=True, message="Agent reregistered")
    cluster.report(Report.FAILED, task, exit_code=3, message="Command exited with status 3")
    cluster.report(Report.FAILED, task, exit_code=4, message="Something else")
    assert cluster.task(task).exit_code == 3
    assert cluster.task(task).message == "Command exited with status 3"


def test_a_task_that_has_run_never_goes_back_to_launching(cluster):
    [task] = cluster.start(service())
    cluster.report(Report.UNREACHABLE, task)
    cluster.report(Report.STARTING, task, from_master=True)
    assert (cluster.task(task).state, cluster.task(task).reason) == ("running", None)


def test_a_task_that_lives_after_its_end_is_stopped_before_its_rank_runs_again(cluster):
    [task] = cluster.start(service())
    cluster.report(Report.LOST, task)
    cluster.report(Report.RUNNING, task)
    cluster.fail_over()
    assert (cluster.kills(), cluster.task(task).stop_reason) == ([task], "returned")
    cluster.wait(60)
    assert cluster.offer() == []

    cluster.report(Report.NOT_FOUND, task)
    assert cluster.take(ShutDownExecutor) == [ShutDownExecutor(task, "agent-1")]
    cluster.report(Report.FAILED, task)
    assert (cluster.task(task).state, len(cluster.offer())) == ("lost", 1)


def test_a_stray_is_reported_and_never_touched(cluster):
    cluster.report(Report.RUNNING, "from-before-the-backup")
    cluster.report(Report.RUNNING, "from-before-the-backup", from_master=True)
    cluster.wait(3600)
    assert list(cluster.standby.strays) == ["from-before-the-backup"]
    assert sum(note.startswith("stray task") for note in cluster.notes) == 1
    assert "from-before-the-backup" in cluster.questions()

    cluster.report(Report.FINISHED, "from-before-the-backup")
    assert (list(cluster.standby.strays), cluster.kills()) == ([], [])
    assert len(cluster.take(Acknowledge)) == 2
