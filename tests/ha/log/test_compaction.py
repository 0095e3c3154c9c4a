"""Snapshots, the deletion of what they cover, and the readers that this overtakes."""

import asyncio
import contextlib

import pytest

from hasched.ha.log import compaction
from hasched.ha.log.fence import Deposed, Fence
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log, Overtaken
from hasched.ha.zookeeper.interface import Check, Refused
from hasched.proto.store_pb2 import Batch
from hasched.scheduler.model.state import State
from tests.ha.log.writer import (
    LARGE,
    Crash,
    Link,
    Writer,
    crash,
    entries,
    lose_reply,
    raise_epoch,
    rows,
    stored_rows,
    tree,
)

ROWS = {"a": LARGE, "b": LARGE}
# The check of the pointer, two chunks, the pointer, the old chunks, and two batches of entries.
WRITES = 7


@pytest.fixture
def writer(store, runner, monkeypatch):
    """It has a snapshot at entry 2, has written up to entry 5, and is due for another."""
    monkeypatch.setattr(compaction, "DELETES_PER_WRITE", 2)

    async def write():
        writer = await Writer.take_over(store)
        await writer.commit(old=b"1")
        assert await writer.compact()
        await writer.commit(old=None)
        await writer.commit(**ROWS)
        writer.link.sent.clear()
        return writer

    return runner.run(write())


async def chunks(store):
    return sorted(await store.zk.children(store.snapshots))


async def test_only_the_snapshot_and_the_newest_entry_remain(store, writer):
    assert await writer.compact()
    assert (await entries(store), await chunks(store)) == ([5], ["1-5-0", "1-5-1"])
    assert await stored_rows(store) == ROWS
    assert [write[0] for write in writer.link.sent] == [Check(store.epoch, 1)] * WRITES


async def test_a_snapshot_waits_for_a_log_as_heavy_as_itself(writer):
    assert not await writer.compact(after_bytes=10 * len(LARGE))
    assert await writer.compact()
    await writer.commit(a=LARGE + b"1")
    assert not await writer.compact()
    await writer.commit(b=LARGE + b"1")
    assert await writer.compact()


async def test_a_standby_that_lags_by_the_spare_entries_reads_on(store, writer):
    standby = await Log.load(store, State())
    for key in "cd":
        await writer.commit(**{key: b""})
    await writer.compact(spare=2)
    await standby.catch_up()
    assert (await entries(store), sorted(rows(standby))) == ([5, 6, 7], list("abcd"))


async def test_an_overtaken_standby_notices_and_cannot_fork_the_log(store, writer):
    standby = await Log.load(store, State())
    for key in "cd":
        await writer.commit(**{key: b""})
    await writer.compact()
    with pytest.raises(Overtaken):
        await standby.catch_up()
    with pytest.raises(Deposed):
        await standby.append(Fence(store, await raise_epoch(store), standby.identity), Batch())
    assert (await entries(store), sorted(await stored_rows(store))) == ([7], list("abcd"))


@pytest.mark.parametrize("reading", ["snapshots/1-2-0", "log/3"])
async def test_a_replica_that_is_overtaken_while_loading_starts_again(store, writer, reading):
    link = Link(store.zk)

    async def get(path, watch=None):
        if path.endswith(reading):
            await writer.compact()
        return await store.zk.get(path, watch)

    link.get = lambda *arguments: asyncio.ensure_future(get(*arguments))
    with pytest.raises(Overtaken):
        await Log.load(Store(link, store.root), State())
    assert await stored_rows(store) == ROWS


@pytest.mark.parametrize("written", range(WRITES))
async def test_a_leader_may_die_at_any_write_and_the_next_clears_up(store, writer, written):
    writer.link.faults += [*[None] * written, crash]
    with pytest.raises(Crash):
        await writer.compact()
    assert await stored_rows(store) == ROWS

    successor = await Writer.take_over(store)
    await successor.commit(a=LARGE + b"1", b=LARGE + b"1")
    assert await successor.compact()
    assert (await entries(store), await chunks(store)) == ([8], ["2-8-0", "2-8-1"])


@pytest.mark.parametrize("written", range(WRITES))
async def test_any_reply_may_be_lost(store, writer, written):
    writer.link.faults += [*[None] * written, lose_reply]
    assert await writer.compact()
    assert (await entries(store), await chunks(store)) == ([5], ["1-5-0", "1-5-1"])
    assert await stored_rows(store) == ROWS


async def test_late_copies_of_a_leaders_writes_undo_nothing(store, writer):
    await writer.commit(c=b"1")
    await writer.compact()
    late = list(writer.link.sent)
    await writer.commit(a=LARGE + b"2", b=LARGE + b"2", c=None)
    assert await writer.compact()
    for write in late:
        with contextlib.suppress(Refused):
            await store.zk.transact(write)
    assert (await entries(store), await stored_rows(store)) == ([8], rows(writer.log))


async def test_a_deposed_leader_compacts_nothing(store, writer):
    await raise_epoch(store)
    before = await tree(store.zk, store.root)
    with pytest.raises(Deposed):
        await writer.compact()
    assert await tree(store.zk, store.root) == before


async def test_commits_go_on_while_a_snapshot_is_written(store, writer):
    await writer.commit(c=LARGE, d=LARGE, e=b"1")

    async def then_commit(send):
        await send()
        await writer.commit(a=b"in a written chunk", d=None, e=b"in a later chunk", f=b"new")

    writer.link.faults += [None, then_commit]
    assert await writer.compact()
    assert sorted(rows(writer.log)) == list("abcef")
    assert await stored_rows(store) == rows(writer.log)
