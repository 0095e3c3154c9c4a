"""The client's end of the event stream, against replicas that fail it in set ways."""

import json
from itertools import islice

import pytest

from hasched import Client, EventsLost, HaschedError, Unavailable
from tests.client.scripted import TIME, Answer, problem


def message(number):
    event = {"id": number, "at": TIME, "epoch": 1, "kind": "job.created", "summary": "é"}
    return f"id: ab-{number}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n"


def stream(*messages):
    return Answer("".join(messages).encode(), headers={"Content-Type": "text/event-stream"})


def test_it_resumes_after_the_last_whole_message(replicas):
    cut = replicas.answering(stream("id: ab-0\n\n", message(1), message(2)[:-9]))
    behind = replicas.answering(problem(503))
    whole = replicas.answering(stream(message(2), message(3)))
    with Client([cut.url, replicas.dead(), behind.url, whole.url]) as client:
        assert [event.id for event in islice(client.follow_events(), 3)] == [1, 2, 3]
    assert whole.received[0].line == "GET /v1/events?after=ab-1"


def test_a_heartbeat_moves_its_place(replicas):
    replica = replicas.answering(stream(": heartbeat\nid: ab-7\n\n"), stream(message(9)))
    with Client(replica.url) as client:
        assert next(client.follow_events(after=2, job="web")).id == 9
    assert replica.received[1].line == "GET /v1/events?after=ab-7&job=web"


def test_it_raises_when_events_are_lost_midway(replicas):
    loss = f"event: lost\ndata: {json.dumps(problem(410, 'too slow').body)}\n\n"
    with Client(replicas.answering(stream(message(1), loss, message(5))).url) as client:
        events = client.follow_events()
        assert next(events).id == 1
        with pytest.raises(EventsLost, match="too slow"):
            next(events)


def test_it_gives_up_with_each_replicas_cause(replicas):
    urls = [replicas.dead(), replicas.answering(problem(503, "no store")).url]
    with (
        Client(urls, timeout=0.1) as client,
        pytest.raises(Unavailable, match=r"refused\n.*no store"),
    ):
        next(client.follow_events())


@pytest.mark.parametrize("answer", [Answer(b"<html>"), stream("data: hello\n\n")])
def test_it_says_when_the_server_is_no_replica(replicas, answer):
    with (
        Client(replicas.answering(answer).url) as client,
        pytest.raises(HaschedError, match="is not hasched's"),
    ):
        next(client.follow_events())
