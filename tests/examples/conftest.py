import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from hasched.local.mesos_cluster import local_mesos
from tests.examples.example import Example


def small_mesos(directory):
    mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
    return local_mesos(
        directory,
        bin_dir=Path(mesos_bin) if mesos_bin else None,
        agents=2,
        resources="cpus:2;mem:1024;disk:100;watts:200",
    )


@pytest.fixture(scope="session")
def shared_mesos(tmp_path_factory):
    with small_mesos(tmp_path_factory.mktemp("mesos")) as mesos:
        yield mesos


@pytest.fixture
def mesos(shared_mesos):
    yield shared_mesos
    for framework_id in shared_mesos.frameworks():
        shared_mesos.teardown(framework_id)


@pytest.fixture
def example(mesos, address, tmp_path):
    with ExitStack() as stack:
        yield Example(stack, mesos, address, tmp_path)
