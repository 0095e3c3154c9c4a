import pytest

from hasched import Client, Conflict, HaschedError, InvalidInput, InvalidJob, NotFound, Unavailable
from tests.client.scripted import HANG_UP, Answer, job, problem


def keys(*servers):
    return [request.headers["Idempotency-Key"] for s in servers for request in s.received]


@pytest.mark.parametrize(
    "trouble", [HANG_UP, problem(503), problem(429), Answer(b"<h1>Bad gateway</h1>", 502)]
)
def test_a_write_moves_to_the_next_replica_under_the_same_key(replicas, trouble):
    troubled, healthy = replicas.answering(trouble), replicas.answering(job())
    assert Client([replicas.dead(), troubled.url, healthy.url]).start("web").name == "web"
    first, second = keys(troubled, healthy)
    assert first == second


def test_a_frozen_replica_is_passed_over_even_within_a_short_timeout(replicas):
    client = Client([replicas.frozen(), replicas.answering(job()).url], timeout=3)
    assert client.job("web").name == "web"


def test_the_client_keeps_to_the_replica_that_answered(replicas):
    troubled, healthy = replicas.answering(problem(503)), replicas.answering(job())
    client = Client([troubled.url, healthy.url])
    client.job("web")
    client.job("web")
    assert (len(troubled.received), len(healthy.received)) == (1, 2)


def test_each_write_has_its_own_key_unless_the_caller_gives_one(replicas):
    server = replicas.answering(job())
    client = Client(server.url)
    client.stop("web")
    client.stop("web")
    client.stop("web", idempotency_key="mine")
    first, second, third = keys(server)
    assert first != second
    assert third == "mine"
    with pytest.raises(InvalidInput, match="printable ASCII"):
        client.stop("web", idempotency_key="two\nlines")


def test_an_election_is_waited_out(replicas):
    server = replicas.answering(problem(503), problem(503), job())
    assert Client(server.url).job("web").name == "web"


def test_a_replica_is_not_asked_again_before_its_retry_after(replicas):
    server = replicas.answering(problem(503, "no leader", {"Retry-After": "3600"}), job())
    with pytest.raises(Unavailable, match=r"no leader\n.*may or may not have taken effect"):
        Client(server.url).stop("web")
    assert len(server.received) == 1


def test_with_no_cluster_a_connect_timeout_ends_it_and_it_says_what_to_do(replicas):
    urls = [replicas.dead(), replicas.dead()]
    with pytest.raises(Unavailable, match="hasched dev") as caught:
        Client(urls, timeout=3600, connect_timeout=0.1).stop("web")
    assert all(f"{url}: Connection refused" in str(caught.value) for url in urls)


def test_a_write_that_may_have_arrived_is_never_reported_as_unsent(replicas):
    urls = [replicas.answering(HANG_UP).url, replicas.dead()]
    with pytest.raises(Unavailable, match="may or may not have taken effect"):
        Client(urls, timeout=0.5, connect_timeout=0.01).stop("web")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        *[(status, InvalidInput) for status in (400, 413, 415, 422)],
        (404, NotFound),
        (409, Conflict),
        (412, Conflict),
        (500, HaschedError),
        (502, HaschedError),
    ],
)
def test_a_problem_document_becomes_its_error_with_no_retry(replicas, status, error):
    server = replicas.answering(problem(status, "the cause"))
    with pytest.raises(HaschedError) as caught:
        Client(server.url).job("web")
    assert (type(caught.value), str(caught.value)) == (error, "the cause")
    assert len(server.received) == 1


def test_a_refused_job_keeps_its_problems(replicas):
    server = replicas.answering(problem(422, problems=["one", "two"]))
    with pytest.raises(InvalidJob) as caught:
        Client(server.url).apply({"name": "a", "kind": "batch", "command": "true"})
    assert caught.value.problems == ["one", "two"]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(b"<html>"),
        Answer({"other": 1}),
        Answer(b"", 404),
        Answer(b"", 302, {"Location": "/"}),
    ],
)
def test_another_kind_of_server_is_named_as_such(replicas, answer):
    with pytest.raises(HaschedError, match="is not hasched's"):
        Client(replicas.answering(answer).url).job("web")


def test_a_proxy_is_not_used_for_loopback(replicas, monkeypatch):
    monkeypatch.setenv("http_proxy", replicas.dead())
    monkeypatch.setenv("no_proxy", "example.invalid")
    assert Client(replicas.answering(job()).url).job("web").name == "web"
