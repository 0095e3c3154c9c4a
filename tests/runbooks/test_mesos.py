"""Drills for faults of Mesos."""

from hasched.local.processes import wait_for
from tests.runbooks.runbook import drill


@drill("mesos-unreachable")
def test_the_master_is_down(runbook, site, submit, workload):
    site.master.terminate()
    site.await_metric("hasched_mesos_subscribed", [0, 0, 0])
    late = submit("late", "service")

    runbook.run("Diagnosis", failing=["is-active"], shows=["not subscribed to Mesos"])
    assert late.journal() == []
    runbook.run("Mitigation")

    site.await_metric("hasched_mesos_subscribed", [1, 1, 1])
    late.await_states("running")
    assert "not subscribed" not in runbook.run("Confirm recovery", shows=["subscribed"])
    workload.assert_unharmed()


@drill("framework-removed")
def test_the_framework_is_torn_down_at_the_master(runbook, site, client, submit):
    web = submit("web", "service")
    retried, unretried = submit("retried", "batch", retries=1), submit("unretried", "batch")
    originals = [start for job in (web, retried, unretried) for start in job.await_starts(1)]
    site.mesos.teardown(client.cluster().framework_id)
    site.await_metric("hasched_halted", [1, 1, 1])
    wait_for(lambda: not any(start.alive() for start in originals), "Mesos to kill the tasks")

    runbook.run("Diagnosis", shows=["Mesos has removed the framework"])
    runbook.run("1. Take a new ID")
    site.settle()
    web.await_states("lost")
    runbook.run("2. Resume")

    web.await_states("lost", "running")
    retried.await_states("lost", "running")
    assert unretried.outcome() == "failed"
    runbook.run("Confirm recovery", shows=["running", "failed"])
    assert site.metric("hasched_halted") == [0, 0, 0]
    assert web.await_starts(2)[1:] == web.alive()


@drill("unreachable-agent")
def test_one_agent_hangs_and_another_dies(runbook, site, submit):
    apart = {"constraints": ["hostname unique"], "replace_after": "never"}
    job = submit("solver", "batch", instances=2, retries=1, **apart)
    job.await_starts(2)
    hung, dead = job.await_states("running", "running")
    site.mesos.freeze_agent(hung.agent_id)
    site.mesos.lose_agent(dead.agent_id)
    site.await_metric("hasched_tasks", [2], state="unreachable")

    seen = runbook.run("Diagnosis", JOB=job.name, shows=["agent unreachable"])
    assert hung.id in seen
    assert dead.id in seen
    runbook.run("If the host is alive", HOST=hung.host)
    runbook.run("If the host is dead", TASK=dead.id, shows=["lost"])

    job.await_states("running", "lost", "running")
    assert hung.id not in runbook.run("Confirm recovery")
    assert site.metric("hasched_tasks", state="unreachable") == [0]
    job.await_starts(3)
    job.release()
    assert job.outcome() == "succeeded"
    assert (job.ranks("start"), job.ranks("end")) == ([0, 1, 1], [0, 1])
    # Or a later drill's restore would find its task as a stray.
    site.mesos.mark_agent_gone(dead.agent_id)
