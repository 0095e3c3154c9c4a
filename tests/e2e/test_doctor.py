"""doctor on a cluster like that of `hasched dev`."""

from hasched.local.processes import wait_for
from tests.doctor.visit import Visit, run
from tests.e2e.clusters import settle, view


def until(urls, name, result):
    def seen():
        visit = Visit("--url", ",".join(urls))
        return name in visit.names(result) and visit

    return wait_for(seen, f"doctor to give {name} as {result}")


def test_a_sound_cluster_passes_with_warnings(cluster, client):
    wait_for(lambda: run("--url", cluster.urls[0]).exit_code == 0, "doctor to pass")
    client.pause()

    seen = until(cluster.urls, "scheduling.paused", "warning")

    risks = {"zookeeper.quorum", "settings.unsafe", "scheduling.paused"}
    assert (seen.passed, seen.names("warning")) == (True, risks)
    assert Visit("--zk", cluster.zk_url, "--master", cluster.master_url).passed


def test_a_removed_framework(cluster):
    cluster.mesos.teardown(view(settle(cluster))["framework_id"])

    seen = until(cluster.urls, "scheduling.halted", "failed")

    assert "framework reset" in seen.said("scheduling.halted", "failed")
    wait_for(lambda: all(view(replica)["halted"] for replica in cluster.replicas), "all to know")
