"""With the store gone for good, running tasks are taken back from what the master knows of them."""

import sys
from pathlib import Path

import pytest

from hasched import Client, Conflict
from hasched.local.processes import wait_for
from tests.e2e.clusters import hasched, running_cluster, settle
from tests.e2e.witness import HOLD, Witness

WORKER = Path(__file__).parents[1] / "executor/worker.py"
ACTORS = {
    "name": "actors",
    "kind": "service",
    "instances": 2,
    "data": "echo",
    "executor": {"command": [sys.executable, str(WORKER)], "shared": True},
}
KEPT = {"id", "rank", "host", "agent_id", "ports", "executor_id", "volume_id", "state", "healthy"}


def described(client):
    tasks = [task for job in ("db", "actors") for task in client.tasks(job, live=True)]
    return [task.model_dump(include=KEPT) for task in tasks]


def start_afresh(cluster, framework_id):
    [replica] = cluster.replicas
    replica.kill()
    cluster.zookeeper.wipe()
    cluster.zookeeper.start()
    hasched(cluster, "init", "--zk", cluster.zk_url, "--framework-id", framework_id)
    replica.start()
    settle(cluster)


@pytest.mark.long
def test_ports_volumes_executors_and_health_come_back_with_their_tasks(tmp_path):
    with (
        running_cluster(tmp_path / "cluster", agents=1, replicas=1) as cluster,
        Client(cluster.urls, timeout=60) as client,
    ):
        script = 'echo "$HASCHED_TASK_ID" >> data/book; cat data/book' + HOLD
        keys = {"ports": ["sql"], "volumes": [{"path": "data", "size": 8}], "stop_delay": 0}
        health = {"command": "true", "interval": "1s"}
        db = Witness(client, tmp_path, "db", "service", script, health=health, **keys)
        unwanted = Witness(client, tmp_path, "unwanted", "service")
        for spec in (db.spec, ACTORS, unwanted.spec):
            client.apply(spec)
        for name in ("db", "actors", "unwanted"):
            client.wait(name, timeout=60)
        before, [volume] = described(client), client.volumes()

        start_afresh(cluster, client.cluster().framework_id)
        client.pause()
        wait_for(lambda: len(client.strays()) == 4, "the strays to be reported")
        client.apply(db.spec)
        client.apply(ACTORS)
        result = client.adopt_strays(stray.id for stray in client.strays())
        assert list(result.refused) == [unwanted.journal()[0].task]
        hasched(cluster, "strays", "kill", "--yes")
        client.resume()

        wait_for(lambda: described(client) == before, "the tasks to be as they were")
        wait_for(lambda: not unwanted.alive(), "the unwanted one to end")
        assert db.alive() == db.journal()
        first = before[0]["id"]
        assert f"{first}\n" in client.output(first).text
        with pytest.raises(Conflict, match="count of this task's messages"):
            client.send(before[1]["id"], "hello")

        client.restart("db")
        second = db.await_starts(2)[1].task
        assert f"{first}\n{second}\n" in client.output(second).text
        assert [(each.id, each.sizes) for each in client.volumes()] == [(volume.id, volume.sizes)]
        client.delete("db", purge=True)
        wait_for(lambda: not client.volumes(), "Mesos to release the volumes")
