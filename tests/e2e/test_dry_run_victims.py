"""A dry run gets the agents' free room from the master, and names what applying then evicts."""

from hasched.local.processes import wait_for


def test_the_named_victim_is_the_one_that_is_evicted(client, submit):
    agents = client.agents().agents  # which leaves the leader with a list of idle agents
    half = {"cpus": agents[0].total["cpus"] / 2, "mem": 32}
    size = 2 * len(agents)
    spare = submit("spare", "batch", instances=size, resources=half, preemptible=True, ports=["a"])
    spare.await_starts(size)
    urgent = {"name": "urgent", "kind": "service", "command": "sleep 600", "priority": 1}
    urgent |= {"resources": half, "ports": ["http"], "stop_delay": 0}

    [victim] = client.plan(urgent).victims
    client.apply(urgent)

    wait_for(lambda: client.job("urgent").state == "running", "the claimant to start")
    evicted = {task.id: task.preempted_by for task in client.tasks("spare") if task.preempted_by}
    assert evicted == {victim.task: "urgent"}
    assert "preempted by urgent" in client.why("spare").waiting[0].detail
