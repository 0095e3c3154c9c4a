"""`hasched state` against running replicas, through the loss of their store."""

import json

import pytest
import requests
from click.testing import CliRunner

from hasched import Client
from hasched.cli import main
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.local.loopback import ask, local_authorization
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster, settle, standbys, zookeeper_session


def state(*words):
    result = CliRunner().invoke(main, ["state", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(*source):
    return state("dump", *source).splitlines()[1:]


def delete_store(operator, address):
    def leaves_first(path):
        for child in operator.get_children(path):
            yield from leaves_first(f"{path}/{child}")
        yield path

    def deleted():
        """At one stroke, or the standby could take over halfway through."""
        transaction = operator.transaction()
        for path in leaves_first(address.path):
            transaction.delete(path)
        transaction.commit()
        return not operator.exists(address.path)

    wait_for(deleted, "the store to be deleted")


@pytest.fixture
def cluster(tmp_path):
    arguments = ["--takeover-after", "60s"]
    with running_cluster(tmp_path / "cluster", agents=1, replicas=2, serve_args=arguments) as up:
        yield up


def test_replicas_outlive_their_store_and_take_up_its_restoration(cluster, tmp_path):
    leader = settle(cluster)
    [standby] = standbys(cluster, leader)
    zk, routine, last = cluster.zk_url, tmp_path / "routine", tmp_path / "last"
    with Client(cluster.urls, timeout=60) as client:
        client.apply({"name": "work", "kind": "batch", "command": "sleep 600"})
        [task] = wait_for(lambda: client.tasks("work", state="running"), "the task to run")
        client.pause()

        state("backup", "--zk", zk, routine)
        assert "is sound" in state("verify", "--zk", zk)
        saved = client.backup(last)
        assert not saved.latest
        assert "the store still works" in saved.doubts[0]
        assert rows(last) == rows(routine)
        last.write_bytes(ask("GET", f"{leader.url}/v1/cluster/backup", timeout=60).content)
        assert rows(last) == rows(routine)

        with zookeeper_session(cluster) as operator:
            delete_store(operator, ZooKeeperAddress.parse(zk))

        def last_copy():
            saved = json.loads(state("backup", "--url", standby.url, last, "--json"))
            return saved["latest"] and saved

        # The standby names the leader, whose copy is the one to take.
        assert wait_for(last_copy, "the replicas to miss the store")["source"] == leader.name
        assert "No job is held" in state("restore", "--zk", zk, last)

        leader = settle(cluster)
        # One that starts now must agree on the token with one that has seen both stores.
        [standby] = standbys(cluster, leader)
        standby.terminate()
        standby.start()
        assert Client(standby.url, timeout=60).jobs() == Client(leader.url).jobs()
        settle(cluster)
        status = client.cluster()
        assert (status.paused, status.framework_id) == (True, saved.framework_id)
        client.resume()
        assert [(each.id, each.state) for each in client.tasks("work")] == [(task.id, "running")]
        assert "is sound" in state("verify", "--zk", zk)

    # With ZooKeeper dead, the leader takes this request and can never commit it.
    cluster.zookeeper.wipe()
    with pytest.raises(requests.Timeout):
        requests.post(
            f"{leader.url}/v1/cluster/pause", headers=local_authorization(leader.url), timeout=0.3
        )
    state("backup", "--url", ",".join(cluster.urls), last)
    [mode] = [row for row in map(json.loads, rows(last)) if row["table"] == "clusters"]
    assert mode["record"]["paused"] is False
