"""The log of commits: every replica replays it, and the leader appends to it.

The fence alone does not prevent gaps and forks. These rules, with those of `compaction`, do:

- An append checks that the previous entry exists, so it leaves no gap and cannot fork the log
  where it was compacted. After a lost reply, the same bytes go again under the same number.
- A reader that finds no next entry then checks that its own last entry is still there. If not,
  compaction has overtaken it, and it starts again from the snapshot.
- A new leader raises the epoch first, then reads to the end, and only then appends.
"""

import asyncio
from collections.abc import Sequence
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

from hasched.ha.log.checksum import Damaged, decode_znode, encode_znode
from hasched.ha.log.fence import Deposed, Fence
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.tables import Tables
from hasched.ha.zookeeper.interface import Cause, Check, Create, Operation, Refused, Watch
from hasched.proto.store_pb2 import Batch, Entry, Snapshot

# A server keeps its last 500 transactions on its heap, so they must be small.
MAX_ENTRY_BYTES = 128 * 1024
FRAGMENT_BYTES = MAX_ENTRY_BYTES - 256
MAX_READ_AHEAD = 64
# Reading one more znode takes about as long as replaying this many bytes.
ENTRY_OVERHEAD_BYTES = 4096


S = TypeVar("S", bound=Tables, covariant=True)
T = TypeVar("T", bound=Tables)


class Overtaken(Exception):
    """The reader must reload the store, which has been compacted past it or replaced."""


