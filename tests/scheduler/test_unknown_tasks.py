"""When a launch counts as never started, and the ways in which a master's "gone" can be wrong."""

import pytest

from hasched.ha.mesos.session_events import MasterConfirmed
from hasched.ha.tasks.calls import ShutDownExecutor
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import batch


@pytest.fixture
def task(cluster):
    """Just launched, for a job with no retries."""
    cluster.apply(batch())
    [task] = cluster.offer()
    return task


def say_gone_twice(cluster, task):
    cluster.report(Report.NOT_FOUND, task)
    cluster.wait(2)
    cluster.report(Report.NOT_FOUND, task)


def test_launches_that_the_master_refuses_use_no_retry(cluster, task):
    for _ in range(10):
        cluster.report(Report.DROPPED, task)
        assert cluster.task(task).reason == "never_started"
        [task] = cluster.offer()
    cluster.report(Report.FINISHED, task)
    assert (cluster.job("work").state, len(set(cluster.launched))) == ("succeeded", 11)


@pytest.mark.parametrize(
    "reports",
    [[Report.LOST], [Report.STARTING, Report.DROPPED], [Report.UNREACHABLE, Report.DROPPED]],
    ids=["lost", "dropped after an update", "dropped after a partition"],
)
def test_the_loss_of_a_task_that_may_have_run_uses_a_retry(cluster, task, reports):
    for report in reports:
        cluster.report(report, task)
    assert (cluster.job("work").state, cluster.offer()) == ("failed", [])


def test_a_launch_that_died_with_its_leader_is_placed_again_under_a_new_id(cluster, task):
    cluster.fail_over()
    assert cluster.questions() == [task]
    cluster.report(Report.NOT_FOUND, task)
    cluster.report(Report.NOT_FOUND, task)
    assert cluster.offer() == []
    cluster.wait(2)
    assert cluster.questions() == [task]
    cluster.report(Report.NOT_FOUND, task)
    [again] = cluster.offer()
    assert again != task
    assert cluster.standby.rank("work", 1, 0).failures == 0


def test_gone_means_nothing_on_the_stream_that_may_still_deliver_the_launch(cluster, task):
    cluster.wait(5)
    assert cluster.questions() == [task]
    for _ in range(10):
        cluster.report(Report.NOT_FOUND, task)
        cluster.wait(1)
    assert (cluster.wants_new_stream, cluster.offer()) == (True, [])
    cluster.subscribe()
    say_gone_twice(cluster, task)
    assert len(cluster.offer()) == 1


def test_a_task_is_asked_about_for_as_long_as_a_new_master_is_silent(cluster, task):
    cluster.subscribe("master-2")
    for _ in range(20):
        cluster.wait(30)
        assert (set(cluster.questions()), cluster.offer()) == ({task}, [])
    cluster.report(Report.RUNNING, task, from_master=True)
    assert cluster.task(task).state == "running"


def test_wrong_gone_from_a_launch_that_crossed_its_agents_return(cluster, task):
    cluster.report(Report.UNREACHABLE, task)
    cluster.fail_over()
    say_gone_twice(cluster, task)
    assert cluster.offer() == []
    cluster.report(Report.RUNNING, task)
    assert (cluster.task(task).state, cluster.kills()) == ("running", [])

    cluster.do(requests.Stop("work"))
    cluster.report(Report.NOT_FOUND, task)
    assert cluster.take(ShutDownExecutor) == [ShutDownExecutor(task, "agent-1")]


def test_wrong_gone_to_a_leader_that_missed_the_partition(cluster, task):
    cluster.fail_over()
    cluster.report(Report.NOT_FOUND, task)
    cluster.wait(1)
    cluster.report(Report.STARTING, task)
    cluster.wait(1)
    say_gone_twice(cluster, task)
    assert (cluster.task(task).state, cluster.offer()) == ("unreachable", [])


def test_wrong_gone_from_a_deposed_master(cluster, task):
    cluster.subscribe("deposed")
    say_gone_twice(cluster, task)
    assert cluster.ticket
    assert cluster.offer() == []
    cluster.subscribe()
    cluster.feed(MasterConfirmed(cluster.ticket))
    assert (cluster.task(task).state, cluster.offer()) == ("launching", [])


def test_wrong_gone_after_a_removal_that_a_new_master_has_forgotten(cluster, task):
    cluster.report(Report.RUNNING, task)
    cluster.fail_over("master-2")
    say_gone_twice(cluster, task)
    cluster.feed(MasterConfirmed(cluster.ticket))
    cluster.wait(3600)
    assert (cluster.task(task).reason, cluster.offer()) == ("unknown_to_master", [])


def test_another_master_is_believed_once_it_is_confirmed_after_its_answer(cluster):
    cluster.apply(batch(instances=2))
    first, second = cluster.offer()
    cluster.subscribe("master-2")
    say_gone_twice(cluster, first)
    ticket = cluster.ticket
    say_gone_twice(cluster, second)
    cluster.feed(MasterConfirmed(ticket))
    assert [cluster.task(task).state for task in (first, second)] == ["lost", "launching"]
    cluster.feed(MasterConfirmed(cluster.ticket))
    assert len(cluster.offer()) == 2


def test_a_sign_of_life_voids_a_confirmation_that_is_on_its_way(cluster, task):
    cluster.subscribe("master-2")
    say_gone_twice(cluster, task)
    cluster.feed(cluster.update(task, Report.STAGING), MasterConfirmed(cluster.ticket))
    assert (cluster.task(task).state, cluster.offer()) == ("launching", [])


def test_a_launch_that_starts_after_all_is_stopped_and_its_replacement_kept(cluster, task):
    cluster.fail_over()
    say_gone_twice(cluster, task)
    [again] = cluster.offer("agent-2")
    cluster.report(Report.RUNNING, task, again)
    assert (cluster.kills(), cluster.task(again).state) == ([task], "running")
