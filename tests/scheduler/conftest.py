import pytest

from tests.scheduler.driver import Cluster


@pytest.fixture
def cluster():
    """A subscribed leader with no jobs, and its standby."""
    cluster = Cluster()
    cluster.calls.clear()
    return cluster
