"""Clusters of real processes for tests.

HASCHED_TEST_MESOS_BIN names a directory with `mesos-master` and `mesos-agent`, which then take
the stand-in's place.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kazoo.client import KazooClient

from hasched import Client
from hasched.local.cluster import LocalCluster
from hasched.local.loopback import document_at
from hasched.local.ports import lease_free_port
from hasched.local.processes import wait_for

WATTS_PER_AGENT = 200
PORTS_PER_AGENT = 4


@contextmanager
def running_cluster(directory, *, agents, cpus=4, allow_root=True, serve_args=(), **shape):
    """Most tests' tasks use the test's private files, which under root only root can."""
    mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
    with ExitStack() as stack:
        # Leased, so that tasks can listen while other clusters run on the same machine.
        leases = [lease_free_port() for _ in range(agents * PORTS_PER_AGENT)]
        for lease in leases:
            stack.callback(lease.release)
        ports = ",".join(f"{lease.port}-{lease.port}" for lease in leases)
        cluster = LocalCluster(
            directory,
            agents=agents,
            agent_resources=f"cpus:{cpus};mem:4096;watts:{WATTS_PER_AGENT};ports:[{ports}]",
            mesos_bin=Path(mesos_bin) if mesos_bin else None,
            serve_args=[*serve_args, *(["--allow-root"] if allow_root else [])],
            **shape,
        )
        cluster.task_ports = [lease.port for lease in leases]
        yield stack.enter_context(cluster)


def hasched(cluster, *arguments):
    """Runs a command as a user would, and requires it to succeed."""
    command = [sys.executable, "-m", "hasched", "--url", ",".join(cluster.urls), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def zookeeper_session(cluster):
    """A session of its own, with the store's password."""
    password = cluster.zk_auth_file.read_text().strip()
    zk = KazooClient(cluster.zookeeper.hosts, auth_data=[("digest", password)])
    zk.start(timeout=60)
    try:
        yield zk
    finally:
        zk.stop()
        zk.close()


def view(replica):
    """The cluster as this replica sees it. Empty if it does not answer."""
    return document_at(f"{replica.url}/v1/cluster")


def settle(cluster):
    """Waits until all replicas reach one another and name one subscribed leader. Returns it."""

    def agreed_leader():
        views = [view(replica) for replica in cluster.replicas]
        whole = all(
            seen.get("subscribed")
            and seen["zookeeper"]
            and [peer["reachable"] for peer in seen["replicas"]] == [True] * len(views)
            for seen in views
        )
        if not whole or len({(seen["leader"], seen["epoch"]) for seen in views}) > 1:
            return None
        return next(replica for replica in cluster.replicas if replica.name == views[0]["leader"])

    return wait_for(agreed_leader, f"the replicas to agree (see the logs in {cluster.directory})")


def standbys(cluster, leader):
    return [replica for replica in cluster.replicas if replica is not leader]


def delete_all_jobs(cluster):
    with Client(cluster.urls, timeout=60, namespace="*") as client:
        if client.cluster().halted:
            client.reset_framework()
        client.resume()
        for job in client.jobs():
            client.delete(job.full_name, purge=True, force=True)
        wait_for(lambda: not client.jobs(), "the jobs to be deleted")
