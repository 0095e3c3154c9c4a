from contextlib import ExitStack

import pytest

from tests.examples.example import Example, small_mesos


@pytest.fixture(scope="session")
def shared_mesos(tmp_path_factory):
    with small_mesos(tmp_path_factory.mktemp("mesos"), agents=2) as mesos:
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
