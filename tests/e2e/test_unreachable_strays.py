"""A store that lacks a task starts no second copy, though the task's agent is unreachable."""

import pytest

from hasched import Client
from hasched.local.processes import wait_for
from tests.e2e.clusters import hasched, running_cluster, settle
from tests.e2e.witness import Witness


@pytest.mark.long
@pytest.mark.parametrize("recovery", ["restore", "init"])
def test_a_stray_that_was_unreachable_before_the_recovery_holds_its_rank(tmp_path, recovery):
    with (
        running_cluster(tmp_path / "cluster", agents=2, replicas=1) as cluster,
        Client(cluster.urls, timeout=60) as client,
    ):
        [replica], zk, backup = cluster.replicas, cluster.zk_url, str(tmp_path / "backup")
        db = Witness(client, tmp_path, "db", "service", replace_after="never")
        client.pause()
        client.apply(db.spec)
        client.backup(backup)
        framework_id = client.resume().framework_id
        [task] = db.await_states("running")
        cluster.mesos.freeze_agent(task.agent_id)
        db.await_states("unreachable")

        replica.kill()
        cluster.zookeeper.wipe()
        cluster.zookeeper.start()
        if recovery == "restore":
            hasched(cluster, "state", "restore", "--zk", zk, backup)
        else:
            hasched(cluster, "init", "--zk", zk, "--framework-id", framework_id)
        replica.start()
        settle(cluster)
        client.apply(db.spec)
        client.resume()

        # A second copy would be launched no later than this job.
        later = Witness(client, tmp_path, "later", "batch", "note start; note end")
        client.apply(later.spec)
        later.assert_ran_once()
        assert client.tasks("db") == []
        assert [(stray.id, stray.state) for stray in client.strays()] == [(task.id, "unreachable")]

        cluster.mesos.thaw_agent(task.agent_id)
        wait_for(lambda: client.strays()[0].state == "running", "the stray to be back")
        assert [start.task for start in db.journal("start")] == [task.id]
