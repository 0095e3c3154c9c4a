"""A real ZooKeeper ensemble forms from one job file, and keeps its data and its quorum."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from threading import Event

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import ConnectionLoss, NodeExistsError, SessionExpiredError

from hasched import Client, load_jobs
from hasched.errors import Conflict
from hasched.local.processes import wait_for
from hasched.spec.job import parse_job
from tests.e2e.clusters import hasched, running_cluster, settle

EXAMPLE = Path(__file__).parents[2] / "examples" / "zookeeper.yaml"
MOST_WRITES = 20_000

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@contextmanager
def session(hosts):
    retry = {"max_tries": -1, "delay": 0.1, "max_delay": 0.5}
    zk = KazooClient(hosts, timeout=60, connection_retry=retry)
    zk.start(timeout=120)
    try:
        yield zk
    finally:
        zk.stop()
        zk.close()


@contextmanager
def steady_writes(zk):
    """Yields the list of the nodes whose writes were acknowledged."""
    written, done = [], Event()

    def write():
        while len(written) < MOST_WRITES and not done.wait(0.05):
            with suppress(ConnectionLoss, SessionExpiredError):
                with suppress(NodeExistsError):  # the answer to the last try was lost
                    zk.create_async(f"/notes/{len(written)}").get(timeout=120)
                written.append(str(len(written)))

    zk.create("/notes")
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            yield written
        finally:
            done.set()
        writer.result()


def members(client):
    tasks = [task for task in client.tasks("zk") if task.state == "running"]
    return [f"{task.host}:{task.ports['client']}" for task in tasks]


def wait_for_more(written):
    count = len(written)
    wait_for(lambda: len(written) > count + 5, "more writes to be acknowledged", timeout=120)


def test_an_ensemble_takes_writes_through_an_update_a_leader_kill_and_maintenance(tmp_path):
    [job] = load_jobs(EXAMPLE)
    changes = {"env": job.env | {"REVISION": "2"}, "volumes": [{"path": "data", "size": 300}]}
    changes["ports"] = [*job.ports, "metrics"]
    with running_cluster(tmp_path, agents=3) as cluster, Client(cluster.urls, timeout=60) as client:
        leader = settle(cluster)
        client.apply(job)
        assert client.wait("zk", timeout=240).state == "running"
        addresses = members(client)
        assert len(client.tasks("zk")) == len(addresses) == 3

        with session(",".join(addresses)) as zk, steady_writes(zk) as written:
            session_id = zk.client_id
            wait_for_more(written)
            client.apply(parse_job(job.normal_form() | changes))
            wait_for(lambda: len(client.tasks("zk")) > 3, "the first replacement", timeout=120)
            leader.kill()
            assert client.wait("zk", timeout=300).rollout.state == "complete"
            wait_for_more(written)

            # One member was down at a time, in rank order, and each came back where it was.
            second = [task for task in client.tasks("zk") if task.version == 2]
            ended = {task.rank: task.ended_at for task in client.tasks("zk") if task.version == 1}
            assert [task.rank for task in second] == [0, 1, 2]
            assert all(one.started_at < ended[other.rank] for one, other in pairwise(second))
            assert members(client) == addresses
            assert [volume.sizes for volume in client.volumes("zk")] == [{"data": 300}] * 3

            hasched(cluster, "stop", "zk", "--rank", "1")
            wait_for(lambda: client.job("zk").counts.stopped, "rank 1 to stop")
            with pytest.raises(Conflict, match="max_unavailable"):
                client.stop("zk", rank=2)
            wait_for_more(written)
            hasched(cluster, "start", "zk", "--rank", "1")
            assert client.wait("zk", timeout=240).counts.ready == 3
            assert zk.client_id == session_id

        # With all members stopped at once, only their volumes hold the data.
        client.stop("zk")
        wait_for(lambda: all(task.ended_at for task in client.tasks("zk")), "all to stop")
        client.start("zk")
        assert client.wait("zk", timeout=240).counts.ready == 3
        for address in addresses:
            with session(address) as zk:
                zk.sync("/notes")
                assert set(zk.get_children("/notes")) >= set(written)

        client.delete("zk", purge=True)
        wait_for(lambda: not client.volumes("zk"), "the volumes to be released", timeout=60)
