"""Appending to the log and following it, through lost messages and changes of leader."""

import asyncio

import pytest

from hasched.ha.log.fence import Deposed, Fence
from hasched.ha.log.log import MAX_ENTRY_BYTES, Log
from hasched.ha.zookeeper.interface import NoAnswer, Put
from hasched.proto.store_pb2 import Batch
from hasched.scheduler.model.state import State
from tests.ha.log.writer import (
    LARGE,
    Crash,
    Writer,
    crash,
    entries,
    lose_reply,
    lose_request,
    raise_epoch,
    rows,
    stored_rows,
)

THREE_ENTRIES = {"a": LARGE, "b": LARGE, "c": LARGE}


async def test_a_standby_is_woken_by_the_next_entry_and_reads_to_the_end(store):
    writer = await Writer.take_over(store)
    standby, woken = await Log.load(store, State()), asyncio.Event()
    await standby.catch_up(woken.set)
    for number in range(120):
        await writer.commit(**{f"row-{number}": b"", f"row-{number - 2}": None})
    await woken.wait()
    await standby.catch_up()
    assert (standby.position, rows(standby)) == (121, {"row-118": b"", "row-119": b""})


async def test_a_commit_of_several_megabytes_is_cut_into_small_entries(store):
    writer = await Writer.take_over(store)
    wanted = {"huge": bytes(range(256)) * 8192, **{f"job-{n}": b"j" * 2048 for n in range(2000)}}
    await writer.commit(**wanted)
    sizes = [len((await store.zk.get(store.entry(n))).data) for n in await entries(store)]
    assert max(sizes) <= MAX_ENTRY_BYTES
    assert await stored_rows(store) == wanted


@pytest.mark.parametrize("written", [1, 2])
async def test_a_commit_whose_leader_dies_between_its_entries_never_takes_effect(store, written):
    writer = await Writer.take_over(store)
    standby = await Log.load(store, State())
    writer.link.faults += [*[None] * written, crash]
    with pytest.raises(Crash):
        await writer.commit(**THREE_ENTRIES)
    await standby.catch_up()
    assert (standby.position, rows(standby)) == (1 + written, {})

    successor = await Writer.take_over(store)
    await successor.commit(d=LARGE, e=LARGE)
    for log in (standby, writer.log, successor.log, await Log.load(store, State())):
        await log.catch_up()
        assert sorted(rows(log)) == ["d", "e"]


async def test_a_standby_that_reads_in_the_middle_of_a_commit_gets_all_of_it_later(store):
    writer = await Writer.take_over(store)
    standby, seen = await Log.load(store, State()), []

    async def then_read(send):
        await send()
        await standby.catch_up()
        seen.append(sorted(rows(standby)))

    writer.link.faults += [then_read] * 3
    await writer.commit(**THREE_ENTRIES)
    assert seen == [[], [], ["a", "b", "c"]]


@pytest.mark.parametrize("fault", [lose_request, lose_reply])
@pytest.mark.parametrize("part", range(3))
async def test_an_entry_without_an_answer_is_sent_again_and_stored_once(store, fault, part):
    writer = await Writer.take_over(store)
    writer.link.faults += [*[None] * part, fault]
    await writer.commit(**THREE_ENTRIES)
    assert writer.link.sent[part] == writer.link.sent[part + 1]
    assert (writer.log.position, await entries(store)) == (4, [0, 1, 2, 3, 4])
    assert await stored_rows(store) == THREE_ENTRIES


async def test_what_goes_with_a_commit_is_applied_once_despite_a_lost_reply(store):
    writer = await Writer.take_over(store)
    writer.link.faults.append(lose_reply)
    await writer.log.append(writer.fence, Batch(), [Put(store.framework_id, b"framework-2")])
    assert await store.zk.get(store.framework_id) == (b"framework-2", 1)


async def test_a_deposed_leader_learns_from_the_log_that_its_last_commit_was_stored(store):
    writer = await Writer.take_over(store)

    async def lose_reply_and_epoch(send):
        await send()
        await raise_epoch(store)
        raise NoAnswer

    writer.link.faults.append(lose_reply_and_epoch)
    with pytest.raises(Deposed):
        await writer.commit(a=b"1")
    assert rows(writer.log) == {}
    await writer.log.catch_up()
    assert rows(writer.log) == {"a": b"1"}


async def test_a_leader_that_missed_the_end_does_not_take_anothers_entry_for_its_own(store):
    writer = await Writer.take_over(store)
    behind = await Log.load(store, State())
    await writer.commit(a=b"1")
    with pytest.raises(Deposed, match="not as this replica read it"):
        await behind.append(Fence(store, await raise_epoch(store), behind.identity), Batch())
    assert await stored_rows(store) == {"a": b"1"}
