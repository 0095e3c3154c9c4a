"""A token is sent unencrypted only to an address that says http://, or on loopback."""

import pytest
import trustme

from hasched import Client, Unavailable
from hasched.client.addresses import replica_urls
from tests.client.scripted import cluster


def test_an_address_with_no_scheme_sends_no_token_in_the_clear_given_an_authority(
    replicas, monkeypatch, tmp_path
):
    replica = replicas.answering(cluster())
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("HASCHED_TLS_CA", str(tmp_path / "ca.pem"))
    with pytest.raises(Unavailable, match="does not speak TLS"):
        Client(replica.url.removeprefix("http://"), token="t", timeout=0.5).cluster()
    assert replica.received == []


@pytest.mark.parametrize(
    ("variables", "address", "url"),
    [
        ("TOKEN", "a.test:1", "https://a.test:1"),
        ("TOKEN_FILE", "192.0.2.1:1", "https://192.0.2.1:1"),
        ("TLS_CA", "localhost:1", "https://localhost:1"),
        ("TOKEN TLS_CA", None, "https://127.0.0.1:8470"),
        ("TLS_CA", None, "http://127.0.0.1:8470"),
        ("TOKEN", "127.0.0.1:1", "http://127.0.0.1:1"),
        ("TOKEN TLS_CA", "HTTP://a.test:1", "http://a.test:1"),
        ("", "a.test:1", "http://a.test:1"),
    ],
)
def test_which_scheme_is_meant(monkeypatch, variables, address, url):
    for name in variables.split():
        monkeypatch.setenv(f"HASCHED_{name}", "set")
    assert replica_urls(address) == (url,)


def test_a_proxy_is_not_shown_the_token(replicas, monkeypatch):
    proxy, replica = replicas.answering(cluster()), replicas.answering(cluster())
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    # The environment counts only beyond loopback.
    monkeypatch.setattr("hasched.client.sessions.is_loopback_url", lambda _: False)
    Client(replica.url, token="t").cluster()
    assert (len(replica.received), proxy.received) == (1, [])
