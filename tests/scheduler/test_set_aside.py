"""An error in one job's handling troubles only that job, and users can still get rid of it."""

import json

import pytest

from hasched.ha.log.table import edit
from hasched.ha.tasks.calls import Acknowledge
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.scheduler.tasks import attempts
from tests.scheduler.driver import batch, service


@pytest.fixture(autouse=True)
def expect_faults(cluster):
    cluster.expects_faults = True


def downgrade(cluster, key, **keys):
    """Fails over to a release that does not know one of the keys of a stored spec."""
    version = edit(cluster.state.versions[key])
    version.spec_json = json.dumps(json.loads(version.spec_json) | (keys or {"from_the_future": 1}))
    cluster.state.versions.put(key, version)
    cluster.step()
    cluster.fail_over()


def records(cluster):
    """All but the events, which tell of the setting aside."""
    events = (cluster.standby.events.number, cluster.standby.milestones.number)
    return [row for row in cluster.standby.export() if row.table not in events]


@pytest.fixture
def tasks(cluster):
    """Those of a service that has been set aside."""
    tasks = cluster.start(service(instances=2))
    downgrade(cluster, "web/1")
    return tasks


def test_an_unreadable_job_is_set_aside_with_its_tasks_untouched(cluster, tasks):
    cluster.wait(3600)
    assert "cannot read version 1" in cluster.job("web").fault
    assert cluster.notes.count("job set aside") == 1
    assert cluster.kills() == []
    assert [cluster.task(task).state for task in tasks] == ["running", "running"]


@pytest.mark.parametrize(
    "value", ["sesame\0", "sesame" * 40_000, ["sesame"], {"of": "sesame"}], ids=range(4)
)
def test_a_fault_does_not_quote_a_value_of_env(cluster, value):
    """A token that may only read sees the fault, and must not see the values."""
    cluster.start(service())
    downgrade(cluster, "web/1", env={"PASSWORD": value})
    cluster.wait(3600)
    fault = cluster.job("web").fault
    assert "env.PASSWORD" in fault
    assert "sesame" not in fault


def test_other_jobs_go_on(cluster, tasks):
    cluster.report(Report.FAILED, tasks[0])
    cluster.wait(60)
    [task] = cluster.start(batch())
    cluster.report(Report.FINISHED, task)
    assert cluster.job("work").state == "succeeded"


def test_it_can_be_stopped(cluster, tasks):
    cluster.do(requests.Stop("web"))
    assert set(cluster.kills()) == set(tasks)


def test_it_can_be_deleted(cluster, tasks):
    cluster.do(requests.Delete("web"))
    assert set(cluster.kills()) == set(tasks)
    cluster.report(Report.KILLED, *tasks)
    assert cluster.state.index.jobs == {}


def test_applying_a_readable_version_mends_it(cluster, tasks):
    cluster.apply(service(instances=2))
    cluster.wait(1)
    assert (cluster.job("web").fault, cluster.job("web").state) == (None, "updating")
    assert set(cluster.kills()) == {tasks[0]}


def test_a_kill_that_a_user_asked_for_is_sent_and_repeated(cluster, tasks):
    cluster.do(requests.KillTask(tasks[0]))
    cluster.wait(2)
    assert cluster.kills() == [tasks[0], tasks[0]]


def test_an_update_that_could_not_be_applied_is_not_acknowledged(cluster, monkeypatch):
    [task] = cluster.start(batch())
    cluster.calls.clear()
    finished = cluster.update(task, Report.FINISHED)
    with monkeypatch.context() as faulty_release:
        faulty_release.setattr(attempts, "close_rank", lambda *_, **__: 1 / 0)
        cluster.feed(finished)
    assert cluster.take(Acknowledge) == []
    assert cluster.task(task).state == "running"
    assert "ZeroDivisionError" in cluster.job("work").fault

    cluster.fail_over()
    cluster.feed(finished)
    assert [call.uuid for call in cluster.take(Acknowledge)] == [finished.uuid]
    assert (cluster.job("work").state, cluster.job("work").fault) == ("succeeded", None)


def test_a_launch_that_fails_halfway_leaves_no_trace(cluster, monkeypatch):
    cluster.apply(service(instances=2))
    monkeypatch.setattr(attempts, "put", lambda *_: 1 / 0)
    before = records(cluster)
    assert cluster.offer() == []
    assert records(cluster) == before

    monkeypatch.undo()
    cluster.do(requests.Start("web"))
    assert len(cluster.offer()) == 2
