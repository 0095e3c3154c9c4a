"""Restores a backup into a new store, atomically.

- A restore first claims the path, as the only child of `<root>/restore`. All its writes check that.
- A later restore replaces the claim and empties `snapshots` in one transaction. So an interrupted
  one is simply run again, and the chunks of two cannot mix.
- The rows go in as a snapshot at entry 0. The last transaction drops the claim, and creates every
  node that a replica looks for.
- `init` and a first claim both create `snapshots`, so only one of them can succeed.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from hasched.errors import Conflict
from hasched.ha.log.checksum import encode_znode
from hasched.ha.log.compaction import in_chunks
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.tables import Tables
from hasched.ha.zookeeper.interface import (
    Cause,
    Check,
    Create,
    Delete,
    NoAnswer,
    Operation,
    Refused,
)
from hasched.proto.store_pb2 import Snapshot

# Repeats a step while it raises NoAnswer, until a timeout.
Retry = Callable[[Callable[[], Awaitable[None]]], Awaitable[None]]


class Restore:
    def __init__(self, store: Store, identity: Identity, retry: Retry, beside: str = "") -> None:
        """`beside` names a child of the root that is the caller's own, and is left alone."""
        self._beside = beside
        self._store = store
        self._identity = identity
        self._retry = retry
        self._claim = f"{store.restore}/{identity.store_id}"

    async def claim(self) -> None:
        """Reserves the path for this restore. Raises Conflict if a store is there."""
        await self._retry(self._try_to_claim)

    async def write(self, state: Tables, also: Sequence[Operation] = ()) -> None:
        """Writes the records, and publishes the store together with `also`. Call `claim` first."""
        snapshot = Snapshot()
        for chunk in in_chunks(state.export()):
            data = encode_znode(chunk, state.format)
            create = Create(self._store.chunk(snapshot, snapshot.chunks), data)
            await self._retry(partial(self._write_chunk, create))
            snapshot.chunks += 1
            snapshot.size_bytes += len(data)
        await self._retry(partial(self._publish, snapshot, state.format, also))

    async def _try_to_claim(self) -> None:
        store, zk = self._store, self._store.zk
        await zk.sync(store.root)
        await store.create_root()
        present = set(await zk.children(store.root) or ()) - {self._beside}
        if present and present != {"restore", "snapshots"}:
            raise self._occupied(present)
        clearing: Sequence[Operation] = [Create(store.restore)]
        if present:
            claims = await zk.children(store.restore) or []
            if self._identity.store_id in claims:
                return  # a reply was lost
            chunks = await zk.children(store.snapshots) or []
            clearing = [
                *(Delete(f"{store.restore}/{name}") for name in claims),
                *(Delete(f"{store.snapshots}/{name}") for name in chunks),
                # Each is refused if another restore has added to it since it was listed.
                Delete(store.snapshots),
                Delete(store.restore),
                Create(store.restore),
            ]
        try:
            await zk.transact([*clearing, Create(self._claim), Create(store.snapshots)])
        except Refused:
            raise NoAnswer(f"something else keeps changing {store.root}") from None

    async def _write_chunk(self, create: Create) -> None:
        try:
            await self._store.zk.transact([Check(self._claim), create])
        except Refused as refusal:
            # Under our claim, only an earlier try of ours can have made it.
            if refusal.cause is not Cause.NODE_EXISTS:
                raise self._displaced() from None

    async def _publish(self, snapshot: Snapshot, format: int, also: Sequence[Operation]) -> None:
        store = self._store
        operations = [*also, *store.creation_operations(self._identity, snapshot, format)]
        try:
            await store.zk.transact([Delete(self._claim), Delete(store.restore), *operations])
        except Refused:
            # After a lost reply, the store that is there may be ours.
            has_store = await store.zk.exists(store.meta)
            if not has_store or (await store.identify()).store_id != self._identity.store_id:
                raise self._displaced() from None

    def _occupied(self, present: set[str]) -> Conflict:
        root = self._store.root
        if present.isdisjoint({"meta", "epoch", "log", "snapshot"}):
            return Conflict(
                f"{root} holds nodes but no hasched store ({min(present)!r}, for one); "
                "choose an empty path"
            )
        return Conflict(
            f"there is a store at {root} already, and a restore replaces none. Restore under an "
            "empty path, and give that to the replicas. Stop ALL of the old store's replicas "
            "before you start any on the new one: two stores with one framework ID would fight "
            "over Mesos"
        )

    def _displaced(self) -> Conflict:
        return Conflict(
            f"another restore, or a deletion, has taken {self._store.root} from this restore, "
            "which has left nothing there"
        )
