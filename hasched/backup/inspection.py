"""Checks each znode of a store separately, so as to report all damage and not only the first.

It only reads, and replicas may write and compact meanwhile.
"""

from collections.abc import AsyncIterator, Sequence
from itertools import pairwise
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from hasched.backup.tables import flaw_of
from hasched.ha.log.checksum import Damaged, decode_znode
from hasched.ha.log.layout import Store
from hasched.ha.log.log import MAX_READ_AHEAD
from hasched.ha.zookeeper.interface import NoAnswer, Node, StoreError
from hasched.proto.store_pb2 import Batch, Candidate, Entry, Heartbeat, Meta, Snapshot, Term

M = TypeVar("M", bound=Message)


async def damaged_nodes(store: Store) -> list[str]:
    """Returns a sentence for each damaged znode. After NoAnswer, call it again."""
    return await _Inspection(store).run()


class _Inspection:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._zk = store.zk
        self._findings: list[str] = []
        self._lacks_records = False
        self._latest_epoch = 0

    async def run(self) -> list[str]:
        store, zk = self._store, self._zk
        await zk.sync(store.root)
        meta_node = await zk.get(store.meta)
        if meta_node is None and not isinstance(
            absence := await store.missing(store.meta), Damaged
        ):
            raise absence
        meta = self._require(Meta, store.meta, meta_node)
        if not (framework := await zk.get(store.framework_id)) or not framework.data:
            self._findings.append(f"{store.framework_id} is missing or empty")
        # Read before the log is listed, so the listing must reach the heartbeat's position.
        heartbeat = (
            self._require(Heartbeat, store.heartbeat, await zk.get(store.heartbeat)) or Heartbeat()
        )
        self._latest_epoch = heartbeat.epoch
        pointer = await zk.get(store.snapshot)
        snapshot = self._require(Snapshot, store.snapshot, pointer)
        await self._check_chunks(snapshot)
        await self._check_log(snapshot, heartbeat.position)
        await self._check_election(meta)
        if await zk.get(store.meta) != meta_node:
            raise NoAnswer("the store was replaced while it was read")
        # Nothing that a snapshot needs is deleted before a newer one is published.
        if self._lacks_records and await zk.get(store.snapshot) != pointer:
            raise NoAnswer("the store was compacted faster than it could be read")
        return self._findings

    async def _check_chunks(self, snapshot: Snapshot | None) -> None:
        store = self._store
        paths = [f"{store.snapshots}/{name}" for name in await self._list(store.snapshots)]
        if snapshot is not None:
            paths = [store.chunk(snapshot, index) for index in range(snapshot.chunks)]
        async for path, node in self._read(paths):
            self._lacks_records |= node is None
            if (chunk := self._require(Batch, path, node)) is not None:
                self._check_records(path, chunk)

    async def _check_log(self, snapshot: Snapshot | None, heartbeat_position: int) -> None:
        store = self._store
        numbers = sorted(int(name) for name in await self._list(store.log) if name.isdecimal())
        first = snapshot.position if snapshot is not None else min(numbers, default=0)
        needed = [number for number in numbers if number >= first]
        last = max(first, heartbeat_position, *needed)
        for before, after in pairwise([first - 1, *needed, last + 1]):
            if after - before > 1:
                self._lacks_records = True
                more = f", as are those up to {after - 1}" if after - before > 2 else ""
                self._findings.append(f"{store.entry(before + 1)} is missing{more}")
        numbered = {store.entry(number): number for number in numbers}
        async for path, node in self._read(list(numbered)):
            if node is not None:  # otherwise compaction has just deleted it
                self._check_entry(path, numbered[path], self._require(Entry, path, node))

    def _check_entry(self, path: str, number: int, entry: Entry | None) -> None:
        if entry is None:
            return
        self._latest_epoch = max(self._latest_epoch, entry.epoch)
        if entry.number != number:
            self._findings.append(f"{path} holds entry {entry.number}")
        elif entry.last and not entry.part:  # a longer commit is checked when the log is replayed
            try:
                self._check_records(path, Batch.FromString(entry.fragment))
            except DecodeError:
                self._findings.append(f"{path} holds records that cannot be decoded")

    async def _check_election(self, meta: Meta | None) -> None:
        store = self._store
        paths = [f"{store.candidates}/{name}" for name in await self._list(store.candidates)]
        async for path, node in self._read(paths):
            if node is not None:
                self._require(Candidate, path, node)
        node = await self._zk.get(store.epoch)
        term = self._require(Term, store.epoch, node)
        if meta is not None and term is not None and term.store_id != meta.store_id:
            self._findings.append(f"{store.epoch} belongs to another store than {store.meta}")
        if node is not None and node.version < self._latest_epoch:
            self._findings.append(
                f"{store.epoch} has gone back from {self._latest_epoch} to {node.version}"
            )

    def _check_records(self, path: str, batch: Batch) -> None:
        self._findings += [f"{path} {flaw}" for flaw in map(flaw_of, batch.changes) if flaw]

    def _require(self, kind: type[M], path: str, node: Node | None) -> M | None:
        try:
            if node is None:
                raise Damaged(path, "is missing")
            return decode_znode(kind, path, node.data)
        except StoreError as error:
            self._findings.append(error.finding if isinstance(error, Damaged) else str(error))
            return None

    async def _list(self, path: str) -> list[str]:
        if (names := await self._zk.children(path)) is None:
            self._findings.append(f"{path} is missing")
        return sorted(names or ())

    async def _read(self, paths: Sequence[str]) -> AsyncIterator[tuple[str, Node | None]]:
        for start in range(0, len(paths), MAX_READ_AHEAD):
            replies = {path: self._zk.get(path) for path in paths[start : start + MAX_READ_AHEAD]}
            for path, reply in replies.items():
                yield path, await reply
