"""The last release holds back the first namespace, and then refuses all that it would misread."""

import json

import pytest

from hasched.errors import Conflict
from hasched.local.processes import wait_for
from tests.upgrade.mixed_cluster import CHECKOUT, NAMES

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

REFUSAL = "is in format 2, and this hasched reads up to format 1; run a newer release"
WEB = {"name": "web", "kind": "service", "command": "sleep 900"}


def refuses(cluster, *words):
    return REFUSAL in " ".join(cluster.run(cluster.old, *words, fails=True).split())


def ready_task(client, job):
    wait_for(lambda: client.job(job).counts.ready, f"{job} to be ready")
    [task] = client.tasks(job)
    return task.id


@pytest.mark.parametrize("cluster", ["secured"], indirect=True)
def test_an_older_replica_is_shut_out_by_the_first_namespace(cluster):
    old, new, backup = cluster.old, CHECKOUT, cluster.directory / "backup"
    cluster.run(old, "init")
    for name, code in zip(NAMES, (new, new, old), strict=True):
        cluster.start(name, code)
    cluster.lead_with("a")
    with cluster.client("a", "b") as client:
        client.apply(WEB)
        tasks = [ready_task(client, "web")]
        with pytest.raises(Conflict, match="cannot read: c; upgrade"):
            client.apply_namespace({"name": "shop"})
        with pytest.raises(Conflict, match="cannot read: c; upgrade"):
            client.apply(WEB | {"name": "spare", "preemptible": True})
        cluster.lead_with("c")
        cluster.lead_with("a")

        # It misses the change, and wakes when no other replica is left to lead.
        cluster.replicas["c"].freeze()
        wait_for(lambda: len(client.cluster().replicas) == 2, "the session of c to end")
        client.apply_namespace({"name": "shop"})
        client.apply(WEB | {"namespace": "shop"})
        tasks.append(ready_task(client, "web@shop"))
        epoch = client.cluster().epoch
        for name in ("b", "a"):
            cluster.replicas.pop(name).kill()
        cluster.replicas["c"].thaw()
        wait_for(lambda: REFUSAL in cluster.logs(), "c to refuse the store")
        wait_for(lambda: not cluster.is_ready("c"), "c to say that it is not ready")

        for command in (["doctor", "--zk", cluster.zk_url], ["state", "backup", backup]):
            assert refuses(cluster, *command)
        assert refuses(cluster, "state", "verify")
        assert refuses(cluster, "state", "dump")

        cluster.start("a", new)
        cluster.lead_with("a")
        wait_for(lambda: len(client.cluster().replicas) == 1, "the session of b to end")
        status = client.cluster()
        assert (status.epoch, [each.name for each in status.replicas]) == (epoch + 1, ["a"])
        cluster.stop("c")
        assert refuses(cluster, *cluster.serve_words("c"))
        assert refuses(cluster, "state", "backup", "--url", cluster.urls["a"], backup)

        written = cluster.run(new, "state", "backup", "--json", "--url", cluster.urls["a"], backup)
        assert json.loads(written)["format"] == 2
        cluster.stop("a")
        cluster.zk_url += "-restored"
        assert refuses(cluster, "state", "verify", backup)
        assert refuses(cluster, "state", "restore", backup)
        cluster.run(new, "state", "restore", backup)
        assert refuses(cluster, *cluster.serve_words("c"))
        cluster.start("a", new)
        cluster.lead_with("a")
        client.resume()
        assert [ready_task(client, job) for job in ("web", "web@shop")] == tasks
        report = json.loads(cluster.run(new, "doctor", "--json", HASCHED_URL=cluster.urls["a"]))
        found = {check["name"]: check["result"] for check in report["checks"]}
        assert (found["namespaces.users"], found["namespaces.guarantees"]) == ("warning", "ok")
    assert "Traceback" not in cluster.logs()
