"""With default settings, other users of the machine get nothing from a cluster on loopback."""

import json
import stat
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from hasched import Client
from hasched.api.settings import Settings
from hasched.cli import main
from hasched.errors import InvalidInput
from hasched.local.cluster import Replica
from hasched.local.ports import lease_free_port
from tests.api.endpoint import IDLE_SERVICE
from tests.doctor.visit import Visit

REQUIRED = {"zk": "zk://zk.test/hasched", "master": "http://mesos.test:5050"}


def status_of(method, url, token=None, body=None):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, parts.path or "/", body and json.dumps(body), headers)
        return connection.getresponse().status


def test_a_request_with_no_token_is_refused(api, job):
    assert status_of("PUT", api.url + job, body=IDLE_SERVICE) == 401
    assert status_of("GET", f"{api.url}/v1/jobs") == 401
    assert api(f"GET {job}").status == 404


def test_commands_find_the_token_and_other_programs_can_be_given_it(cluster, api, job):
    with Client(api.url) as client:
        client.apply({"name": job.rpartition("/")[2], **IDLE_SERVICE})
    shown = CliRunner().invoke(main, ["token", "show", "--url", api.url]).stdout
    assert shown == cluster.token_file.read_text()
    assert status_of("GET", api.url + job, shown.strip()) == 200


def test_the_token_in_the_dashboards_link_only_reads(cluster, api, job):
    from hasched.local_access import read_only_token

    token = read_only_token(cluster.token_file.read_text().strip())
    assert status_of("GET", f"{api.url}/v1/jobs", token) == 200
    assert status_of("PUT", api.url + job, token, IDLE_SERVICE) == 403


def test_the_switches_open_a_replica_and_doctor_reports_them(cluster, endpoints, tmp_path, request):
    lease = lease_free_port()
    request.addfinalizer(lease.release)
    switches = ["--insecure-no-auth", "--insecure-open-store", "--allow-root"]
    arguments = ["--zk", cluster.zk_url, "--master", cluster.master_url, "--takeover-after=60s"]
    extra = Replica("extra", lease.port, [*arguments, *switches], tmp_path / "log")
    request.addfinalizer(extra.terminate)
    extra.start()
    extra.wait_until_ready()

    assert status_of("GET", f"{extra.url}/v1/cluster") == 200
    said = Visit("--url", extra.url).said("settings.unsafe", "warning")
    assert [flag for flag in switches if flag in said] == switches


def test_insecure_no_auth_does_nothing_beyond_loopback_or_with_tokens():
    flags = {**REQUIRED, "insecure_no_auth": True}
    assert not Settings.load({**flags, "tokens_file": "tokens"}, None).is_open
    with pytest.raises(InvalidInput, match="--tokens-file"):
        Settings.load({**flags, "listen": "0.0.0.0:8470"}, None)


def test_zookeeper_shows_nothing_without_the_password(cluster):
    zk = KazooClient(cluster.zookeeper.hosts)
    zk.start(timeout=60)
    try:
        with pytest.raises(NoAuthError):
            zk.get_children("/hasched/log")
    finally:
        zk.stop()
        zk.close()


def readable_by_others(folder):
    mode = folder.stat().st_mode
    if mode & (stat.S_IRGRP | stat.S_IROTH):
        yield folder
    if folder.is_dir() and mode & (stat.S_IXGRP | stat.S_IXOTH):
        for entry in folder.iterdir():
            yield from readable_by_others(entry)


def test_the_local_clusters_data_is_private(cluster):
    assert list(readable_by_others(cluster.directory)) == []
    # Each part too, for a directory that is shared with other things and so keeps its mode.
    assert [path for part in cluster.directory.iterdir() for path in readable_by_others(part)] == []
