"""The API runs commands, so a web page must not be able to make a browser call it.

These are headers only. Every request goes to the test's own cluster.
"""

import pytest

from tests.api.endpoint import IDLE_SERVICE


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "elsewhere.test"},
        {"Host": "elsewhere.test", "Origin": "http://elsewhere.test"},
        {"Host": "127.0.0.1.elsewhere.test"},
        {"Host": "elsewhere.test@127.0.0.1"},
        {"Host": "["},
        {"Host": "elsewhere.test", "Hasched-Forwarded": "1"},
    ],
    ids=str,
)
def test_foreign_pages_can_neither_read_nor_write(api, job, headers):
    assert api(f"PUT {job}", IDLE_SERVICE, headers).problem(403)
    assert api("GET /v1/cluster", headers=headers).problem(403)
    assert api(f"GET {job}").status == 404


@pytest.mark.parametrize("host", ["localhost:8470", "[::1]:8470", "Scheduler.Test"])
def test_a_replicas_own_names_and_pages_are_let_in(api, job, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert api(f"PUT {job}", IDLE_SERVICE, headers).status == 201
