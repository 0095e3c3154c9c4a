import pytest

from tests.client.scripted import Replicas


@pytest.fixture
def replicas():
    with Replicas() as started:
        yield started
