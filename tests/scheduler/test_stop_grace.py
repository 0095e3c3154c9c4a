"""Every way of stopping a task gives it the job's present `stop_grace`."""

import pytest

from hasched.ha.tasks.calls import Kill, ShutDownExecutor
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import batch, service

CHECK = {"command": "well", "failures": 2}


def graces(cluster):
    return {kill.grace_s for kill in cluster.take(Kill)}


@pytest.mark.parametrize(
    "request_",
    [
        requests.Stop("web", None),
        requests.Restart("web"),
        requests.Scale("web", 0),
        requests.Delete("web", False),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_kill_carries_the_grace_that_was_set_after_the_launch(cluster, request_):
    cluster.start(service(stop_grace="1s"))
    cluster.wait(60)
    cluster.apply(service(stop_grace="30s"))
    cluster.do(request_)
    assert graces(cluster) == {30}


def test_docker_is_given_whole_seconds(cluster):
    cluster.start(service(stop_grace="500ms", container={"image": "web"}))
    cluster.do(requests.Stop("web", None))
    assert graces(cluster) == {1}


@pytest.mark.parametrize("paused", [False, True])
def test_the_leader_stops_an_overdue_task_before_mesos_would(cluster, paused):
    [task] = cluster.start(batch(timeout="1m", stop_grace="1s"))
    cluster.apply(batch(timeout="1m", stop_grace="30s"))
    if paused:
        cluster.do(requests.SetPaused(True))
    cluster.wait(59)
    assert graces(cluster) == set()
    cluster.wait(1)
    assert graces(cluster) == {30}

    cluster.report(Report.KILLED, task, exit_code=0)
    assert (cluster.task(task).state, cluster.task(task).reason) == ("failed", "timed_out")


def test_the_leader_stops_an_unhealthy_task_before_mesos_would(cluster):
    [task] = cluster.start(batch(health=CHECK, stop_grace="1s"))
    cluster.apply(batch(health=CHECK, stop_grace="30s"))
    for healthy in (False, True, False):
        cluster.report(Report.RUNNING, task, healthy=healthy)
    cluster.fail_over()
    cluster.report(Report.RUNNING, task, healthy=False, from_master=True)
    assert graces(cluster) == set()
    cluster.report(Report.RUNNING, task, healthy=False)
    assert graces(cluster) == {30}

    cluster.report(Report.KILLED, task)
    assert (cluster.task(task).reason, cluster.run("work", 1).state) == ("unhealthy", "failed")


def test_a_task_that_has_been_signalled_is_not_signalled_again_within_its_grace(cluster):
    [task] = cluster.start(service(stop_grace="30s"))
    cluster.do(requests.Stop("web", None))
    cluster.report(Report.KILLING, task)
    assert cluster.kills() == [task]
    cluster.wait(10)
    cluster.fail_over()
    cluster.wait(19)
    assert cluster.kills() == []
    cluster.wait(60)
    assert task in cluster.kills()


def test_an_executor_that_ignores_a_kill_is_shut_down_after_the_grace(cluster):
    [task] = cluster.start(service(command=None, executor={"command": "work"}, stop_grace="20s"))
    cluster.do(requests.Stop("web", None))
    cluster.wait(21)
    assert cluster.take(ShutDownExecutor) == []
    cluster.wait(1)
    assert [call.executor_id for call in cluster.take(ShutDownExecutor)] == [task]


def test_a_shared_executor_with_a_stuck_task_gets_no_more_so_that_it_can_exit(cluster):
    executor = {"command": "work", "shared": True}
    stuck, other = cluster.start(batch(command=None, executor=executor, instances=3, parallelism=2))
    shared = cluster.task(stuck).executor_id
    cluster.do(requests.KillTask(stuck))
    cluster.wait(15)
    assert cluster.take(ShutDownExecutor) == []

    cluster.report(Report.FINISHED, other)
    [last] = cluster.offer(executor_ids={shared})
    assert cluster.task(last).executor_id != shared
