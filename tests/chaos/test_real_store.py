"""Mistakes about the store, and sizes that strain it, while a task runs."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from kazoo.client import KazooClient

from chaos import workload
from chaos.history import CallSent, History
from chaos.real.cluster import ROOT, Cluster
from chaos.real.task_log import TaskLog
from hasched import Client
from hasched.ha.log.creation import create_store
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.local.loopback import local_authorization
from hasched.local.processes import wait_for
from hasched.web import direct_session

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, History(), takeover_after_s=30) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client([cluster.leader().url], timeout=120) as client:
        yield client


@pytest.mark.long
def test_a_wrong_path_is_an_error_and_a_replaced_store_kills_nothing(cluster, client, tmp_path):
    hosts, framework_id = cluster.ensemble.hosts, cluster.leader().status()["framework_id"]
    with TaskLog(tmp_path / "tasks.log", cluster.history) as task_log:
        client.apply(workload.job("bystander", task_log.command))
        tasks = wait_for(lambda: task_log.live_tasks("bystander"), "the task to start")

        flags = [f"--zk=zk://{hosts}/typo", f"--master={cluster.mesos.url}", "--listen=127.0.0.1:0"]
        astray = subprocess.run(
            [sys.executable, "-m", "hasched", "serve", *flags], capture_output=True, text=True
        )
        assert astray.returncode != 0
        assert "hasched init" in astray.stderr

        for replica in cluster.replicas:
            replica.kill()
        delete_store(hosts)
        asyncio.run(create_store(ZooKeeperAddress(hosts, ROOT), framework_id))
        survivor = cluster.replicas[0]
        survivor.start()
        wait_for(lambda: survivor.status().get("strays") == 1, "the stray to be reported", 120)
        # Calls go out in order, so a kill on sight of the stray would come before this launch.
        with Client([survivor.url], timeout=120) as later:
            later.apply(workload.job("newcomer", task_log.command))
        wait_for(lambda: task_log.live_tasks("newcomer"), "the next task to start")

    assert task_log.live_tasks("bystander") == tasks
    assert {call.kind for call in cluster.history.of(CallSent)} == {"launch", "acknowledge"}


def delete_store(hosts):
    zk = KazooClient(hosts)
    zk.start(60)
    zk.delete(ROOT, recursive=True)
    zk.stop()
    zk.close()


@pytest.mark.long
def test_many_small_jobs_fit_and_a_huge_one_is_refused_with_no_session_lost(cluster, client):
    def job(name, size):
        return workload.job(name, instances=0, labels={"ballast": "x" * size})

    sessions = [replica.zookeeper.session for replica in cluster.replicas]
    names = {f"small-{number}" for number in range(2000)}

    def submit(share):
        with Client([cluster.leader().url], timeout=120) as own:
            for name in sorted(names)[share::8]:
                own.apply(job(name, 2000))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(submit, range(8)))
    with direct_session() as session:
        url = f"{cluster.leader().url}/v1/jobs/huge"
        refusal = session.put(
            url, json=job("huge", 2_000_000), headers=local_authorization(url), timeout=120
        )

    assert refusal.status_code == 413
    assert {status.name for status in client.jobs()} == names
    assert [replica.zookeeper.session for replica in cluster.replicas] == sessions
