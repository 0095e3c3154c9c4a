import pytest

from hasched.local.processes import wait_for
from tests.e2e.witness import Witness, Workload
from tests.runbooks.runbook import Runbook
from tests.runbooks.site import Site


@pytest.fixture(scope="package")
def sites():
    """A list that holds the site which the drills share, once it is built."""
    held = []
    yield held
    for site in held:
        site.close()


@pytest.fixture
def site(sites, tmp_path_factory):
    """A healthy site with no jobs. It is reused after a drill passes, and rebuilt otherwise."""
    if not sites:
        sites.append(Site(tmp_path_factory.mktemp("site")))
    yield sites[0]
    if not sites[0].is_sound:
        sites.pop().close()
        return
    with sites[0].client() as client:
        for job in client.jobs():
            client.delete(job.full_name, purge=True, force=True)
        wait_for(lambda: not client.jobs(), "the jobs to be deleted")


@pytest.fixture
def shell(site):
    shell = site.open_shell()
    yield shell
    shell.close()


@pytest.fixture
def runbook(request, shell):
    return Runbook(request.param, shell)


@pytest.fixture
def client(site):
    with site.client() as client:
        yield client


@pytest.fixture
def submit(client, tmp_path):
    def submit(*arguments, **spec):
        witness = Witness(client, tmp_path, *arguments, **spec)
        client.apply(witness.spec)
        return witness

    return submit


@pytest.fixture
def workload(submit):
    return Workload(submit)
