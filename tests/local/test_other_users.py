"""The stand-in runs commands and shows sandboxes, so it serves only the user who started it."""

import os
import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from hasched.local.mesos_cluster import StandInMesos

NOBODY = 65534

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mesos")
    with StandInMesos(directory, agents=1) as mesos:
        agent = f"http://127.0.0.1:{int((directory / 'agent-0/port').read_text())}"
        yield {
            "scheduler": f"{mesos.url}/api/v1/scheduler",
            "control": f"{mesos.control_url}/",
            "files": f"{agent}/files/read",
            "executor": f"{agent}/slave(1)/api/v1/executor",
            "state": f"{agent}/state",
        }


def status_for(uid, url, family=socket.AF_INET):
    os.seteuid(uid)
    try:
        made = socket.socket(family)  # it belongs to whoever makes it
    finally:
        os.seteuid(0)
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.sock = made
        made.settimeout(60)
        made.connect(("127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", parts.port))
        connection.request("GET", parts.path)
        return connection.getresponse().status


@pytest.mark.parametrize("route", ["scheduler", "control", "files"])
def test_another_user_is_refused(urls, route):
    assert status_for(0, urls[route]) != 403
    assert status_for(NOBODY, urls[route]) == 403


def test_an_executor_may_run_as_another_user(urls):
    assert status_for(NOBODY, urls["executor"]) == status_for(0, urls["executor"]) != 403
    assert status_for(NOBODY, urls["state"]) == 200


def test_the_owner_of_an_ipv6_socket_is_found(urls):
    statuses = [status_for(uid, urls["control"], socket.AF_INET6) for uid in (0, NOBODY)]
    assert statuses == [200, 403]