class Log(Generic[S]):
    """A replica's position in the log, and the state that results from replaying up to there."""

    def __init__(self, store: Store, identity: Identity, position: int, state: S) -> None:
        self.store = store
        self.identity = identity
        self.state = state
        self.position = position
        # The size of the entries since the last snapshot, plus an overhead for each.
        self.replay_cost_bytes = 0
        self.snapshot_bytes = 0  # as last read or written
        self._cost_counted_from = position
        self._epoch = 0
        self._fragments: list[bytes] = []

    @staticmethod
    async def load(store: Store, state: T) -> "Log[T]":
        """Reads the snapshot and the later entries into the empty tables `state`.

        Raises Overtaken if a compaction got in the way. The caller then loads again.
        """
        identity = await store.identify()
        snapshot, version = await store.read(Snapshot, store.snapshot)
        log = Log(store, identity, snapshot.position, state)
        log.snapshot_bytes = snapshot.size_bytes
        names = await store.zk.children(store.log) or []
        try:
            await log._read_chunks(snapshot)
            await log.catch_up()
        except Overtaken as gap:
            # Nothing is deleted before a newer snapshot is published.
            if (await store.read(Snapshot, store.snapshot))[1] == version:
                raise Damaged(str(gap), "is missing") from None
            raise
        # To `catch_up`, an entry that someone has deleted looks just like the log's end.
        if any(name.isdecimal() and int(name) > log.position for name in names):
            raise Damaged(store.entry(log.position + 1), "is missing")
        return log

    def require_through(self, position: int) -> None:
        """Raises Damaged if the log ends before `position`.

        The position must come from a heartbeat that was read before the load. Nothing else reveals
        that the newest entries have been deleted.
        """
        if position > self.position:
            raise Damaged(self.store.entry(self.position + 1), "is missing")

    async def catch_up(self, watch: Watch | None = None) -> None:
        """Replays entries to the end of the log, and sets `watch` on the next entry."""
        zk, entry = self.store.zk, self.store.entry
        ahead = 2
        while True:
            first = self.position + 1
            for reply in [zk.get(entry(number)) for number in range(first, first + ahead)]:
                if (node := await reply) is None:
                    break
                self._replay(node.data)
            else:
                ahead = min(ahead * 4, MAX_READ_AHEAD)
                continue
            has_next = zk.exists(entry(self.position + 1), watch)
            has_own = zk.exists(entry(self.position))
            if await has_next:
                continue
            if await has_own:
                return
            raise Overtaken(entry(self.position))

    async def is_at_end(self) -> bool:
        """Whether the state holds every commit that was made before this call."""
        zk, position = self.store.zk, self.position
        await zk.sync(self.store.root)
        if await zk.exists(self.store.entry(position + 1)):
            return False
        return bool(await zk.exists(self.store.entry(position)))

    async def append(self, fence: Fence, batch: Batch, also: Sequence[Operation] = ()) -> None:
        """Commits a batch that the caller has applied already, atomically with `also`.

        The position moves only on success, so after Deposed, `catch_up` finds out what was stored.
        """
        data = batch.SerializeToString()
        starts = range(0, len(data) or 1, FRAGMENT_BYTES)
        for part, start in enumerate(starts):
            entry = Entry(
                number=self.position + 1 + part,
                epoch=fence.epoch,
                part=part,
                last=start == starts[-1],
                fragment=data[start : start + FRAGMENT_BYTES],
            )
            await self._write(fence, entry, also if entry.last else ())
        self.position += len(starts)
        self.replay_cost_bytes += len(data) + len(starts) * ENTRY_OVERHEAD_BYTES
        self._epoch = fence.epoch
        self._fragments = []

    def count_cost_from(self, position: int) -> None:
        """Leaves the entries up to `position` out of the replay cost, assuming equal sizes."""
        if self._cost_counted_from < position <= self.position:
            share = (self.position - position) / (self.position - self._cost_counted_from)
            self.replay_cost_bytes = round(self.replay_cost_bytes * share)
            self._cost_counted_from = position

    async def _write(self, fence: Fence, entry: Entry, also: Sequence[Operation]) -> None:
        create = Create(self.store.entry(entry.number), encode_znode(entry, self.state.format))
        try:
            await fence.write([Check(self.store.entry(entry.number - 1)), create, *also])
        except Refused as refusal:
            if refusal.operation is create and refusal.cause is Cause.NODE_EXISTS:
                # The entry is ours if a reply was lost. Otherwise we had not read to the end.
                node = await self.store.zk.get(create.path)
                if node is not None and node.data == create.data:
                    return
            raise Deposed(f"the log is not as this replica read it: {refusal}") from None

    async def _read_chunks(self, snapshot: Snapshot) -> None:
        paths = [self.store.chunk(snapshot, index) for index in range(snapshot.chunks)]
        size_bytes = 0
        for start in range(0, len(paths), MAX_READ_AHEAD):
            replies = {p: self.store.zk.get(p) for p in paths[start : start + MAX_READ_AHEAD]}
            for path, reply in replies.items():
                if (node := await reply) is None:
                    raise Overtaken(path)
                self._apply(path, decode_znode(Batch, path, node.data))
                size_bytes += len(node.data)
                await asyncio.sleep(0)  # the replies have arrived, so no other await would yield
        if size_bytes != snapshot.size_bytes:
            raise Damaged(self.store.snapshot, "does not match the size of its chunks")

    def _apply(self, path: str, batch: Batch) -> None:
        try:
            self.state.apply(batch)
        except (DecodeError, ValueError, LookupError, RecursionError) as error:
            flaw = (
                self.state.first_flaw(batch) or f"holds records that contradict others ({error!r})"
            )
            raise Damaged(path, flaw) from error

    def _replay(self, data: bytes) -> None:
        number = self.position + 1
        path = self.store.entry(number)
        entry = decode_znode(Entry, path, data)
        # A first part discards the commit that an earlier leader left unfinished.
        earlier = self._fragments if entry.part else []
        in_epoch = entry.epoch == self._epoch if entry.part else entry.epoch >= self._epoch
        if entry.number != number or entry.part != len(earlier) or not in_epoch:
            raise Damaged(path, "does not follow from the entry before it")
        fragments = [*earlier, entry.fragment]
        if entry.last:
            try:
                batch = Batch.FromString(b"".join(fragments))
            except DecodeError:
                raise Damaged(path, "holds records that cannot be decoded") from None
            # Checked before anything is applied, since this state may be the last good copy.
            if flaw := self.state.first_flaw(batch):
                raise Damaged(path, flaw)
            self._apply(path, batch)
        self._fragments = [] if entry.last else fragments
        self._epoch = entry.epoch
        self.position = number
        self.replay_cost_bytes += len(data) + ENTRY_OVERHEAD_BYTES
