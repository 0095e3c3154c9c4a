"""Reading a store for a backup or a check: correct while it changes, and exact about damage."""

import itertools

import pytest

from hasched.backup.capture import capture, capture_store
from hasched.backup.commands import check_store
from hasched.backup.jobs import contradictions
from hasched.ha.log.checksum import Damaged, encode_znode
from hasched.ha.log.layout import Store
from hasched.ha.log.table import edit
from hasched.ha.zookeeper.retrying import until_answered
from hasched.proto.records_pb2 import Cluster, Events, Message
from hasched.proto.store_pb2 import Batch, Entry, Heartbeat, Term
from tests.backup.backups import changes, working_state
from tests.ha.log.writer import LARGE, Link, Writer, tree


@pytest.fixture
def writer(store, runner):
    """A snapshot of three chunks at entry 4, and entries 5 to 9."""

    async def write():
        writer = await Writer.take_over(store)
        await writer.commit(a=LARGE, b=LARGE, c=LARGE)
        assert await writer.compact()
        for key in "defgh":
            await writer.commit(**{key: b"small"})
        return writer

    return runner.run(write())


async def damage(store):
    found = (await check_store(store, "zk")).damage
    return [finding.replace(f"{store.root}/", "") for finding in found]


class Interrupted(Link):
    """Something happens just before the read with that number, and before no other."""

    def __init__(self, zk, number, happen):
        super().__init__(zk)
        self.reads, self._number, self._happen = 0, number, happen

    async def _read(self, send):
        self.reads += 1
        if self.reads == self._number:
            await self._happen()
        return await send()

    def get(self, path, watch=None):
        return self._lazy(lambda: self._zk.get(path))

    def children(self, path, watch=None):
        return self._lazy(lambda: self._zk.children(path))

    def _lazy(self, send):
        """Unlike a coroutine, it does not mind never being awaited."""
        return type("Reply", (), {"__await__": lambda _: self._read(send).__await__()})()


@pytest.mark.parametrize("read", [capture_store, check_store])
@pytest.mark.long
async def test_a_compaction_before_any_read_misleads_nobody(store, read, monkeypatch):
    monkeypatch.setattr("hasched.ha.log.compaction.FRAGMENT_BYTES", 1)  # a chunk for each row
    writer, rounds = await Writer.take_over(store), itertools.count()

    async def commit():
        await writer.commit(**dict.fromkeys("ab", b"%d" % next(rounds)))

    async def compact():
        await commit()
        assert await writer.compact()
        await commit()

    await compact()
    for number in itertools.count(1):
        link = Interrupted(store.zk, number, compact)
        watched = Store(link, store.root)
        result = await until_answered(lambda at=watched: read(at, "zk"), "zk", 60)
        if read is check_store:
            assert (result.damage, result.summary.records["receipts"]) == ([], 2)
        else:
            one, other = changes(result)
            assert one.record == other.record
        assert link.sent == []
        if link.reads < number:
            break
    assert number > 10


async def test_a_copy_of_memory_holds_only_what_was_committed_when_it_began(writer):
    state = writer.log.state
    committed = list(state.export())
    state.receipts.delete("h")
    state.put_cluster(Cluster(framework_id="never stored"))
    header, batches = capture(writer.log, "a", "1", 0)
    state.roll_back()
    await writer.commit(a=None, z=b"later")
    assert [change for batch in batches for change in batch.changes] == committed
    assert (header.framework_id, header.position) == ("framework-1", 9)


async def test_a_backup_has_the_framework_id_in_force(store, writer):
    writer.log.state.put_cluster(Cluster(framework_id="framework-2"))
    await writer.commit()
    assert (await capture_store(store, "zk")).header.framework_id == "framework-2"
    assert await damage(store) == ["framework-id is not the ID that the records give"]


async def test_all_damage_is_listed_and_nothing_is_written(store, writer, operator):
    assert await damage(store) == []
    for node in ("meta", "framework-id", "snapshots/1-4-0", "log/6", "log/7", "candidates"):
        operator.delete(f"{store.root}/{node}")
    for node in ("beat", "snapshots/1-4-2", "log/5"):
        operator.set(f"{store.root}/{node}", b"")
    operator.set(store.entry(8), operator.get(store.entry(9))[0])
    operator.create(
        store.entry(10), encode_znode(Entry(number=10, epoch=2, last=True, fragment=b"\xff"))
    )
    before = await tree(store.zk, store.root)
    assert await damage(store) == [
        "meta is missing",
        "framework-id is missing or empty",
        "beat fails its checksum",
        "snapshots/1-4-0 is missing",
        "snapshots/1-4-2 fails its checksum",
        "log/6 is missing, as are those up to 7",
        "log/5 fails its checksum",
        "log/8 holds entry 9",
        "log/10 holds records that cannot be decoded",
        "candidates is missing",
        "epoch has gone back from 2 to 1",
    ]
    assert await tree(store.zk, store.root) == before


@pytest.mark.parametrize(
    ("node", "message", "finding"),
    [
        ("epoch", Term(store_id="other"), "epoch belongs to another store than meta"),
        ("snapshots/1-4-1", Batch(), "snapshot does not match the size of its chunks"),
        ("log/9", Entry(number=9, part=1), "log/9 does not follow from the entry before it"),
    ],
)
async def test_a_sound_node_that_does_not_belong_is_named(
    store, writer, operator, node, message, finding
):
    operator.set(f"{store.root}/{node}", encode_znode(message))
    assert await damage(store) == [finding]


async def test_the_heartbeat_reveals_a_deleted_last_entry(store, writer, operator):
    operator.set(store.heartbeat, encode_znode(Heartbeat(epoch=1, position=9)))
    operator.delete(store.entry(9))
    assert await damage(store) == ["log/9 is missing"]
    with pytest.raises(Damaged, match="log/9 is missing"):
        await capture_store(store, "zk")


async def test_a_damaged_election_does_not_prevent_a_backup(store, writer, operator):
    operator.set(store.heartbeat, b"?")
    operator.delete(store.epoch)
    assert (await capture_store(store, "zk")).load().receipts == writer.log.state.receipts


@pytest.mark.parametrize(
    ("table", "key", "finding"),
    [
        ("jobs", "web", "versions 'web/1' refers to jobs 'web', which is missing"),
        ("versions", "web/1", "jobs 'web' refers to versions 'web/1', which is missing"),
        ("versions", "work/1", "runs 'work/1' refers to versions 'work/1', which is missing"),
        ("runs", "work/1", "ranks 'work/1/0' refers to runs 'work/1', which is missing"),
        ("attempts", None, "ranks 'web/0/0' refers to attempts 'web.0.0."),
    ],
)
def test_a_missing_record_is_named_by_those_that_need_it(table, key, finding):
    state = working_state()
    assert list(contradictions(state)) == []
    getattr(state, table).delete(key or state.ranks["web/0/0"].holder)
    assert any(each.startswith(finding) for each in contradictions(state))


def test_misplaced_records_and_a_gap_in_the_events_are_named():
    state = working_state()
    state.jobs.put("copy", edit(state.jobs["web"]))
    state.messages.put("gone/1", Message(task_id="gone", number=1))
    state.events.put("900", Events(first_id=900))
    misplaced, orphan, gap = contradictions(state)
    assert misplaced == "jobs 'copy' holds the record of 'web'"
    assert orphan == "messages 'gone/1' refers to attempts 'gone', which is missing"
    assert gap.startswith("events '900' does not follow")
