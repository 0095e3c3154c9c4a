"""The drill for a Marathon that comes back. It leaves its site migrated, so it has its own."""

import asyncio
from contextlib import ExitStack, contextmanager

import pytest

from chaos.sim.migration import leftovers
from hasched.backup.commands import StoreLocation, read_store, restore_store
from hasched.ha.log.table import edit
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.local.processes import wait_for
from hasched.proto.records_pb2 import Migration
from hasched.web import direct_session, trusting
from tests.runbooks.runbook import checks, drill
from tests.runbooks.site import Site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    yield site
    site.close()


def mark_as_migrated(site):
    """Replaces the store with a copy that says that it came from Marathon."""
    for replica in site.replicas.values():
        replica.kill()
    bundle = site.desk / "pki" / next(iter(site.zookeepers)) / "bundle.pem"
    access = ZooKeeperAccess.load(site.desk / "files/zk-auth", site.desk / "trusted.pem", bundle)
    location = StoreLocation(site.store_address(), access, 30)
    backup = asyncio.run(read_store(location))
    cluster = edit((state := backup.load()).cluster)
    cluster.migration.CopyFrom(Migration(principal="hasched", roles=["hasched"], at=1))
    state.put_cluster(cluster)
    backup.batches.append(state.uncommitted())
    with site.store() as (zk, path):
        zk.delete(path, recursive=True)
    asyncio.run(restore_store(location, backup, outdated=False))
    for replica in site.replicas.values():
        replica.start()
    site.settle()


@contextmanager
def marathon(site, framework_id):
    call, ca = leftovers.subscribe_call(framework_id), site.desk / "files/mesos-ca.pem"
    call.subscribe.framework_info.principal = "hasched"
    call.subscribe.framework_info.roles[:] = ["hasched"]
    with direct_session(trusting(ca) if ca.exists() else None) as session:
        session.auth = tuple((site.desk / "files/mesos-credentials").read_text().split())
        headers = dict.fromkeys(("Content-Type", "Accept"), "application/x-protobuf")
        url, body = f"{site.mesos.url}/api/v1/scheduler", call.SerializeToString()
        with session.post(url, body, headers=headers, stream=True, timeout=60) as stream:
            assert stream.status_code == 200
            yield


@drill("marathon-returned")
def test_a_marathon_subscribes_again(runbook, site, client, submit):
    web = submit("web", "service")
    [start] = web.await_starts(1)
    mark_as_migrated(site)
    client.resume()

    def supervise():
        """A leader that gets no answer from the master in time evicts Marathon."""
        if (status := client.cluster()).subscribed:
            marathons.enter_context(marathon(site, status.framework_id))
        return status.marathon_returned

    with ExitStack() as marathons:
        wait_for(supervise, "the halt")
        site.await_metric("hasched_marathon_returned", [1, 1, 1])
        shows = ["A Marathon has taken the framework back"]
        seen = runbook.run("Diagnosis", failing=["doctor"], shows=shows)
        assert "scheduling.halted" in checks("failed", seen), seen
        assert "marathon-returned" in seen
        assert not client.cluster().subscribed
    runbook.run("2. Resume")

    wait_for(lambda: client.cluster().subscribed, "the subscription")
    runbook.run("Confirm recovery", shows=["subscribed"])
    site.await_metric("hasched_marathon_returned", [0, 0, 0])
    assert web.alive() == [start]
