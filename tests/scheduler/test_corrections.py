"""An edit of a batch job reaches the runs that are stuck, and leaves the others alone."""

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import batch

TOO_LARGE = {"resources": {"cpus": 400}}
MISTAKES = [
    TOO_LARGE,
    {"role": "other"},
    {"secrets": {"KEY": "missing"}},
    {"constraints": ["hostname == nowhere"]},
    {"needs": ["missing"]},
    {"gang": True, "instances": 900},
]


def launched(cluster, **offer):
    tasks = map(cluster.task, cluster.offer(**offer))
    return [(task.run, task.rank, task.version) for task in tasks]


def test_a_corrected_schedule_runs_the_instant_that_was_stuck(cluster):
    cluster.apply(batch(schedule="* * * * *", **TOO_LARGE))
    cluster.wait(121)
    assert cluster.offer() == []
    cluster.apply(batch(schedule="* * * * *"))
    [task] = cluster.offer()
    cluster.report(Report.FINISHED, task)
    cluster.wait(60)
    assert (cluster.run("work", 1).state, launched(cluster)) == ("succeeded", [(3, 0, 2)])


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda keys: next(iter(keys)))
@pytest.mark.parametrize("gang", [False, True])
def test_a_run_that_has_started_nothing_takes_the_correction_whole(cluster, mistake, gang):
    cluster.apply(batch(**mistake))
    assert cluster.offer() == []
    cluster.fail_over()
    cluster.apply(batch(instances=2, gang=gang))
    assert launched(cluster) == [(1, 0, 2), (1, 1, 2)]
    cluster.report(Report.FINISHED, *cluster.launched)
    assert cluster.job("work").state == "succeeded"


def test_a_rollback_reaches_a_run_in_a_chain(cluster):
    cluster.apply(batch(after=["head"]))
    cluster.apply(batch(after=["head"], **TOO_LARGE))
    cluster.report(Report.FINISHED, *cluster.start(batch("head")))
    assert cluster.offer() == []
    cluster.do(requests.RollBack("work"))
    assert launched(cluster) == [(1, 0, 3)]


def test_queued_runs_take_the_edit_and_the_one_that_is_running_does_not(cluster):
    schedule = {"cron": "* * * * *", "overlap": "queue"}
    cluster.apply(batch(schedule=schedule))
    cluster.wait(61)
    [task] = cluster.offer()
    cluster.wait(120)
    cluster.apply(batch(schedule=schedule, command="better"))
    assert [cluster.run("work", number).version for number in (1, 2, 3)] == [1, 2, 2]
    cluster.report(Report.FINISHED, task)
    assert (launched(cluster), cluster.kills()) == ([(2, 0, 2)], [])


def test_ranks_that_found_no_room_take_it_and_live_tasks_are_left_alone(cluster):
    cluster.apply(batch(instances=3, constraints=["hostname unique"]))
    assert launched(cluster) == [(1, 0, 1)]
    for number in range(12):
        cluster.apply(batch(instances=3, env={"N": str(number)}))
    assert (launched(cluster), cluster.kills()) == ([(1, 1, 2), (1, 2, 2)], [])
    assert {"work/1", "work/2"} <= cluster.standby.versions.keys()


@pytest.mark.parametrize("gang", [False, True])
def test_a_retry_takes_it_at_once(cluster, gang):
    cluster.apply(batch(retries=100, gang=gang))
    for _ in range(3):
        cluster.wait(60)
        cluster.report(Report.FAILED, *cluster.offer())
    assert cluster.offer() == []
    cluster.apply(batch(retries=100, gang=gang, command="better"))
    assert launched(cluster, agent="agent-2") == [(1, 0, 2)]


def test_a_gang_can_shrink_between_its_tries(cluster):
    cluster.report(Report.FAILED, *cluster.start(batch(instances=3, gang=True, retries=1)))
    cluster.apply(batch(instances=2, gang=True, retries=1))
    tasks = cluster.offer("agent-2")
    cluster.report(Report.FINISHED, *tasks)
    assert (len(tasks), cluster.job("work").state) == (2, "succeeded")


def test_a_run_whose_host_is_gone_takes_a_new_replace_after(cluster):
    [task] = cluster.start(batch())
    cluster.report(Report.UNREACHABLE, task)
    cluster.wait(600)
    cluster.apply(batch(retries=1, replace_after="1m"))
    assert launched(cluster, agent="agent-2") == [(1, 0, 2)]


def test_a_rerun_takes_the_place_of_the_stuck_run_so_the_work_is_done_once(cluster):
    cluster.apply(batch(**TOO_LARGE))
    cluster.apply(batch(), rerun=True)
    assert (cluster.run("work", 1).reason, launched(cluster)) == ("superseded", [(2, 0, 2)])


def test_runs_that_were_each_given_their_own_version_keep_it(cluster):
    for customer in "abc":
        cluster.apply(batch(env={"CUSTOMER": customer}), rerun=True)
    assert launched(cluster) == [(1, 0, 1), (2, 0, 2), (3, 0, 3)]


def test_a_dry_run_says_which_run_takes_the_edit(cluster):
    cluster.apply(batch(**TOO_LARGE))
    assert "Run 1 goes on with version 2." in cluster.plan(batch()).notes
    assert (cluster.run("work", 1).version, cluster.offer()) == (1, [])
