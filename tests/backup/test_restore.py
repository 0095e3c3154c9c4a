"""A restored store appears whole or not at all."""

from functools import partial

import pytest

from hasched.backup.restore import Restore
from hasched.errors import Conflict
from hasched.ha.log.creation import create_store
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Log
from hasched.ha.zookeeper.interface import Create, StoreError
from hasched.ha.zookeeper.retrying import until_answered
from hasched.scheduler.model.state import State
from tests.backup.backups import of_receipts
from tests.ha.log.writer import (
    LARGE,
    Crash,
    Link,
    Writer,
    crash,
    lose_reply,
    lose_request,
    rows,
    stored_rows,
    tree,
)

FIRST = dict.fromkeys("abc", LARGE + b"1")
SECOND = dict.fromkeys("ab", LARGE + b"2")
WRITES = 5  # the claim, three chunks, and the store


@pytest.fixture
def empty(zk, address, runner):
    store = Store(zk, address.path)
    runner.run(store.create_root())
    return store


async def restore(store, bodies, *faults, store_id="first"):
    link = Link(store.zk)
    link.faults += faults
    retry = partial(until_answered, address="zk", timeout_s=60)
    restoring = Restore(Store(link, store.root), Identity(store_id, "framework-0"), retry)
    await restoring.claim()
    await restoring.write(of_receipts(**bodies).load())
    return link.sent


async def require_only(store, bodies, store_id):
    log = await Log.load(store, State())
    assert (log.identity, rows(log)) == (Identity(store_id, "framework-0"), bodies)
    assert len(await store.zk.children(store.snapshots)) == len(bodies)
    assert not await store.zk.exists(store.restore)


async def test_a_restored_store_takes_commits_and_compacts(empty):
    assert len(await restore(empty, FIRST)) == WRITES
    writer = await Writer.take_over(empty)
    await writer.commit(a=None, d=LARGE * 4)
    assert await writer.compact()
    assert list(await stored_rows(empty)) == ["b", "c", "d"]
    assert not await empty.zk.exists(f"{empty.snapshots}/0-0-0")


@pytest.mark.parametrize("fault", [lose_reply, lose_request])
@pytest.mark.parametrize("writes_before", range(WRITES))
async def test_a_lost_message_changes_nothing(empty, fault, writes_before):
    await restore(empty, FIRST, *[None] * writes_before, fault)
    await require_only(empty, FIRST, "first")


@pytest.mark.parametrize("writes_before", range(1, WRITES))
async def test_an_interrupted_restore_is_named_and_can_be_run_again(empty, address, writes_before):
    with pytest.raises(Crash):
        await restore(empty, FIRST, *[None] * writes_before, crash)
    for use in (Log.load(empty, State()), create_store(address)):
        with pytest.raises(StoreError, match=r"unfinished restore.*`hasched state restore` again"):
            await use
    await restore(empty, SECOND, lose_reply, store_id="second")
    await require_only(empty, SECOND, "second")


@pytest.mark.parametrize("writes_before", range(WRITES))
async def test_a_restore_that_another_overtakes_leaves_nothing(empty, writes_before):
    async def overtake(send):
        await restore(empty, SECOND, store_id="second")
        await send()

    with pytest.raises(Conflict):
        await restore(empty, FIRST, *[None] * writes_before, overtake)
    await require_only(empty, SECOND, "second")


@pytest.mark.parametrize("writes_before", range(1, WRITES))
async def test_a_restore_that_has_lost_its_claim_writes_no_more(empty, writes_before):
    seen = []

    async def displace(send):
        with pytest.raises(Crash):
            await restore(empty, SECOND, None, None, crash, store_id="second")
        seen.append(await tree(empty.zk, empty.root))
        await send()

    with pytest.raises(Conflict, match="another restore"):
        await restore(empty, FIRST, *[None] * writes_before, displace)
    assert [await tree(empty.zk, empty.root)] == seen


async def test_an_init_that_found_the_path_empty_cannot_join_a_restore(empty):
    async def begin_restore(send):
        with pytest.raises(Crash):
            await restore(empty, FIRST, None, crash)
        await send()

    link = Link(empty.zk)
    link.faults.append(begin_restore)
    with pytest.raises(StoreError, match="cannot create"):
        await Store(link, empty.root).initialise(Identity.new())
    assert not await empty.zk.exists(empty.meta)


async def test_a_store_is_never_replaced(store):
    before = await tree(store.zk, store.root)
    with pytest.raises(Conflict, match=r"already.*Stop ALL"):
        await restore(store, FIRST)
    assert await tree(store.zk, store.root) == before


@pytest.mark.parametrize("child", ["log_replicas", "snapshots", "restore"])
async def test_someone_elses_path_is_left_alone(empty, child):
    await empty.zk.transact([Create(f"{empty.root}/{child}", b"theirs")])
    before = await tree(empty.zk, empty.root)
    with pytest.raises(Conflict, match=f"{child}.*empty path"):
        await restore(empty, FIRST)
    assert await tree(empty.zk, empty.root) == before
