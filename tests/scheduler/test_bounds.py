"""The store stays bounded, and a leader with nothing to do does nothing."""

import math

import pytest

from hasched.errors import InvalidJob
from hasched.ha.mesos.session_events import Unsubscribed
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.model.limits import Limits
from tests.scheduler.driver import Cluster, batch, service


@pytest.mark.parametrize("rounds", [10, pytest.param(100, marks=pytest.mark.long)])
def test_a_job_that_keeps_failing_leaves_a_bounded_store(rounds):
    cluster = Cluster(compare_each_step=False)
    cluster.apply(service(instances=500))
    for _ in range(rounds):
        cluster.report(Report.FAILED, *cluster.offer())
        cluster.wait(60)
        cluster.calls.clear()
    assert len(cluster.launched) == 500 * rounds
    assert len(cluster.standby.attempts) == Limits.ended_attempts_per_service
    cluster.fail_over()
    assert {cluster.task(task).attempt for task in cluster.offer()} == {rounds + 1}


def test_old_runs_and_versions_go_but_not_those_in_use():
    cluster = Cluster(ended_runs_per_job=2, versions_per_job=2, ended_attempts_per_batch_job=3)
    [slow] = cluster.start(batch(retries=1))
    for version in range(2, 8):
        cluster.apply(batch(command=f"version {version}"), rerun=True)
        cluster.report(Report.FINISHED, *cluster.offer())
    assert list(cluster.standby.runs) == ["work/1", "work/6", "work/7"]
    assert list(cluster.standby.versions) == ["work/1", "work/6", "work/7"]
    assert list(cluster.standby.attempts) == [slow, *cluster.launched[-3:]]


def test_a_task_that_may_be_running_is_never_evicted():
    cluster = Cluster(ended_attempts_per_service=1)
    risen, crashing = cluster.start(service(instances=2))
    cluster.report(Report.LOST, risen)
    cluster.report(Report.RUNNING, risen)
    for _ in range(3):
        cluster.report(Report.FAILED, crashing)
        cluster.wait(60)
        [crashing] = cluster.offer()
    assert set(cluster.standby.attempts) == {risen, *cluster.launched[-2:]}


def test_a_busy_job_does_not_push_out_the_history_of_a_quiet_one():
    cluster = Cluster(ended_attempts=8, ended_attempts_per_batch_job=4)
    [quiet] = cluster.start(batch("quiet"))
    cluster.report(Report.FINISHED, quiet)
    cluster.report(Report.FINISHED, *cluster.start(batch(instances=20)))
    assert (len(cluster.standby.attempts), cluster.task(quiet).state) == (5, "succeeded")


def test_a_full_history_loses_its_oldest_tasks_and_not_those_of_the_largest_job():
    cluster = Cluster(ended_attempts=8)
    for name, size in (("a", 2), ("b", 2), ("c", 2), ("d", 2), ("newest", 4)):
        cluster.report(Report.FINISHED, *cluster.start(batch(name, instances=size)))
        cluster.wait(1)
    assert set(cluster.standby.attempts) == set(cluster.launched[4:])


def test_a_task_that_ran_for_long_is_old_only_from_its_end_whoever_leads():
    cluster = Cluster(ended_attempts_per_batch_job=2)
    slow, quick, last = cluster.start(batch(instances=3))
    for task in (quick, slow):
        cluster.report(Report.FINISHED, task)
        cluster.wait(1)
    cluster.fail_over()
    cluster.fail_over()  # to a replica that has loaded a snapshot
    cluster.report(Report.FINISHED, last)
    assert set(cluster.standby.attempts) == {slow, last}


def test_a_long_history_is_deleted_in_slices_that_a_new_leader_finishes():
    cluster = Cluster(evictions_per_step=2)
    cluster.report(Report.FINISHED, *cluster.start(batch(instances=9)))
    cluster.do(requests.Delete("work"))
    assert len(cluster.standby.attempts) == 7
    cluster.fail_over()
    cluster.wait(1)
    assert (cluster.standby.jobs, cluster.standby.index.jobs) == ({}, {})


def test_a_task_keeps_only_its_latest_update_ids(cluster):
    [task] = cluster.start(service())
    cluster.report(Report.RUNNING, *[task] * 50)
    uuids = cluster.standby.attempts[task].update_uuids
    assert len(uuids) == Limits.update_uuids_per_attempt


@pytest.fixture
def waiting(cluster):
    """Something in each of the states that last until Mesos has more to say."""
    running, stopping, unreachable = cluster.start(service(instances=3, replace_after="never"))
    cluster.wait(2)
    cluster.report(Report.UNREACHABLE, unreachable)
    cluster.do(requests.KillTask(stopping))
    cluster.apply(batch("launching"))
    cluster.offer()
    cluster.apply(batch("impossible", resources={"cpus": 1000}))
    return running


def test_steps_that_change_nothing_write_nothing(cluster, waiting):
    commits = cluster.commits
    cluster.offer()
    cluster.report(Report.RUNNING, waiting, from_master=True)
    cluster.subscribe()
    cluster.fail_over()
    cluster.wait(600)
    assert cluster.commits == commits


def test_a_leader_that_waits_for_mesos_seldom_wakes(cluster, waiting):
    cluster.fail_over()
    cluster.wait(120)
    steps = cluster.steps
    cluster.wait(600)
    assert 0 < cluster.steps - steps <= 600 / 5


def test_a_leader_without_a_stream_sleeps(cluster, waiting):
    cluster.feed(Unsubscribed())
    cluster.calls.clear()
    cluster.wait(600)
    assert (cluster.scheduler.next_deadline, cluster.calls) == (math.inf, [])


@pytest.mark.parametrize(
    "keys",
    [
        {
            "command": None,
            "executor": {"command": "worker"},
            "data": "x" * 120_000,
            "env": {"A": "x" * 60_000},
        },
        {"env": {f"V{n}": "" for n in range(1_000)}},
        {"env": {"A": "x" * 1_000}, "command": ["echo", "$(A)" * 120]},
    ],
)
def test_a_step_launches_fewer_large_tasks_but_all_are_launched(keys):
    def first_step(**keys):
        cluster = Cluster(compare_each_step=False)
        cluster.apply(batch(instances=200, **keys))
        launched = [len(cluster.offer()) for _ in range(12)]
        assert sum(launched) == 200
        return launched[0]

    assert first_step(**keys) < 50
    assert first_step() == 200


def test_a_gang_too_large_for_one_step_is_refused():
    assert batch(instances=1_000, gang=True, ports=["a", "b"], env={"A": "x" * 10_000})
    with pytest.raises(InvalidJob, match=r"with tasks this large it has at most \d+ instances"):
        batch(
            instances=1_000, gang=True, command=None, executor={"command": "w"}, data="x" * 100_000
        )


def test_a_gang_waits_if_its_addresses_would_be_too_many(cluster):
    cluster.apply(service("db", ports=[f"p{n}" for n in range(250)]))
    cluster.report(Report.RUNNING, *cluster.offer(ports=[(1, 999)]))
    cluster.apply(batch(instances=1_000, gang=True, needs=["db"]))
    assert cluster.offer() == []
    assert "too many addresses" in cluster.waits("work")["needs"].detail
