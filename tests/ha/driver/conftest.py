"""A Mesos for the driver's tests, and copies of a framework as real processes."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from hasched.local.mesos_cluster import local_mesos
from tests.ha.driver.replicated.replicas import Replicas


@pytest.fixture(scope="session")
def shared_mesos(tmp_path_factory):
    mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
    with local_mesos(
        tmp_path_factory.mktemp("mesos"),
        bin_dir=Path(mesos_bin) if mesos_bin else None,
        agents=2,
        resources="cpus:4;mem:4096",
    ) as mesos:
        yield mesos


@pytest.fixture
def mesos(shared_mesos):
    """Whatever frameworks a test leaves are removed after it."""
    yield shared_mesos
    for framework_id in shared_mesos.frameworks():
        shared_mesos.teardown(framework_id)


@pytest.fixture
def replicas(mesos, address, tmp_path):
    with ExitStack() as stack:
        yield Replicas(stack, mesos, address, tmp_path)
