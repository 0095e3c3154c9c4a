"""Kills that are repeated until they land, unreachable agents, and `replace_after`."""

import pytest

from hasched.ha.mesos.session_events import MasterConfirmed
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import batch, service

DAY_S = 24 * 3600


def test_a_kill_is_repeated_by_every_leader_until_the_task_ends(cluster):
    [task] = cluster.start(service())
    cluster.do(requests.Stop("web"))
    cluster.wait(2 + 4 + 8)
    assert cluster.kills() == [task] * 4
    cluster.subscribe()
    assert cluster.kills() == [task]
    cluster.fail_over()
    assert cluster.kills() == [task]
    cluster.report(Report.KILLED, task)
    cluster.wait(600)
    assert (cluster.kills(), cluster.task(task).reason) == ([], "job_stopped")


def test_a_kill_that_overtakes_its_launch_is_sent_again_when_the_task_runs(cluster):
    cluster.apply(batch())
    [task] = cluster.offer()
    cluster.do(requests.Stop("work"))
    assert cluster.kills() == [task]
    cluster.report(Report.RUNNING, task)
    assert cluster.kills() == [task]


def test_a_stopping_task_whose_agent_is_cut_off_dies_on_return_unreplaced(cluster):
    [task] = cluster.start(service(replace_after="10s"))
    cluster.do(requests.Stop("web"))
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(600)
    assert cluster.offer("agent-2") == []
    cluster.kills()
    cluster.report(Report.RUNNING, task, from_master=True)
    assert (cluster.kills(), cluster.task(task).stop_reason) == ([task], "job_stopped")


def test_a_task_that_returns_in_time_is_kept_and_gets_its_full_time_again(cluster):
    [task] = cluster.start(service(replace_after="60s"))
    for _ in range(2):
        cluster.report(Report.UNREACHABLE, task)
        cluster.wait(59)
        assert cluster.offer("agent-2") == []
        cluster.report(Report.RUNNING, task, from_master=True)
    cluster.wait(600)
    assert (cluster.offer("agent-2"), cluster.kills()) == ([], [])


def test_a_task_that_returns_late_is_kept_if_there_was_no_room_to_replace_it(cluster):
    [task] = cluster.start(service(replace_after="60s"))
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(600)
    assert cluster.offer("agent-2", cpus=0.01) == []
    cluster.feed(cluster.make_offer(), cluster.update(task, Report.RUNNING, from_master=True))
    assert (cluster.launched, cluster.kills()) == ([task], [])


def test_of_a_replaced_task_and_its_replacement_exactly_one_is_stopped(cluster):
    [old] = cluster.start(service(replace_after="60s"))
    cluster.report(Report.UNREACHABLE, old)
    cluster.wait(30)
    cluster.fail_over()
    cluster.report(Report.UNREACHABLE, old)
    cluster.wait(30)
    [new] = cluster.offer("agent-2")
    cluster.report(Report.RUNNING, new)
    cluster.fail_over()
    cluster.report(Report.RUNNING, old, from_master=True)
    assert set(cluster.kills()) == {old}
    cluster.report(Report.KILLED, old)
    cluster.wait(600)
    assert (cluster.task(old).reason, cluster.task(new).state) == ("replaced", "running")
    assert (cluster.offer(), cluster.kills()) == ([], [])


def test_a_late_failure_of_a_replaced_task_brings_no_third_attempt(cluster):
    [old] = cluster.start(batch(retries=5))
    cluster.report(Report.UNREACHABLE, old)
    cluster.wait(300)
    [new] = cluster.offer("agent-2")
    cluster.report(Report.FAILED, old)
    cluster.wait(600)
    assert cluster.offer() == []
    assert cluster.standby.rank("work", 1, 0).failures == 1
    cluster.report(Report.FINISHED, new)
    assert cluster.job("work").state == "succeeded"


@pytest.mark.parametrize("spec", [service(replace_after="never"), batch()], ids=["never", "batch"])
def test_a_task_that_must_not_run_twice_is_waited_for(cluster, spec):
    [task] = cluster.start(spec)
    cluster.report(Report.UNREACHABLE, task)
    cluster.now += 100 * DAY_S
    cluster.wait(60)
    assert (cluster.offer("agent-2"), cluster.task(task).state) == ([], "unreachable")


def test_abandoning_a_task_frees_its_rank_and_has_it_stopped_if_it_returns(cluster):
    [task] = cluster.start(service(replace_after="never"))
    assert cluster.send(requests.AbandonTask(task))[0] == 409
    cluster.report(Report.UNREACHABLE, task)
    assert cluster.do(requests.AbandonTask(task))["reason"] == "abandoned"
    cluster.wait(1)
    assert len(cluster.offer("agent-2")) == 1
    cluster.report(Report.RUNNING, task, from_master=True)
    assert cluster.kills() == [task]


def test_a_rank_with_no_retry_left_fails_after_replace_after(cluster):
    [task] = cluster.start(batch(replace_after="60s"))
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(60)
    assert (cluster.job("work").state, cluster.offer()) == ("failed", [])
    assert cluster.kills() == [task]


def test_a_deleted_jobs_unreachable_task_keeps_its_record_until_mesos_forgets_it(cluster):
    [task] = cluster.start(service())
    cluster.report(Report.UNREACHABLE, task)
    cluster.do(requests.Delete("web"))
    cluster.wait(300)
    cluster.fail_over()
    assert (cluster.standby.jobs, cluster.kills()) == ({}, [task])
    cluster.now += 14 * DAY_S
    cluster.wait(60)
    assert cluster.standby.index.jobs == {}


def test_a_deposed_masters_word_replaces_nothing(cluster):
    [task] = cluster.start(service(replace_after="1s"))
    cluster.subscribe("deposed")
    cluster.report(Report.UNREACHABLE, task, from_master=True)
    cluster.wait(60)
    assert cluster.offer("agent-2") == []
    cluster.feed(MasterConfirmed(cluster.ticket))
    assert len(cluster.offer("agent-2")) == 1


@pytest.mark.parametrize("change", ["subscribe", "fail_over"])
def test_a_new_stream_asks_before_it_replaces(cluster, change):
    [task] = cluster.start(service(replace_after="1s"))
    cluster.report(Report.UNREACHABLE, task, from_master=True)
    cluster.wait(60)
    getattr(cluster, change)()
    assert cluster.offer("agent-2") == []
    cluster.report(Report.UNREACHABLE, task, from_master=True)
    assert len(cluster.offer("agent-2")) == 1
