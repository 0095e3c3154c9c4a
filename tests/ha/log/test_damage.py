"""Damaged data is never skipped, and data from a newer release is never touched."""

import pytest

from hasched.ha.log.checksum import FORMAT, Damaged, encode_znode
from hasched.ha.log.creation import create_store
from hasched.ha.log.log import Log
from hasched.ha.zookeeper.interface import StoreError
from hasched.proto.store_pb2 import Batch, Change, Entry, ZnodeData
from hasched.scheduler.model.state import State
from tests.ha.log.writer import LARGE, Writer, rows, tree

NEEDED_NODES = ["meta", "snapshot", "snapshots/1-4-0", "snapshots/1-4-2", "log/5", "log/7"]


@pytest.fixture(autouse=True)
def _history(store, runner):
    """A snapshot of three chunks at entry 4, and entries 5 to 7 with one row each."""

    async def write():
        writer = await Writer.take_over(store)
        await writer.commit(a=LARGE, b=LARGE, c=LARGE)
        assert await writer.compact()
        for key in "def":
            await writer.commit(**{key: b"small"})

    runner.run(write())


@pytest.mark.parametrize("node", NEEDED_NODES)
@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data[:-3], lambda data: b""],
    ids=["flipped bit", "cut short", "emptied"],
)
async def test_a_damaged_node_is_named(store, operator, node, spoil):
    path = f"{store.root}/{node}"
    operator.set(path, spoil(operator.get(path)[0]))
    with pytest.raises(Damaged, match=path):
        await Log.load(store, State())


async def test_a_node_whose_data_is_null_is_named(store, operator):
    operator.set(store.meta, None)
    with pytest.raises(Damaged, match=store.meta):
        await Log.load(store, State())


@pytest.mark.parametrize("node", ["meta", "framework-id", "snapshot", "snapshots/1-4-1"])
async def test_a_missing_node_is_named(store, operator, node):
    operator.delete(f"{store.root}/{node}")
    with pytest.raises(Damaged, match=f"{node} is missing"):
        await Log.load(store, State())


@pytest.mark.parametrize("gap", [[5], [6], [5, 6]])
async def test_a_gap_in_the_log_is_not_taken_for_its_end(store, operator, gap):
    for number in gap:
        operator.delete(store.entry(number))
    with pytest.raises(Damaged, match=f"log/{gap[0]} is missing"):
        await Log.load(store, State())


@pytest.mark.parametrize(
    "entry",
    [
        Entry(number=7, epoch=1, last=True),
        Entry(number=8, epoch=0, last=True),
        Entry(number=8, epoch=1, part=1, last=True),
        Entry(number=8, epoch=1, last=True, fragment=b"\xff"),
    ],
    ids=["copied", "from an older epoch", "with no first part", "not a batch"],
)
async def test_a_standby_stops_at_an_entry_that_cannot_follow(store, operator, entry):
    standby = await Log.load(store, State())
    operator.create(store.entry(8), encode_znode(entry))
    for _ in range(2):
        with pytest.raises(Damaged, match="log/8"):
            await standby.catch_up()
    assert (standby.position, sorted(rows(standby))) == (7, list("abcdef"))


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (Change(table=2, key="web", record=b"\xff"), "cannot be decoded: jobs 'web'"),
        (Change(table=3, key="web/1", record=b""), "not JSON: versions 'web/1'"),
    ],
)
async def test_a_bad_record_is_named_and_none_of_its_commit_is_applied(store, operator, bad, named):
    standby = await Log.load(store, State())
    batch = Batch(changes=[Change(table=7, key="a"), bad])
    entry = Entry(number=8, epoch=1, last=True, fragment=batch.SerializeToString())
    operator.create(store.entry(8), encode_znode(entry))
    with pytest.raises(Damaged, match=f"log/8 .*{named}"):
        await standby.catch_up()
    assert sorted(rows(standby)) == list("abcdef")

    operator.set(f"{store.snapshots}/1-4-1", encode_znode(batch))
    with pytest.raises(Damaged, match=f"1-4-1 .*{named}"):
        await Log.load(store, State())


def raise_format(operator, path):
    wrapper = ZnodeData.FromString(operator.get(path)[0])
    wrapper.format = FORMAT + 1
    operator.set(path, wrapper.SerializeToString())


@pytest.mark.parametrize("node", NEEDED_NODES)
async def test_a_newer_format_is_refused_and_nothing_is_written(store, operator, node):
    raise_format(operator, f"{store.root}/{node}")
    before = await tree(store.zk, store.root)
    with pytest.raises(StoreError, match=f"{node} is in format {FORMAT + 1}.*newer release"):
        await Log.load(store, State())
    assert await tree(store.zk, store.root) == before


async def test_init_leaves_a_newer_store_alone(store, operator, address):
    raise_format(operator, store.meta)
    before = await tree(store.zk, store.root)
    with pytest.raises(StoreError, match="newer release"):
        await create_store(address)
    assert await tree(store.zk, store.root) == before
