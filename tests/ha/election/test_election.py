"""The takeover transaction, and the fence that it raises."""

import asyncio

import pytest

from hasched.ha.election.election import Election
from hasched.ha.log import fence as fence_module
from hasched.ha.log.fence import Deposed, Fence
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Overtaken
from hasched.ha.zookeeper.interface import Cause, Check, NoAnswer, Refused
from hasched.proto.store_pb2 import Candidate, Heartbeat, Signal, Term
from tests.ha.log.writer import Link, Writer, lose_reply, lose_request, raise_epoch, stored_rows

IDENTITY = Identity("store-1", "framework-1")


class Standby:
    def __init__(self, store, name):
        self.link = Link(store.zk)
        self.me = Candidate(start_id=name, name=name)
        self.election = Election(Store(self.link, store.root), self.me)

    async def look(self):
        self.election_state = await self.election.election_state(lambda: None)
        [self.node] = self.election_state.nodes_of(self.me.start_id)
        return self.election_state

    async def take_over(self, signal):
        term = Term(store_id="store-1", leader=self.me, leader_node=self.node, signal=signal)
        return await self.election.take_over(
            self.election_state, term, IDENTITY, if_silent=signal == Signal.SILENCE
        )


@pytest.fixture
def replicas(store, runner):
    """The leader of epoch 1, and two standbys that have seen it lead."""
    replicas = [Standby(store, name) for name in "abc"]

    async def elect():
        for replica in replicas:
            await replica.election.join()
        await replicas[0].look()
        assert await replicas[0].take_over(Signal.VACANCY)
        for replica in replicas:
            await replica.look()

    runner.run(elect())
    return replicas


@pytest.mark.parametrize("signal", [Signal.CRASH, Signal.VACANCY], ids=Signal.Name)
async def test_two_standbys_that_react_to_one_end_raise_the_epoch_once(replicas, signal):
    a, b, c = replicas
    if signal == Signal.VACANCY:
        await a.election.leave(a.node)
    assert await asyncio.gather(b.take_over(signal), c.take_over(signal)) == [True, False]
    election_state = await c.look()
    assert (election_state.epoch, election_state.leader, election_state.nodes_of("a")) == (
        2,
        b.me,
        [],
    )


async def test_a_takeover_whose_reply_is_lost_raises_the_epoch_once(replicas):
    _, b, _ = replicas
    b.link.faults.append(lose_reply)
    with pytest.raises(NoAnswer):
        await b.take_over(Signal.CRASH)
    assert not await b.take_over(Signal.CRASH)
    election_state = await b.look()
    assert (election_state.epoch, election_state.leader) == (2, b.me)


async def test_a_standby_that_has_lost_its_node_deposes_nobody(replicas):
    a, b, _ = replicas
    await b.election.leave(b.node)
    assert not await b.take_over(Signal.CRASH)
    assert (await a.look()).leader == a.me


async def test_a_heartbeat_defeats_a_takeover_for_silence(store, replicas):
    a, b, _ = replicas
    await a.election.heartbeat(Fence(store, 1, IDENTITY), Heartbeat(epoch=1), format=1)
    assert not await b.take_over(Signal.SILENCE)
    await b.look()
    assert await b.take_over(Signal.SILENCE)
    with pytest.raises(Deposed):
        await a.election.heartbeat(Fence(store, 1, IDENTITY), Heartbeat(epoch=1), format=1)


async def test_a_leader_whose_epoch_is_raised_behind_its_back_stores_nothing(store):
    writer = await Writer.take_over(store)
    await writer.commit(before=b"1")
    await raise_epoch(store)
    with pytest.raises(Deposed, match="epoch 1 has been superseded"):
        await writer.commit(after=b"2")
    assert await stored_rows(store) == {"before": b"1"}


async def test_a_refusal_for_another_cause_deposes_nobody(store):
    with pytest.raises(Refused) as refusal:
        await Fence(store, 0, IDENTITY).write([Check(f"{store.root}/nothing")])
    assert refusal.value.cause is Cause.NO_NODE


async def test_a_leader_gives_up_on_a_write_that_is_never_answered(store, monkeypatch):
    monkeypatch.setattr(fence_module, "WRITE_DEADLINE_S", 0.05)
    writer = await Writer.take_over(store)
    writer.link.faults += [lose_request] * 100
    with pytest.raises(Deposed, match="unanswered"):
        await writer.commit(a=b"1")
    assert (writer.log.position, await stored_rows(store)) == (1, {})


@pytest.mark.parametrize("release", ["present", "0.1"])
async def test_a_leader_cannot_write_to_a_store_that_replaced_its_own(store, operator, release):
    if release == "0.1":
        meta, _ = operator.get(store.meta)
        operator.delete(store.meta)
        operator.create(store.meta, meta)
        operator.delete(store.id_node("store-1"))
    frozen = await Writer.take_over(store)
    await frozen.commit(before=b"1")

    operator.delete(store.root, recursive=True)
    await store.initialise(Identity("store-2", "framework-1"))
    successor = await Writer.take_over(store)
    await successor.commit(other=b"1")
    assert successor.fence.epoch == frozen.fence.epoch

    with pytest.raises(Deposed, match="replaced"):
        await frozen.commit(after=b"1")
    await successor.commit(next=b"1")


async def test_a_standby_cannot_take_over_a_store_that_replaced_its_own(store, operator):
    stale, other = Standby(store, "stale"), Standby(store, "other")
    await stale.election.join()
    await stale.look()
    operator.delete(store.root, recursive=True)
    await store.initialise(Identity("store-2", "framework-1"))
    await other.election.join()  # its node gets the same name

    with pytest.raises(Overtaken):
        await stale.take_over(Signal.VACANCY)
    assert (await other.look()).epoch == 0
