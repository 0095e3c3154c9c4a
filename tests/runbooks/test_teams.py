"""The drill for adding a team and removing it again, beside another team's running service."""

import getpass
import os

import pytest

from hasched import Denied
from hasched.api.settings import read_config
from hasched.local.processes import wait_for
from tests.runbooks.runbook import checks, drill
from tests.runbooks.test_credentials import is_refused

# The drills create no user, and only root can run a task as another.
USER = "nobody" if os.geteuid() == 0 else getpass.getuser()


@drill("add-a-team")
def test_a_team_is_added_and_removed(runbook, site, client, submit):
    def roles():
        return read_config(site.home(next(iter(site.replicas))) / "etc/hasched/hasched.toml")[
            "roles"
        ]

    web = submit("web", "service")
    servers = web.await_starts(1)
    agents = " ".join(map(site.mesos.hostname, site.mesos.agent_ids()))
    runbook.run("1. Create the Unix user", TEAM="shop", TEAM_USER=USER, AGENTS=agents)
    for _ in range(2):
        runbook.run("2. Add the Mesos role")
        assert roles() == ["hasched", "shop"]
    site.settle()
    assert "shop: created" in runbook.run("3. Define the namespace", CPUS=2, MEM="1GiB")
    runbook.run("4. Make a token")
    output = runbook.run("5. Run a first job with a secret", shows=["the secret arrived"])
    assert USER in output.splitlines()
    refusals = ["not in the namespace 'default'", "is not allowed", "has no host access"]
    output = runbook.await_success("Confirm", shows=refusals)
    assert "namespaces.users" in checks("ok", output)
    assert not [name for name in checks("warn", output) if name.startswith("namespaces")]
    assert "first@shop" in runbook.run("Diagnosis")

    token = site.token("shop")
    with site.client(token) as team:
        for name in ("web", "deleted"):
            spec = {"name": name, "namespace": "shop", "kind": "service", "command": "sleep 999"}
            team.apply(spec | {"volumes": [{"path": "data", "size": 1}]})
            team.wait(f"{name}@shop", timeout=60)
        team.delete("deleted@shop")
        wait_for(lambda: len(team.jobs()) == 2, "the job to be gone")
        assert [volume.role for volume in team.volumes()] == ["shop", "shop"]
        with pytest.raises(Denied):
            team.stop("web")

    runbook.run("1. Revoke its tokens")
    wait_for(lambda: is_refused(site, token), "the team's token to be refused")
    assert "shop: deleted" in runbook.run("2. Delete its jobs, data and secrets")
    assert [namespace.name for namespace in client.namespaces()] == ["default"]
    client.namespace = "*"
    assert client.volumes() == client.secrets() == []
    assert client.audit(job="first@shop")[0].by == "shop"
    runbook.run("3. Remove its role and its user")
    assert roles() == ["hasched"]
    site.settle()
    assert [(task.id, task.state) for task in client.tasks("web")] == [(servers[0].task, "running")]
    assert web.journal() == web.alive() == servers
