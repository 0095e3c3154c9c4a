"""`ready` decides traffic, rollouts and `needs`. Only `health` decides life."""

import pytest

from hasched.ha.tasks.status import Report, read_update
from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.model import requests
from hasched.scheduler.model.inputs import ReadinessChanged
from tests.scheduler.driver import batch, service
from tests.scheduler.test_why import text_of, why

PORTS = [(31000, 31010)]
HEALTH = {"command": "well", "failures": 2}


def web(**keys):
    return service("job", **{"ports": ["http"], "ready": {"http": "/up"}, "stop_delay": 0} | keys)


def start(cluster, spec, **said):
    cluster.apply(spec)
    cluster.report(Report.KILLED, *cluster.kills())
    tasks = cluster.offer(ports=PORTS)
    cluster.report(Report.RUNNING, *tasks, **said)
    return tasks


def test_a_task_is_ready_only_while_it_passes_both_checks_and_lives_on_when_unready(cluster):
    [task] = start(cluster, web(health=HEALTH), healthy=True)
    assert (cluster.task(task).ready, cluster.task(task).ready_problem) == (False, "no result")
    cluster.feed(ReadinessChanged(task, ""))
    cluster.fail_over()
    assert (cluster.task(task).ready, cluster.task(task).ready_problem) == (True, None)
    cluster.report(Report.RUNNING, task, healthy=False)
    assert not cluster.task(task).ready

    cluster.report(Report.RUNNING, task, healthy=True)
    cluster.feed(ReadinessChanged(task, "status 503"))
    cluster.wait(3600)
    assert (cluster.task(task).ready, cluster.kills()) == (False, [])
    assert "GET /up on port http (agent-1.test:31000): status 503" in text_of(why(cluster))


def test_a_dependent_waits_for_the_ready_check(cluster):
    [task] = start(cluster, web())
    cluster.apply(batch(needs=["job"]))
    assert cluster.offer() == []
    cluster.feed(ReadinessChanged(task, ""))
    assert cluster.offer()


def test_a_rollout_relies_on_a_task_only_min_ready_after_its_latest_pass(cluster):
    [old] = start(cluster, web())
    cluster.feed(ReadinessChanged(old, ""))
    cluster.wait(60)
    [new] = start(cluster, web(command="new", update={"max_unavailable": 0}))
    for problem, seconds in [("status 503", 60), ("", 9), ("status 503", 1), ("", 9.9)]:
        cluster.feed(ReadinessChanged(new, problem))
        cluster.wait(seconds)
    assert cluster.kills() == []
    cluster.wait(0.2)
    assert cluster.kills() == [old]


def test_a_version_that_is_never_ready_is_rolled_back_and_why_says_so(cluster):
    [old] = start(cluster, web())
    cluster.feed(ReadinessChanged(old, ""))
    cluster.wait(60)
    update = {"max_unavailable": 0, "deadline": "20s", "rollback": True}
    [new] = start(cluster, web(command="new", update=update))
    cluster.feed(ReadinessChanged(new, "status 500"))
    cluster.wait(40)
    assert set(cluster.kills()) == {new}
    cluster.report(Report.KILLED, new)
    cluster.wait(5)
    assert "did not pass its ready check, GET /up" in text_of(why(cluster))


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_late_verdict_changes_nothing(cluster, has_ended):
    [task] = start(cluster, web())
    cluster.do(requests.KillTask(task))
    cluster.report(Report.KILLED, *[task] * has_ended)
    commits = cluster.commits
    cluster.feed(ReadinessChanged(task, ""), ReadinessChanged("forgotten", ""))
    assert cluster.commits == commits


def test_why_says_how_much_of_the_stop_delay_is_left(cluster):
    [task] = start(cluster, web(ready=None, stop_delay="30s"))
    cluster.do(requests.KillTask(task))
    cluster.wait(10)
    assert "out of discovery, with 20s of `stop_delay` left" in text_of(why(cluster))


def test_mesos_reports_a_command_and_the_health_that_it_repeats_is_no_new_failure(cluster):
    def report(exit_code, **status):
        said = mesos.TaskStatus(state=mesos.TASK_RUNNING, **status)
        said.task_id.value, said.agent_id.value = task, "agent-1"
        said.check_status.command.CopyFrom(mesos.CheckStatusInfo.Command(exit_code=exit_code))
        cluster.feed(read_update(said))
        return cluster.task(task).ready_problem

    [task] = start(cluster, web(ready={"command": "up"}, health=HEALTH), healthy=False)
    changed = {"reason": mesos.TaskStatus.REASON_TASK_CHECK_STATUS_UPDATED, "healthy": False}
    assert report(3, uuid=b"1", **changed) == "exit code 3"
    assert report(0, uuid=b"2", **changed) is None
    assert report(None, uuid=b"3", **changed) == "no result"
    assert cluster.kills() == []
    assert report(0, healthy=True) is None  # in answer to a reconciliation
    assert cluster.task(task).ready
