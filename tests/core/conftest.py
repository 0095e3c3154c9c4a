import pytest

pytest.register_assert_rewrite("tests.core.driver")

from tests.core.driver import Cluster  # noqa: E402


@pytest.fixture
def cluster():
    """A subscribed leader with no jobs, and its standby."""
    cluster = Cluster()
    cluster.calls.clear()
    return cluster
