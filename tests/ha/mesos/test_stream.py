"""A subscription and its pipelined calls, against masters and proxies that misbehave."""

import asyncio
import contextlib

import pytest

from hasched.ha.mesos import pipeline, recordio, stream
from hasched.ha.mesos.http import ListedMasters
from hasched.ha.mesos.interface import NoStream, Redirected, Rejected
from hasched.proto.scheduler_pb2 import Call, Event
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from tests.ha.mesos.scripted_master import (
    ACCEPTED,
    ACCEPTED_AND_CLOSING,
    HANG_UP,
    SILENCE,
    STREAM_ID,
    ScriptedMaster,
    redirect_to,
    response,
)

SUBSCRIBE = subscribe_call(Framework("someone"), "framework")


def kills(count):
    return [Call(type=Call.KILL, kill={"task_id": {"value": str(n)}}) for n in range(count)]


@contextlib.asynccontextmanager
async def subscription(**script):
    async with ScriptedMaster(**script) as master:
        opened = await ListedMasters([master.url]).subscribe(master.url, SUBSCRIBE, Event)
        try:
            assert [event.type for event in await opened.read()] == [Event.SUBSCRIBED]
            yield master, opened
        finally:
            opened.close("the test is over")


async def assert_still_open(master, opened):
    master.send_chunk(recordio.encode(Event(type=Event.HEARTBEAT).SerializeToString()))
    assert [event.type for event in await opened.read()] == [Event.HEARTBEAT]


async def test_calls_arrive_in_order_under_the_streams_id():
    calls = kills(2 * pipeline.CALLS_PER_CONNECTION + 50)
    async with subscription() as (master, opened):
        for start in range(0, len(calls), 100):
            opened.send(calls[start : start + 100])
            await asyncio.sleep(0)
        await opened.drain()

        assert master.calls == calls
        assert master.stream_ids == {STREAM_ID}


@pytest.mark.parametrize("limit", [1, 7, 1000])
async def test_a_proxy_that_closes_after_so_many_requests_loses_no_call(limit):
    calls = kills(3 * limit + 5)

    def on_call(position):
        return ACCEPTED_AND_CLOSING if position == limit else ACCEPTED

    async with subscription(on_call=on_call) as (master, opened):
        opened.send(calls)
        await opened.drain()

        assert master.calls == calls
        await assert_still_open(master, opened)


async def test_once_a_proxys_limit_is_known_it_leaves_no_accept_in_doubt():
    first, accepts = kills(5), [Call(type=Call.ACCEPT)] * 20

    def on_call(position):
        return ACCEPTED_AND_CLOSING if position == 5 else ACCEPTED

    async with subscription(on_call=on_call) as (master, opened):
        for calls in (first, accepts):
            opened.send(calls)
            await opened.drain()

        assert master.calls == first + accepts
        await assert_still_open(master, opened)


async def test_a_harmless_call_in_doubt_is_sent_again():
    first, second, third = kills(3)
    answers = iter([ACCEPTED, HANG_UP, ACCEPTED, ACCEPTED])
    async with subscription(on_call=lambda _: next(answers)) as (master, opened):
        opened.send([first, second, third])
        await opened.drain()

        assert master.calls == [first, second, second, third]
        await assert_still_open(master, opened)


@pytest.mark.parametrize(
    "kind",
    [Call.ACCEPT, Call.DECLINE, Call.ACCEPT_INVERSE_OFFERS, Call.DECLINE_INVERSE_OFFERS],
    ids=Call.Type.Name,
)
async def test_an_answer_to_an_offer_in_doubt_ends_the_stream_and_is_not_sent_again(kind):
    (before, after), doubtful = kills(2), Call(type=kind)
    answers = iter([ACCEPTED, HANG_UP])
    async with subscription(on_call=lambda _: next(answers, ACCEPTED)) as (master, opened):
        opened.send([before, doubtful, after])

        with pytest.raises(NoStream, match="answer to an offer"):
            await opened.read()
        opened.send([after])
        await opened.drain()
        await master.subscriber_left.wait()
        assert master.calls == [before, doubtful]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (response(403, b"Framework is not subscribed"), "KILL was answered 403: Framework is not"),
        (response(307), "KILL was answered 307"),
        (HANG_UP, "closes connections without answering"),
        (b"SSH-2.0\r\n", "closes connections without answering"),
    ],
    ids=["refused", "redirected", "hung up", "not HTTP"],
)
async def test_a_call_that_is_not_accepted_ends_the_stream(answer, cause):
    async with subscription(on_call=lambda _: answer) as (master, opened):
        opened.send(kills(1))

        with pytest.raises(NoStream, match=cause):
            await opened.read()
        await master.subscriber_left.wait()


async def test_an_unanswered_call_ends_the_stream(monkeypatch):
    monkeypatch.setattr(pipeline, "ANSWER_TIMEOUT_S", 0.05)
    async with subscription(on_call=lambda _: SILENCE) as (_, opened):
        opened.send(kills(1))

        with pytest.raises(NoStream, match="no answer to a call"):
            await opened.read()


async def test_missed_heartbeats_end_the_stream():
    async with subscription(heartbeat_s=0.02) as (master, opened):
        with pytest.raises(NoStream, match=r"silent for 0\.05 s"):
            await opened.read()
        await master.subscriber_left.wait()


async def test_events_survive_any_chunking_and_are_read_before_the_end():
    events = [Event(type=Event.RESCIND, rescind={"offer_id": {"value": n}}) for n in "abc"]
    data = b"".join(recordio.encode(event.SerializeToString()) for event in events)
    async with subscription() as (master, opened):
        for start in range(0, len(data), 5):
            master.send_chunk(data[start : start + 5])
        master.send_chunk(b"")

        read = []
        while len(read) < len(events):
            read += await opened.read()
        assert read == events
        with pytest.raises(NoStream, match="the master closed the stream"):
            await opened.read()


@pytest.mark.parametrize("data", [b"<html>\n", recordio.encode(b"\xff\xff")])
async def test_a_stream_that_is_not_mesoss_ends(data):
    async with subscription() as (master, opened):
        master.send_chunk(data)

        with pytest.raises(NoStream, match="not Mesos's"):
            await opened.read()


async def failure_to_subscribe(answer):
    async with ScriptedMaster(on_subscribe=answer) as master:
        with pytest.raises(NoStream) as failure:
            await ListedMasters([master.url]).subscribe(master.url, SUBSCRIBE, Event)
    return failure.value


async def test_a_redirect_is_reported_and_not_followed():
    async with ScriptedMaster() as leader:
        failure = await failure_to_subscribe(redirect_to(leader.url))

    assert isinstance(failure, Redirected)
    assert failure.url == leader.url


@pytest.mark.parametrize(("status", "kind"), [(403, Rejected), (503, NoStream)])
async def test_a_rejection_is_told_apart_from_a_master_that_is_not_ready(status, kind):
    failure = await failure_to_subscribe(response(status, b"the reason"))

    assert type(failure) is kind
    assert f"{status}: the reason" in str(failure)


async def test_an_unanswered_subscribe_is_given_up(monkeypatch):
    monkeypatch.setattr(stream, "SUBSCRIBE_TIMEOUT_S", 0.05)
    assert "silent" in str(await failure_to_subscribe(SILENCE))
