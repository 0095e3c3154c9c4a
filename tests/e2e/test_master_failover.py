"""The leading master of three dies while tasks run."""

import pytest

from tests.e2e.clusters import delete_all_jobs, running_cluster, settle


@pytest.fixture(scope="module")
def three_masters(tmp_path_factory):
    directory = tmp_path_factory.mktemp("three-masters")
    with running_cluster(directory, agents=2, masters=3, replicas=1) as cluster:
        yield cluster


@pytest.fixture(params=["zookeeper", "list"])
def cluster(request, three_masters):
    """Its replica finds the masters in each of the two ways."""
    mesos, [replica] = three_masters.mesos, three_masters.replicas
    masters = mesos.url if request.param == "zookeeper" else ",".join(mesos.master_urls)
    position = replica.command.index("--master") + 1
    if replica.command[position] != masters:
        replica.terminate()
        replica.command[position] = masters
        replica.start()
    settle(three_masters)
    yield three_masters
    delete_all_jobs(three_masters)


def test_work_goes_on_under_the_next_master(cluster, client, workload):
    framework_id = client.cluster().framework_id

    cluster.mesos.fail_master()

    workload.assert_unharmed()
    assert cluster.mesos.frameworks() == [framework_id]
