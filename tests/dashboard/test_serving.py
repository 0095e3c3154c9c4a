"""The files' headers, and which pages of other origins may read the API.

The origins are headers only. Every request goes to the test's own cluster.
"""

import pytest
import requests

from hasched.api.access.origin import MAX_REMEMBERED, REMEMBER_S, ReplicaOrigins, origins_of
from hasched.local.loopback import local_authorization

ALLOW = "Access-Control-Allow-Origin"


def ask(url, method="GET", **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, headers=local_authorization(url) | headers, timeout=30)


@pytest.mark.parametrize("path", ["/", "/dashboard/main.js", "/dashboard/style.css"])
def test_files_are_locked_down_and_revalidated(cluster, path):
    for url in cluster.urls:
        first = ask(url + path)
        assert first.status_code == 200
        assert first.headers["X-Content-Type-Options"] == "nosniff"
        assert first.headers["Cache-Control"] == "no-cache"
        assert "default-src 'none'" in first.headers["Content-Security-Policy"]
        assert "unsafe" not in first.headers["Content-Security-Policy"]
        assert ask(url + path, **{"If-None-Match": first.headers["ETag"]}).status_code == 304
        assert ask(url + path, **{"If-None-Match": '"old"'}).content == first.content


def test_the_page_may_connect_to_the_replicas_alone(cluster):
    policy = ask(cluster.urls[0]).headers["Content-Security-Policy"]
    by_name = [url.replace("127.0.0.1", "localhost") for url in cluster.urls]
    assert set(policy.split("connect-src")[1].split()) == {"'self'", *cluster.urls, *by_name}


@pytest.mark.parametrize("name", ["nothing.js", "..%2F__init__.py", "__init__.py"])
def test_no_other_file_is_served(cluster, name):
    assert ask(f"{cluster.urls[0]}/dashboard/{name}").status_code == 404


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize(("path", "status"), [("cluster", 200), ("jobs", 200), ("jobs/no", 404)])
def test_another_replicas_page_may_read(cluster, host, path, status):
    for url, other in zip(cluster.urls, cluster.urls[1:] + cluster.urls[:1], strict=True):
        origin = other.replace("127.0.0.1", host)
        answer = ask(f"{url}/v1/{path}", Origin=origin)
        assert (answer.status_code, answer.headers[ALLOW]) == (status, origin)
        assert answer.headers["Vary"] == "Origin"


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS"])
def test_another_replicas_page_may_not_write(cluster, client, method):
    answer = ask(f"{cluster.urls[0]}/v1/cluster/pause", method, Origin=cluster.urls[1])
    assert answer.status_code == 403
    assert ALLOW not in answer.headers
    assert not client.cluster().paused


@pytest.mark.parametrize(("method", "status"), [("GET", 204), ("POST", 403)])
def test_another_replicas_page_may_send_a_token_only_to_read(cluster, method, status):
    asking = {"Origin": cluster.urls[1], "Access-Control-Request-Method": method}
    answer = ask(f"{cluster.urls[0]}/v1/jobs", "OPTIONS", **asking)
    assert answer.status_code == status
    assert (answer.headers.get("Access-Control-Allow-Headers") == "Authorization") == answer.ok


def test_nothing_that_merely_resembles_a_replica_may_read(cluster):
    url, other, _ = cluster.urls
    for origin in (
        "null",
        "http://127.0.0.1",
        "http://127.0.0.1:1",
        f"{other}0",
        f"{other}.elsewhere.test",
        other.replace("http:", "https:"),
        other.replace("127.0.0.1", "elsewhere.test"),
    ):
        answer = ask(f"{url}/v1/cluster", Origin=origin)
        assert (answer.status_code, answer.headers.get(ALLOW)) == (403, None), origin
    assert ask(f"{url}/v1/cluster", Origin=other, Host="elsewhere.test").status_code == 403
    assert ask(f"{url}/metrics", Origin=other).status_code == 403


@pytest.mark.parametrize(
    ("url", "origins"),
    [
        ("https://Sched.test:443/", ["https://sched.test"]),
        ("http://sched.test:443", ["http://sched.test:443"]),
        ("http://[::1]:8470", ["http://[::1]:8470"]),
        ("http://a; script-src *", []),
        ("http://sched.test:port", []),
        ("ftp://sched.test", []),
    ],
)
def test_a_url_becomes_an_origin_as_in_a_browser(url, origins):
    assert origins_of(url) == origins


def test_a_replica_that_has_left_is_remembered_for_a_while():
    now = 0.0
    origins = ReplicaOrigins(lambda: now)
    origins.note(["http://left.test", "http://stays.test"])
    now = REMEMBER_S - 1
    origins.note(["http://stays.test"])
    assert origins.current() == ["http://left.test", "http://stays.test"]
    now = REMEMBER_S + 1
    assert origins.current() == ["http://stays.test"]
    origins.note(f"http://{number}.test" for number in range(2 * MAX_REMEMBERED))
    assert len(origins.current()) == MAX_REMEMBERED
