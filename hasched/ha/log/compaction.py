"""Log compaction: the leader writes a snapshot, then deletes the entries that it covers.

- A snapshot is a set of immutable chunks, named after its epoch and position. `<root>/snapshot`
  points at them once all are written, and older chunks are deleted only after that.
- Entries are deleted in ascending order, and only below the published snapshot's position. The
  newest entry therefore always stays.
- Every one of these writes is fenced.
"""

import asyncio
from collections.abc import Iterable, Iterator

from hasched.ha.log.checksum import encode_znode
from hasched.ha.log.fence import Fence
from hasched.ha.log.log import FRAGMENT_BYTES, Log
from hasched.ha.log.tables import Tables
from hasched.ha.zookeeper.interface import Cause, Check, Create, Delete, Put, Refused
from hasched.proto.store_pb2 import Batch, Change, Snapshot

DELETES_PER_WRITE = 200
CHANGE_OVERHEAD_BYTES = 16


class Compaction:
    def __init__(
        self,
        log: Log[Tables],
        fence: Fence,
        committed: asyncio.Lock,
        *,
        after_bytes: int,
        spare: int,
    ) -> None:
        """`committed` is a lock that is free only while the state has no uncommitted change.

        `spare` entries are kept below the snapshot, so that a standby which lags a little need not
        reload.
        """
        self._log = log
        self._store = log.store
        self._fence = fence
        self._committed = committed
        self._after_bytes = after_bytes
        self._spare = spare

    async def run_if_due(self) -> bool:
        """Compacts if the log has grown enough. Returns whether it did."""
        if self._log.replay_cost_bytes < self._after_bytes:
            return False
        current, version = await self._store.read(Snapshot, self._store.snapshot)
        self._log.count_cost_from(current.position)
        self._log.snapshot_bytes = current.size_bytes
        # Waiting until the log is as large as the snapshot keeps the cost per change constant.
        if self._log.replay_cost_bytes < max(self._after_bytes, current.size_bytes):
            return False
        try:
            # From this check on, only this leader can move the pointer.
            await self._fence.write([Check(self._store.snapshot, version)])
        except Refused:
            return False  # a lagging server showed an old pointer
        await self._delete_old_chunks(current)
        snapshot, format = await self._write_chunks()
        # The version stops a delayed copy of this write from undoing a later snapshot.
        await self._write_once(Put(self._store.snapshot, encode_znode(snapshot, format), version))
        self._log.snapshot_bytes = snapshot.size_bytes
        await self._delete_old_chunks(snapshot)
        await self._delete_entries(snapshot.position - self._spare)
        return True

    async def _write_chunks(self) -> tuple[Snapshot, int]:
        """Also returns the store's format, which may rise between two chunks."""
        async with self._committed:
            snapshot = Snapshot(position=self._log.position, epoch=self._fence.epoch)
            chunks = in_chunks(self._log.state.export())
            self._log.count_cost_from(snapshot.position)
        while True:
            async with self._committed:
                chunk, format = next(chunks, None), self._log.state.format
            if chunk is None:
                return snapshot, format
            data = encode_znode(chunk, format)
            await self._write_once(Create(self._store.chunk(snapshot, snapshot.chunks), data))
            snapshot.chunks += 1
            snapshot.size_bytes += len(data)

    async def _delete_old_chunks(self, kept: Snapshot) -> None:
        """Deletes all chunks but those of `kept`, including those of unfinished snapshots."""
        wanted = {self._store.chunk(kept, index) for index in range(kept.chunks)}
        names = await self._store.zk.children(self._store.snapshots) or []
        paths = [f"{self._store.snapshots}/{name}" for name in sorted(names)]
        await self._delete([path for path in paths if path not in wanted])

    async def _delete_entries(self, below: int) -> None:
        names = await self._store.zk.children(self._store.log) or []
        numbers = sorted(int(name) for name in names if name.isdecimal())
        await self._delete([self._store.entry(number) for number in numbers if number < below])

    async def _delete(self, paths: list[str]) -> None:
        for start in range(0, len(paths), DELETES_PER_WRITE):
            batch = [Delete(path) for path in paths[start : start + DELETES_PER_WRITE]]
            try:
                await self._fence.write(batch)
            except Refused:
                # Most likely a lost reply. If anything of the batch is left, going on would
                # break the ascending order; the next compaction deletes the rest.
                if await self._store.zk.exists(batch[-1].path):
                    return

    async def _write_once(self, operation: Create | Put) -> None:
        """Writes the operation. It is no error if a try whose reply was lost has applied it."""
        try:
            await self._fence.write([operation])
        except Refused as refusal:
            if refusal.cause not in (Cause.NODE_EXISTS, Cause.BAD_VERSION):
                raise await self._store.missing(refusal.operation.path) from None


def in_chunks(changes: Iterable[Change]) -> Iterator[Batch]:
    """Groups records into batches that fit a znode. A larger record gets a batch to itself."""
    chunk, size = Batch(), 0
    for change in changes:
        change_size = len(change.key) + len(change.record) + CHANGE_OVERHEAD_BYTES
        if size and size + change_size > FRAGMENT_BYTES:
            yield chunk
            chunk, size = Batch(), 0
        chunk.changes.append(change)
        size += change_size
    if size:
        yield chunk
