"""A replica's promises to any application, on a real ZooKeeper and with no job scheduler."""

import asyncio
import time

import pytest
import structlog

from hasched.ha.application import NotLeading
from hasched.ha.election.election import Election
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.replica.replica import Replica
from hasched.ha.tuning import Tuning
from hasched.proto.store_pb2 import Candidate, ZnodeData
from tests.ha.replica.toy import NEWER, POISON, Killer, Kills, RecordingMaster


class Gate:
    """A connection to ZooKeeper that holds back the commit of the task `held` until it opens."""

    def __init__(self, zk):
        self._zk, self.reached, self.opened = zk, asyncio.Event(), asyncio.Event()

    def __getattr__(self, name):
        return getattr(self._zk, name)

    async def transact(self, operations):
        if any(b"held" in getattr(operation, "data", b"") for operation in operations):
            self.reached.set()
            await self.opened.wait()
        await self._zk.transact(operations)


class NoPeers:
    async def listen_to(self, peer):
        for status in ():
            yield status


@pytest.fixture
def start(store, runner):
    """Starts a replica. Unless it is told otherwise, it never loses patience with a leader."""
    tasks = []

    async def start(name, takeover_after_s=600):
        dependencies = Dependencies(
            me=Candidate(start_id=name, name=name),
            store=Store(Gate(store.zk), store.root),
            masters=RecordingMaster(),
            peers=NoPeers(),
            tuning=Tuning(takeover_after_s=takeover_after_s),
            wall_clock=time.time,
            logger=structlog.wrap_logger(structlog.ReturnLogger()),
        )
        replica = await Replica.load(dependencies, Killer())
        replica.gate, replica.master = dependencies.store.zk, dependencies.masters
        replica.task = asyncio.create_task(replica.run())
        tasks.append(replica.task)
        return replica

    async def stop_all():
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    yield start
    runner.run(stop_all())


async def until(condition):
    """The test's own deadline ends a wait that is in vain."""
    while not condition():
        await asyncio.sleep(0.005)


async def controller_of(replica):
    await until(lambda: replica.leader and replica.leader.controller.stream)
    return replica.leader.controller


async def stored(store):
    return set((await Log.load(store, Kills())).state.kills)


async def read_committed(leader):
    async with leader.committed():
        return set(leader.state.kills)


async def test_calls_and_readers_wait_for_the_commit(start, store):
    replica = await start("a")
    (await controller_of(replica)).kill("held")
    await replica.gate.reached.wait()
    reader = asyncio.create_task(read_committed(replica.leader))
    assert await stored(store) == set()
    assert (replica.master.killed, reader.done()) == ([], False)

    replica.gate.opened.set()
    await until(lambda: replica.master.killed)
    assert replica.master.killed == ["held"]
    assert await stored(store) == await reader == {"held"}


async def test_a_step_that_raises_stores_nothing_and_sends_nothing(start, store):
    replica = await start("a")
    controller = await controller_of(replica)
    controller.kill("first")
    await until(lambda: replica.master.killed)

    controller.kill("second", POISON)
    with pytest.RaisesGroup(pytest.RaisesExc(ValueError, match=POISON)):
        await replica.task
    assert replica.master.killed == ["first"]
    assert set(replica.log.state.kills) == await stored(store) == {"first"}


async def test_a_deposed_leader_cannot_commit_and_follows_its_successor(start, store):
    old = await start("a")
    (await controller_of(old)).kill("held")
    await old.gate.reached.wait()
    reader = asyncio.create_task(read_committed(old.leader))
    new = await start("b", takeover_after_s=0.2)
    (await controller_of(new)).kill("later")

    old.gate.opened.set()
    with pytest.raises(NotLeading):
        await reader
    await until(lambda: "later" in old.log.state.kills)
    assert (old.leader, old.master.killed) == (None, [])
    assert set(old.log.state.kills) == await stored(store) == {"later"}


async def test_after_a_handover_the_successor_has_the_records_and_repeats_no_call(start):
    old = await start("a")
    controller = await controller_of(old)
    new = await start("b")
    controller.kill("first")
    await until(lambda: old.master.killed and new.is_candidate)

    await old.retire()
    (await controller_of(new)).kill("second")
    await until(lambda: new.master.killed)
    assert (new.epoch, new.master.killed) == (2, ["second"])
    assert await read_committed(new.leader) == {"first", "second"}


async def format_of(store, path):
    return ZnodeData.FromString((await store.zk.get(path)).data).format


async def test_an_older_candidate_is_shut_out_before_the_commit_that_it_could_not_read(
    start, store
):
    a = await start("a")
    controller = await controller_of(a)
    b = await start("b")
    older = Election(store, Candidate(start_id="old", name="old"))
    await older.join()
    await until(lambda: len(a.leader.election_state.candidates) == 3)
    assert (a.leader.replicas_below_format(1), a.leader.replicas_below_format(2)) == ([], ["old"])
    assert await format_of(store, store.heartbeat) == 1

    controller.kill(NEWER, "held")
    await a.gate.reached.wait()
    left = (await older.election_state(lambda: None)).candidates.values()
    assert [who.name for who in left] == ["a", "b"]
    assert await format_of(store, store.heartbeat) == 2
    assert await format_of(store, store.entry(a.log.position)) == 1

    a.gate.opened.set()
    await until(lambda: a.master.killed)
    assert await format_of(store, store.entry(a.log.position)) == 2
    await a.retire()
    await controller_of(b)
    assert await format_of(store, store.heartbeat) == 2
    assert await format_of(store, store.entry(b.log.position)) == 2
