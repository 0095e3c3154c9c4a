"""A list of jobs tells a crash from a wait."""

import pytest

from hasched import views
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.views.why.hints import hint
from tests.scheduler.driver import batch, service
from tests.scheduler.waiting_jobs import PORTS, fail


def hint_of(cluster, name="web"):
    return hint(cluster.view, views.job_status(cluster.view, cluster.state.jobs[name]))


def test_a_service_from_its_first_wait_to_its_recovery(cluster):
    cluster.apply(service(needs=["db"]))
    assert hint_of(cluster) == "needs db"
    cluster.apply(service(ports=["http"], health={"http": "/"}))
    assert hint_of(cluster) == "awaits room"
    for _ in range(2):
        fail(cluster, *cluster.offer(ports=PORTS), code=3)
        cluster.wait(5)
    assert hint_of(cluster) == "failed: exit code 3, 2 times"

    cluster.apply(service(command="mended", ports=["http"], health={"http": "/"}))
    [task] = cluster.offer(ports=PORTS)
    cluster.report(Report.RUNNING, task)
    assert (hint_of(cluster), cluster.task(task).ready) == ("awaits its health check", False)
    cluster.report(Report.RUNNING, task, healthy=True)
    assert (hint_of(cluster), cluster.task(task).ready) == (None, True)
    cluster.report(Report.UNREACHABLE, task)
    assert hint_of(cluster) == "agent unreachable"


def test_a_run_that_keeps_to_its_parallelism_is_not_short_of_room(cluster):
    [task] = cluster.start(batch(instances=2, parallelism=1))
    assert hint_of(cluster, "work") is None
    fail(cluster, task, code=7)
    assert hint_of(cluster, "work") == "failed: exit code 7"
    cluster.do(requests.SetPaused(True))
    assert hint_of(cluster, "work") == "paused"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"constraints": ["rack = z"]}, "no offer fits: rack = z"),
        ({"resources": {"gpus": 1}}, "no offer fits: gpus"),
        ({"constraints": ["rack = a"], "ports": ["http"]}, "no offer fits: ports"),
    ],
)
def test_a_job_that_fits_nowhere_names_the_test_that_the_nearest_offer_failed(
    cluster, keys, expected
):
    cluster.apply(service(**keys))
    for rack in "ab":
        assert cluster.offer(rack, attributes={"rack": rack}) == []
    assert hint_of(cluster) == expected


def test_the_word_for_a_job_tells_a_stopped_run_from_a_stopped_job(cluster):
    cluster.start(batch())
    assert cluster.job("work").shown_state == "running"
    cluster.do(requests.Stop("work", run=1))
    cluster.report(Report.KILLED, *cluster.kills())
    assert (cluster.job("work").state, cluster.job("work").shown_state) == ("stopped", "idle")
    cluster.do(requests.Stop("work"))
    assert cluster.job("work").shown_state == "stopped"


def test_a_task_that_fails_its_ready_check_awaits_no_health_check(cluster):
    cluster.apply(service(ports=["http"], ready={"http": "/"}))
    cluster.report(Report.RUNNING, *cluster.offer(ports=PORTS))
    assert hint_of(cluster) == "awaits its ready check"
