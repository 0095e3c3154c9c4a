import pytest

from hasched import InvalidInput
from hasched.client.addresses import replica_urls


def test_urls_come_from_the_caller_then_the_environment_then_the_default(monkeypatch):
    monkeypatch.setenv("HASCHED_URL", "http://127.0.0.1:2")
    assert replica_urls("http://127.0.0.1:1") == ("http://127.0.0.1:1",)
    assert replica_urls(None) == ("http://127.0.0.1:2",)
    monkeypatch.setenv("HASCHED_URL", "")
    assert replica_urls(None) == ("http://127.0.0.1:8470",)


@pytest.mark.parametrize(
    "urls",
    [
        "http://localhost:1,https://[::1]:2",
        " localhost:1 , https://[::1]:2/, localhost:1,",
        ["http://localhost:1/", "https://[::1]:2"],
    ],
)
def test_spellings_of_a_list(urls):
    assert replica_urls(urls) == ("http://localhost:1", "https://[::1]:2")


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ("", "no replica's address"),
        ([], "no replica's address"),
        ("zk://localhost:2181/hasched", "must start with http"),
        ("http://", "no valid host"),
        ("8470", "no valid host"),
        ("http://a..b", "no valid host"),
        ("http://localhost:port", "malformed"),
        ("http://localhost:99999", "malformed"),
        ("http://[::1", "malformed"),
        ("http://localhost:1 http://localhost:2", "a space"),
        (
            "http://me:secret@localhost",
            "^a replica's address cannot hold a user name or a password$",
        ),
    ],
)
def test_a_bad_address_names_the_cause(urls, cause):
    with pytest.raises(InvalidInput, match=cause):
        replica_urls(urls)
