import sys
from pathlib import Path

import pytest

from tests.deploy.tools import ROOT, run
from tests.e2e.clusters import running_cluster, settle
from tests.marathon_clients.web_site import Site

# `make test-marathon-repositories` names this folder, and so runs it.
collect_ignore = ["repositories"]


@pytest.fixture(scope="session")
def bin_dir():
    """The clients' environment, which is kept between runs."""
    home, requirements = ROOT / ".venv/marathon-clients", Path(__file__).parent / "requirements.txt"
    if not (home / "bin/pip").exists():
        run(sys.executable, "-m", "venv", home)
    run(home / "bin/pip", "install", "--quiet", "--no-deps", "--requirement", requirements)
    return home / "bin"


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    # One agent, since Mesos checks a task's health at 127.0.0.1.
    with running_cluster(tmp_path_factory.mktemp("cluster"), agents=1) as cluster:
        yield Site(cluster)


@pytest.fixture
def site(shared_site):
    yield shared_site
    for replica in shared_site.cluster.replicas:
        replica.start()
    settle(shared_site.cluster)
    for app in shared_site.do("GET /v2/apps")["apps"]:
        if app["id"] != "/web":
            shared_site.do(f"DELETE /v2/apps{app['id']}")
