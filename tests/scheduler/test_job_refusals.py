"""Requests that would leave a job unable to work are refused."""

import json

import pytest

from hasched.ha.log.table import edit
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.spec.job import parse_job
from tests.scheduler.driver import batch, service


def test_a_service_is_not_scaled_past_its_data(cluster):
    keys = {
        "name": "web",
        "kind": "service",
        "executor": {"command": "worker"},
        "data_per_rank": ["a", "b"],
    }
    cluster.apply(parse_job(keys))
    status, problem = cluster.send(requests.Scale("web", 3))
    assert (status, cluster.job("web").instances) == (409, 2)
    assert "`data_per_rank` for 2 ranks" in problem["detail"]
    assert [cluster.do(requests.Scale("web", size))["instances"] for size in (1, 2)] == [1, 2]


def test_a_rollback_to_a_stored_version_that_apply_would_refuse_is_refused(cluster):
    cluster.apply(batch(schedule="0 * * * *"))
    cluster.apply(batch(schedule="1 * * * *"))
    version = edit(cluster.state.versions["work/1"])
    version.spec_json = json.dumps({**json.loads(version.spec_json), "schedule": "*/90 * * * *"})
    cluster.state.versions.put("work/1", version)
    status, problem = cluster.send(requests.RollBack("work"))
    assert (status, "*/90" in problem["detail"], cluster.job("work").version) == (409, True, 2)


@pytest.mark.parametrize(
    "dependent",
    [service("app", needs=["db"]), batch("app", needs=["db"], schedule="@daily")],
    ids=["service", "schedule"],
)
def test_a_needed_service_is_deleted_only_by_force(cluster, dependent):
    [task] = cluster.start(service("db"))
    cluster.start(dependent)
    status, problem = cluster.send(requests.Delete("db"))
    assert (status, cluster.kills()) == (409, [])
    assert "is needed by 'app'" in problem["detail"]
    cluster.do(requests.Delete("db", force=True))
    assert cluster.kills() == [task]


def test_jobs_that_no_longer_need_it_do_not_count(cluster):
    cluster.start(service("db"))
    cluster.report(Report.FINISHED, *cluster.start(batch("finished", needs=["db"])))
    cluster.start(service("leaving", needs=["db"]))
    cluster.do(requests.Delete("leaving"))
    cluster.apply(service("edited", needs=["db"]))
    cluster.apply(service("edited"))
    assert cluster.send(requests.Delete("db"))[0] < 300


def test_a_needed_service_can_be_stopped_and_a_stopped_dependent_still_keeps_it(cluster):
    cluster.apply(service("db"))
    cluster.apply(service(needs=["db"]))
    for name in ("db", "web"):
        cluster.do(requests.Stop(name))
    assert cluster.send(requests.Delete("db"))[0] == 409


def test_a_job_that_another_runs_after_is_deleted_only_by_force(cluster):
    cluster.apply(batch("tail", after=["work"]))
    cluster.apply(batch())
    status, problem = cluster.send(requests.Delete("work"))
    assert (status, "`after` by 'tail'" in problem["detail"]) == (409, True)
    cluster.do(requests.Delete("work", force=True))
    assert list(cluster.standby.jobs) == ["tail"]
