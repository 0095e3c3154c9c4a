"""The znodes of a store: their paths, their creation, and the errors for missing ones."""

import contextlib
import secrets
import uuid
from dataclasses import dataclass, field
from typing import TypeVar

from google.protobuf.message import Message

from hasched.ha.log.checksum import FIRST_FORMAT, Damaged, decode_znode, encode_znode
from hasched.ha.zookeeper.interface import (
    Cause,
    Check,
    Create,
    NoStore,
    Operation,
    Put,
    Refused,
    StoreError,
    Watch,
    ZooKeeper,
)
from hasched.proto.store_pb2 import Batch, Entry, Heartbeat, Meta, Snapshot, Term

M = TypeVar("M", bound=Message)


def new_framework_id() -> str:
    """Mesos accepts an ID that it has never seen, so we choose one and store it before use."""
    return f"hasched-{uuid.uuid4()}"


@dataclass(frozen=True)
class Identity:
    """The IDs that are chosen when a store is created."""

    store_id: str  # part of every task ID, so that a new store never repeats an old one's
    framework_id: str
    # Set only for a store from release 0.1, which has no node that is named after its ID.
    meta_version: int | None = field(default=None, compare=False)

    @classmethod
    def new(cls, framework_id: str | None = None) -> "Identity":
        return cls(secrets.token_hex(4), framework_id or new_framework_id())


class Store:
    """The znodes under one root path, reached through one ZooKeeper connection."""

    def __init__(self, zk: ZooKeeper, root: str) -> None:
        self.zk = zk
        self.root = root
        self.meta = f"{root}/meta"
        self.framework_id = f"{root}/framework-id"
        self.epoch = f"{root}/epoch"
        self.heartbeat = f"{root}/beat"
        self.candidates = f"{root}/candidates"
        self.log = f"{root}/log"
        self.snapshot = f"{root}/snapshot"
        self.snapshots = f"{root}/snapshots"
        self.restore = f"{root}/restore"  # only until a restore has finished

    def entry(self, number: int) -> str:
        # Not a sequential node: ZooKeeper's counter sticks at 2**31.
        return f"{self.log}/{number}"

    def chunk(self, snapshot: Snapshot, index: int) -> str:
        return f"{self.snapshots}/{snapshot.epoch}-{snapshot.position}-{index}"

    def id_node(self, store_id: str) -> str:
        return f"{self.root}/id-{store_id}"

    def same_store(self, identity: Identity) -> Check:
        """A check that fails if another store, with epochs of its own, has replaced this one."""
        if identity.meta_version is None:
            return Check(self.id_node(identity.store_id))
        return Check(self.meta, identity.meta_version)

    async def create_root(self) -> None:
        segments = self.root.split("/")
        for depth in range(2, len(segments) + 1):
            path = "/".join(segments[:depth])
            if not await self.zk.exists(path):
                with contextlib.suppress(Refused):  # another client has just created it
                    await self.zk.transact([Create(path)])

    def creation_operations(
        self, identity: Identity, snapshot: Snapshot, format: int = FIRST_FORMAT
    ) -> list[Operation]:
        """Creates every znode of a new store except `snapshots`, which a restore fills first."""
        meta = encode_znode(Meta(store_id=identity.store_id))
        return [
            Create(self.meta, meta),
            Put(self.meta, meta),  # so that its version is not that of a store from release 0.1
            Create(self.id_node(identity.store_id)),
            Create(self.framework_id, identity.framework_id.encode()),
            Create(self.epoch, encode_znode(Term(store_id=identity.store_id))),
            Create(self.heartbeat, encode_znode(Heartbeat(), format)),
            Create(self.candidates),
            Create(self.log),
            # Every append checks its predecessor, so the log is never empty.
            Create(self.entry(0), encode_znode(Entry(last=True))),
            Create(self.snapshot, encode_znode(snapshot, format)),
        ]

    async def initialise(self, identity: Identity, rows: Batch | None = None) -> None:
        """Creates the store in one transaction, unless it exists. `rows` must fit one chunk."""
        await self.create_root()
        present = await self.zk.children(self.root)
        if present and "meta" not in present:
            if "restore" in present:
                raise self._unfinished_restore()
            raise StoreError(
                f"{self.root} holds nodes but no hasched store ({min(present)!r}, for one); "
                "choose an empty path"
            )
        chunks = [Create(self.chunk(Snapshot(), 0), encode_znode(rows))] if rows else []
        snapshot = Snapshot(chunks=len(chunks), size_bytes=sum(len(each.data) for each in chunks))
        try:
            operations = self.creation_operations(identity, snapshot)
            await self.zk.transact([*operations, Create(self.snapshots), *chunks])
        except Refused as refusal:
            if refusal.operation.path != self.meta or refusal.cause is not Cause.NODE_EXISTS:
                raise StoreError(f"cannot create a store at {self.root}: {refusal}") from None

    async def identify(self) -> Identity:
        """Reads the store's current identity. Raises NoStore or Damaged."""
        await self.zk.sync(self.root)
        meta, version = await self.read(Meta, self.meta)
        if not meta.store_id:
            raise Damaged(self.meta, "names no store")
        framework = await self.zk.get(self.framework_id)
        if framework is None or not framework.data:
            raise Damaged(self.framework_id, "is missing or empty")
        has_id_node = await self.zk.exists(self.id_node(meta.store_id))
        framework_id = framework.data.decode(errors="replace")
        return Identity(meta.store_id, framework_id, None if has_id_node else version)

    async def read(self, kind: type[M], path: str, watch: Watch | None = None) -> tuple[M, int]:
        """Returns the message and the version of a znode that every store must have."""
        node = await self.zk.get(path, watch)
        if node is None:
            raise await self.missing(path)
        return decode_znode(kind, path, node.data), node.version

    async def missing(self, path: str) -> StoreError:
        """The error for a missing znode: damage, an unfinished restore, or no store at all."""
        if await self.zk.exists(self.meta):
            return Damaged(path, "is missing")
        present = await self.zk.children(self.root) or []
        if "restore" in present:
            return self._unfinished_restore()
        if "meta" not in present and {"epoch", "log", "snapshot"} <= set(present):
            return Damaged(self.meta, "is missing")
        return NoStore(
            f"there is no hasched store at {self.root}; check the path, or create a store with "
            "`hasched init` if this is a new cluster"
        )

    def _unfinished_restore(self) -> StoreError:
        return StoreError(
            f"{self.root} holds an unfinished restore, and no store yet; if that was interrupted, "
            "run `hasched state restore` again, or the command that began it"
        )
