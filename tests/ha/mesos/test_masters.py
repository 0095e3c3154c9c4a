"""Finding the leader among listed masters, and asking whether it still leads."""

import asyncio
import contextlib

import pytest

from hasched.ha.mesos import http
from hasched.ha.mesos.http import ListedMasters
from hasched.ha.mesos.interface import NoStream
from hasched.proto.mesos_pb2 import MasterInfo
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos.outgoing import Framework, subscribe_call
from tests.ha.mesos.scripted_master import HANG_UP, SILENCE, ScriptedMaster, redirect_to, response

DOWN, FROZEN, ELECTING, GARBLED = "down", "frozen", "electing", "garbled"
_ANSWERS = {
    DOWN: HANG_UP,
    FROZEN: SILENCE,
    ELECTING: response(503),
    GARBLED: response(307, Location="//127.0.0.1:port/"),
}


@pytest.fixture(autouse=True)
def long_timeouts(monkeypatch):
    """So that a slow machine costs no vote, and waiting for a frozen master fails the test."""
    monkeypatch.setattr(http, "ASK_TIMEOUT_S", 120)
    monkeypatch.setattr(http, "VOTE_TIMEOUT_S", 120)


@contextlib.asynccontextmanager
async def masters_naming(*opinions):
    """An opinion is the position of the master that this one takes for the leader, or a fault."""
    async with contextlib.AsyncExitStack() as stack:
        masters = [await stack.enter_async_context(ScriptedMaster()) for _ in opinions]
        for master, opinion in zip(masters, opinions, strict=True):
            if opinion in _ANSWERS:
                master.on_get = _ANSWERS[opinion]
            elif masters[opinion] is not master:
                master.on_get = redirect_to(masters[opinion].url)
        yield [master.url for master in masters]


async def test_the_named_leader_is_tried_first_and_the_rest_after():
    async with masters_naming(FROZEN, 2, 2) as (frozen, follower, leader):
        candidates = await ListedMasters([frozen, follower, leader]).candidates()
    assert candidates == [leader, frozen, follower]


async def test_when_none_is_named_all_are_tried():
    async with masters_naming(DOWN, ELECTING, GARBLED) as urls:
        assert await ListedMasters(urls).candidates() == urls


@pytest.mark.parametrize("opinions", [(0,), (ELECTING, ELECTING)], ids=str)
async def test_a_caller_that_uses_up_its_candidates_gets_them_all_again(opinions):
    async with masters_naming(*opinions) as urls:
        masters = ListedMasters(urls.copy())
        (await masters.candidates()).clear()
        assert await masters.candidates() == urls


@pytest.mark.parametrize(
    ("opinions", "verdict"),
    [
        ((0,), True),
        ((0, 0, 0), True),
        ((0, 0, DOWN), True),
        ((0, 0, FROZEN), True),
        ((0, 0, GARBLED), True),
        ((0, 1, 1), False),
        ((0, 1, DOWN), None),
        ((0, DOWN, ELECTING), None),
        ((0, 0, 2, 2), None),
    ],
    ids=str,
)
async def test_only_a_majority_of_all_listed_masters_can_say_that_the_first_leads(
    opinions, verdict
):
    async with masters_naming(*opinions) as urls:
        assert await ListedMasters(urls).leads(urls[0], MasterInfo()) is verdict


async def test_masters_may_know_the_leader_by_another_name_than_the_list():
    async with masters_naming(0, 0, 0) as (leader, *followers):
        alias = leader.replace("127.0.0.1", "localhost")
        assert await ListedMasters([alias, *followers]).leads(alias, MasterInfo()) is True


@pytest.mark.parametrize(("opinions", "reachable"), [((1, 1), True), ((1, DOWN), False)])
async def test_mesos_is_reachable_only_if_the_leader_itself_answers(opinions, reachable):
    async with masters_naming(*opinions) as urls:
        assert await ListedMasters(urls).reachable() is reachable


async def test_a_silent_master_is_waited_for_until_another_leads(monkeypatch):
    monkeypatch.setattr(http, "WATCH_EVERY_S", 0.01)
    async with ScriptedMaster(on_subscribe=SILENCE) as slow, ScriptedMaster() as other:
        other.on_get = redirect_to(slow.url)
        call = subscribe_call(Framework("someone"), "framework")
        masters = ListedMasters([slow.url, other.url])
        subscribing = asyncio.create_task(masters.subscribe(slow.url, call, Event))
        while len(other.authorizations) < 10 and not subscribing.done():
            await asyncio.sleep(0.01)
        assert not subscribing.done()

        slow.on_get, other.on_get = HANG_UP, response(405)
        with pytest.raises(NoStream, match=f"{other.url} leads"):
            await subscribing
