"""A gang whose offers never come together. HASCHED_TEST_MESOS_BIN runs these on real Mesos."""

import threading
from contextlib import suppress

import pytest

from hasched import Client
from hasched.local.processes import wait_for
from hasched.proto.scheduler_pb2 import Event
from tests.e2e.clusters import delete_all_jobs, running_cluster
from tests.e2e.test_mesos_resources import other_framework, running
from tests.local import calls

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It has no more agents than the gang needs."""
    with running_cluster(tmp_path_factory.mktemp("gang"), agents=3, replicas=1) as cluster:
        yield cluster


def run_gang(cluster):
    gang = {"name": "mpi", "kind": "batch", "command": "exec sleep 600", "gang": True}
    shape = {"instances": 3, "resources": {"cpus": 1}, "constraints": ["hostname unique"]}
    with Client(cluster.urls, timeout=60) as client:
        client.apply(gang | shape | {"ports": ["mpi"]})
        assert len({task.host for task in running(client, "mpi", 3)}) == 3
        wait_for(lambda: not cluster.mesos.reservations(), "its reservations to be released")
        assert client.volumes() == []
    delete_all_jobs(cluster)


def test_a_gang_starts_under_a_quota_that_trims_its_offers(cluster):
    cluster.mesos.limit_role("hasched", cpus=6)
    try:
        run_gang(cluster)
    finally:
        cluster.mesos.limit_role("hasched")


def test_a_gang_starts_beside_a_rival_that_declines_without_a_filter(cluster):
    def decline_all(rival):
        with suppress(StopIteration, AssertionError, OSError):  # it is torn down under it
            for _ in range(10_000):
                ids = [{"value": o.id.value} for o in rival.next(Event.OFFERS).offers.offers]
                unfiltered = {"refuse_seconds": 0}
                rival.send(calls.call("DECLINE", "rival", offer_ids=ids, filters=unfiltered))

    with other_framework(cluster.mesos, "rival", "rival") as rival:
        (declining := threading.Thread(target=decline_all, args=[rival])).start()
        run_gang(cluster)
    declining.join()
