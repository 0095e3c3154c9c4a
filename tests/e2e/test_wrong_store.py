"""With tasks running, a replica starts on an old copy of its store, or on the wrong path."""

from contextlib import contextmanager

import pytest

from hasched import Client
from hasched.local.cluster import Replica
from hasched.local.ports import lease_free_port
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster, settle, zookeeper_session
from tests.e2e.witness import Witness

ROOT = "/hasched"


@pytest.fixture
def lone_cluster(tmp_path):
    """Its own, since the store does not recover from this."""
    with running_cluster(tmp_path / "cluster", agents=1, replicas=1) as cluster:
        yield cluster


@contextmanager
def replicas_down(cluster):
    for replica in cluster.replicas:
        replica.kill()
    with zookeeper_session(cluster) as zk:
        yield zk
    for replica in cluster.replicas:
        replica.start()
    settle(cluster)


def lasting_nodes(zk, path=ROOT):
    """Parents come first. Candidates are left out: they go with their sessions."""
    yield path, zk.get(path)[0]
    if path != f"{ROOT}/candidates":
        for child in zk.get_children(path):
            yield from lasting_nodes(zk, f"{path}/{child}")


@pytest.mark.long
def test_an_old_copy_of_the_store_reports_strays_and_kills_nothing(lone_cluster, tmp_path):
    with Client(lone_cluster.urls, timeout=60) as client:
        web = Witness(client, tmp_path, "web", "service")
        client.apply(web.spec)
        web.await_states("running")
        with replicas_down(lone_cluster) as zk:
            backup = list(lasting_nodes(zk))

        client.scale("web", 2)
        late = Witness(client, tmp_path, "late", "batch")
        client.apply(late.spec)
        known, *unknown = [*web.await_starts(2), *late.await_starts(1)]
        with replicas_down(lone_cluster) as zk:
            zk.delete(ROOT, recursive=True)
            for path, data in backup:
                zk.create(path, data)

        wait_for(lambda: client.cluster().strays == 2, "the alarm")
        assert {stray.id for stray in client.strays()} == {start.task for start in unknown}
        assert [job.name for job in client.jobs()] == ["web"]

        # A kill that the alarm had led to would reach Mesos before this job's launch.
        after = Witness(client, tmp_path, "after", "batch", "note start; note end")
        client.apply(after.spec)
        after.assert_ran_once()
        assert [*web.alive(), *late.alive()] == [known, *unknown]


def test_a_wrong_path_is_an_error_and_harms_nothing(cluster, workload, tmp_path, request):
    frameworks = cluster.mesos.frameworks()
    lease = lease_free_port()
    request.addfinalizer(lease.release)
    arguments = ["--zk", f"{cluster.zk_url}-typo", "--master", cluster.master_url]
    astray = Replica("astray", lease.port, arguments, tmp_path / "astray.log")
    request.addfinalizer(astray.kill)

    astray.start()
    wait_for(lambda: not astray.alive(), "the replica to give up")

    assert astray.returncode == 1
    assert f"no hasched store at {ROOT}-typo" in astray.log_path.read_text()
    assert cluster.mesos.frameworks() == frameworks
    workload.assert_unharmed()
