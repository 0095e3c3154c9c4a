"""Where the client finds its token, and where it sends it."""

import pytest

from hasched import Client, Denied, HaschedError, InvalidInput, Unavailable
from tests.client.scripted import Answer, cluster, problem


def sent(replica):
    return [request.headers["Authorization"] for request in replica.received]


def test_an_argument_beats_the_variable_which_beats_the_file(replicas, monkeypatch, tmp_path):
    replica, file = replicas.answering(cluster()), tmp_path / "token"
    file.write_text("filed\n")
    Client(replica.url).cluster()
    monkeypatch.setenv("HASCHED_TOKEN_FILE", str(file))
    Client(replica.url).cluster()
    monkeypatch.setenv("HASCHED_TOKEN", "variable")
    Client(replica.url).cluster()
    Client(replica.url, token="given").cluster()
    assert sent(replica) == [None, "Bearer filed", "Bearer variable", "Bearer given"]


def test_a_running_client_follows_its_file(replicas, monkeypatch, tmp_path):
    replica, file = replicas.answering(cluster()), tmp_path / "token"
    file.write_text("old")
    monkeypatch.setenv("HASCHED_TOKEN_FILE", str(file))
    with Client(replica.url) as client:
        for content in ("", "new"):
            file.write_text(content)
            client.cluster()
    assert sent(replica) == ["Bearer old", "Bearer new"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HASCHED_TOKEN", "ops admin hunter2"),
        ("HASCHED_TOKEN", "hunter2\nhunter2"),
        ("HASCHED_TOKEN_FILE", "hunter2"),
        ("HASCHED_TLS_CA", "missing"),
    ],
)
def test_a_bad_variable_is_named_and_no_token_is_quoted(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InvalidInput, match=f"^{variable}: ") as raised:
        Client("https://127.0.0.1:8470")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("status", [401, 403])
def test_a_denial_is_not_tried_again(replicas, status):
    first, second = replicas.answering(problem(status, "no")), replicas.answering(cluster())
    with Client([first.url, second.url], token="t") as client:
        for call in (client.pause, lambda: next(client.follow_events())):
            with pytest.raises(Denied, match=f"{first.url}: no"):
                call()
    assert (sent(first), sent(second)) == (["Bearer t"] * 2, [])


def test_the_token_follows_no_redirect(replicas):
    elsewhere = replicas.answering(cluster())
    replica = replicas.answering(Answer({}, 307, {"Location": elsewhere.url}))
    with Client(replica.url, token="t") as client:
        for call in (client.cluster, lambda: next(client.follow_events())):
            with pytest.raises(HaschedError, match="HTTP 307"):
                call()
    assert elsewhere.received == []


def test_netrc_does_not_replace_the_token(replicas, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "*")
    # The environment counts only beyond loopback.
    monkeypatch.setattr("hasched.client.sessions.is_loopback_url", lambda _: False)
    replica = replicas.answering(cluster())
    Client(replica.url).cluster()
    Client(replica.url, token="t").cluster()
    assert [header.split()[0] for header in sent(replica)] == ["Basic", "Bearer"]


def test_https_to_a_replica_without_it_says_so(replicas):
    url = replicas.answering(cluster()).url.replace("http:", "https:")
    with pytest.raises(Unavailable, match="it does not speak TLS"):
        Client(url, timeout=0.5).cluster()
