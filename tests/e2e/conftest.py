import pytest

from hasched import Client
from tests.e2e.clusters import delete_all_jobs, running_cluster, settle
from tests.e2e.witness import Witness, Workload

# `make test-docker` names this folder, and so runs it.
collect_ignore = ["docker"]


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), agents=2) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Whole at the start of each test, and mended after it."""
    settle(shared_cluster)
    yield shared_cluster
    shared_cluster.zookeeper.start()
    for replica in shared_cluster.replicas:
        replica.thaw()
        replica.start()
    for agent in shared_cluster.mesos.agent_ids():
        shared_cluster.mesos.thaw_agent(agent)
    delete_all_jobs(shared_cluster)


@pytest.fixture
def client(cluster):
    with Client(cluster.urls, timeout=60) as client:
        yield client


@pytest.fixture
def submit(client, tmp_path):
    def submit(*arguments, **spec):
        witness = Witness(client, tmp_path, *arguments, **spec)
        client.apply(witness.spec)
        return witness

    return submit


@pytest.fixture
def workload(submit):
    return Workload(submit)
