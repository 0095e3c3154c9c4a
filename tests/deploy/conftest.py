import pytest

from tests.deploy.deployment import Deployment

# `make test-install` names this folder, and so runs it.
collect_ignore = ["install"]


@pytest.fixture(scope="package")
def deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        yield deployment
