"""An agent goes silent, or an operator removes the framework."""

import pytest

from hasched import Conflict
from hasched.local.processes import wait_for
from tests.e2e.clusters import settle, view


def test_the_task_of_an_unreachable_agent_is_kept_until_it_returns(cluster, submit):
    job = submit("simulation", "batch", retries=2, replace_after="never")
    [original] = job.await_starts(1)
    [task] = job.await_states("running")

    cluster.mesos.freeze_agent(task.agent_id)
    job.await_states("unreachable")
    cluster.leader().kill()
    job.await_states("unreachable")

    cluster.mesos.thaw_agent(task.agent_id)
    job.await_states("running")
    assert job.alive() == [original]
    job.release()
    job.assert_ran_once()


def test_when_a_replaced_task_returns_exactly_one_of_the_pair_is_stopped(cluster, submit):
    job = submit("web", "service", replace_after="100ms")
    job.await_starts(1)
    [task] = job.await_states("running")

    cluster.mesos.freeze_agent(task.agent_id)
    original, replacement = job.await_starts(2)
    assert job.alive() == [original, replacement]

    cluster.mesos.thaw_agent(task.agent_id)
    stopped, _ = job.await_states("killed", "running")
    assert (stopped.id, stopped.stop_reason) == (original.task, "replaced")
    wait_for(lambda: not original.alive(), "the original to die")
    assert job.journal() == [original, replacement]
    assert replacement.alive()


def test_a_removed_framework_halts_visibly_until_reset_and_resumed(cluster, client, submit):
    job = submit("web", "service")
    [original] = job.await_starts(1)
    removed = client.cluster().framework_id
    with pytest.raises(Conflict, match="has not removed"):
        client.reset_framework()

    cluster.mesos.teardown(removed)
    wait_for(lambda: all(view(r).get("halted") for r in cluster.replicas), "all to show the halt")
    wait_for(lambda: not original.alive(), "Mesos to kill the task")

    cluster.leader().kill()
    assert "hasched framework reset" in view(cluster.leader())["halted"]
    assert [kept.name for kept in client.jobs()] == ["web"]

    mode = client.reset_framework()
    assert mode.paused
    assert mode.framework_id != removed
    for replica in cluster.replicas:
        replica.start()
    assert view(settle(cluster))["halted"] is None
    [lost] = job.await_states("lost")
    assert lost.reason == "framework_removed"
    assert job.journal() == [original]

    client.resume()
    _, successor = job.await_starts(2)
    assert job.alive() == [successor]
    assert cluster.mesos.frameworks() == [mode.framework_id]
