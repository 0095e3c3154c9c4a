import uuid

import pytest

from tests.api.endpoint import IDLE_SERVICE, UNPLACEABLE_BATCH, Endpoint
from tests.api.teams import shared_site
from tests.e2e.clusters import running_cluster, settle, standbys


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    # No test here fails the leader, so a busy machine must not either.
    arguments = ["--takeover-after", "60s", "--allowed-hosts", "scheduler.test"]
    directory = tmp_path_factory.mktemp("api")
    with running_cluster(
        directory, agents=1, replicas=2, allow_root=False, serve_args=arguments
    ) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def endpoints(cluster):
    leader = settle(cluster)
    [standby] = standbys(cluster, leader)
    return {"leader": Endpoint(leader.url), "standby": Endpoint(standby.url)}


@pytest.fixture(params=["leader", "standby"])
def api(request, endpoints):
    """Any replica takes any request, so each test runs against both kinds."""
    return endpoints[request.param]


@pytest.fixture
def job():
    """The path of a job that does not exist yet."""
    return f"/v1/jobs/job-{uuid.uuid4().hex}"


@pytest.fixture
def service(api, job):
    assert api(f"PUT {job}", IDLE_SERVICE).status == 201
    return job


@pytest.fixture
def batch(api, job):
    assert api(f"PUT {job}-batch", UNPLACEABLE_BATCH).status == 201
    return f"{job}-batch"


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with shared_site(tmp_path_factory.mktemp("teams")) as site:
        yield site
