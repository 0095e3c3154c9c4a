"""The drill for a guarantee that preemption cannot win back."""

import getpass

from hasched.local.processes import wait_for
from tests.runbooks.runbook import drill


@drill("guarantee-unmet")
def test_work_that_is_not_preemptible_fills_the_cluster(runbook, site, client, submit):
    agents = client.agents().agents
    whole_agent = {"cpus": agents[0].total["cpus"], "mem": 32}
    submit("hog", "service", instances=len(agents), resources=whole_agent).await_starts(len(agents))
    allowed = {"users": [getpass.getuser()], "roles": ["hasched"], "host_access": True}
    client.apply_namespace({"name": "till", "guarantee": {"cpus": 1}, **allowed})
    submit("web", "service", namespace="till")
    site.await_metric("hasched_namespace_guarantee_unmet", [1], namespace="till")

    runbook.run("Diagnosis", NAMESPACE="till", shows=["no running task is preemptible"])
    runbook.run("Mitigation", JOB="hog", INSTANCES=str(len(agents) - 1))

    wait_for(lambda: client.job("web@till").state == "running", "the guaranteed task")
    runbook.run("Confirm recovery", shows=["false"])
    assert site.metric("hasched_namespace_guarantee_unmet", namespace="till") == [0]
    client.delete("web@till")
    wait_for(lambda: not client.namespace_status("till").jobs, "the job to be deleted")
    client.delete_namespace("till")
