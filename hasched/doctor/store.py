"""Checks the store: whether a replica could start from it, its size, and its ACLs."""

import asyncio
import contextlib
import posixpath
from dataclasses import dataclass

from hasched.backup.tables import load_store
from hasched.doctor.findings import Subject, listed, skip
from hasched.documents import Check
from hasched.ha.log.checksum import Damaged, decode_znode
from hasched.ha.log.layout import Store
from hasched.ha.log.log import ENTRY_OVERHEAD_BYTES, Overtaken
from hasched.ha.tuning import Tuning
from hasched.ha.zookeeper.access import Acl, Rights
from hasched.ha.zookeeper.interface import StoreError
from hasched.ha.zookeeper.kazoo_client import AclDenied, KazooZooKeeper
from hasched.proto.store_pb2 import Batch, Entry, Heartbeat, Snapshot, Term
from hasched.scheduler.model.state import State

READABLE = Subject("store.readable", "zookeeper-data-lost")
SIZE = Subject("store.size", "store-growth")
ACLS = Subject("zookeeper.acls", "rotate-credentials")

LARGE_SNAPSHOT_BYTES = 200 * 1024 * 1024
# A replica's commits share the connection, so it reads a sample, a little at a time.
SAMPLE_NODES = 128
SAMPLE_BYTES = 2 * 1024 * 1024
READS_AT_ONCE = 4


@dataclass(frozen=True)
class _Inventory:
    snapshot: Snapshot
    version: int
    heartbeat_position: int
    entries: list[int]  # ascending
    chunks: list[str]
    candidates: list[str]


async def check_store(zk: KazooZooKeeper, root: str, *, load_all: bool) -> list[Check]:
    """With `load_all` it loads the store as a replica would, else a sample. Raises NoAnswer."""
    store = Store(zk, root)
    while True:
        try:
            found = await _take_inventory(store)
            readable = await (_load if load_all else _sample)(store, found)
            return [readable, _check_size(found), *await _check_acls(zk, store, found)]
        except Overtaken:
            continue
        except StoreError as error:
            return [unreadable(error), *skip((SIZE, ACLS), "the store cannot be read")]


def unreadable(error: StoreError) -> Check:
    if isinstance(error, AclDenied):
        advice = "Give every replica the --zk-auth-file or --zk-sasl-file that `hasched init` had."
        return READABLE.failed(str(error), advice)
    advice = "If replicas run, restart none and do not `init`: their memory may be the last copy."
    return READABLE.failed(str(error), advice)


async def _take_inventory(store: Store) -> _Inventory:
    await store.identify()
    await store.read(Term, store.epoch)
    heartbeat, _ = await store.read(Heartbeat, store.heartbeat)
    snapshot, version = await store.read(Snapshot, store.snapshot)
    lists = []
    for path in (store.log, store.snapshots, store.candidates):
        if (names := await store.zk.children(path)) is None:
            raise await store.missing(path)
        lists.append(sorted(names))
    entries = sorted(int(name) for name in lists[0] if name.isdecimal())
    return _Inventory(snapshot, version, heartbeat.position, entries, lists[1], lists[2])


async def _load(store: Store, found: _Inventory) -> Check:
    log = await load_store(store)
    log.require_through(found.heartbeat_position)
    if isinstance(state := log.state, State):
        return READABLE.ok(f"it loads whole, with {len(state.jobs):,} jobs")
    return READABLE.ok(
        f"it loads whole. It is not for `hasched serve`, but belongs to the framework "
        f"{state.frameworks[''].name!r} (tasks: {len(state.tasks):,}, "
        f"state keys: {len(state.items):,})"
    )


async def _sample(store: Store, found: _Inventory) -> Check:
    """Finds damage early: running replicas never reread an entry, so only a restart would."""
    snapshot = found.snapshot
    last = max(snapshot.position, found.heartbeat_position, *found.entries[-1:])
    chunks = [store.chunk(snapshot, index) for index in range(snapshot.chunks)]
    present = set(found.entries)
    gone = {*chunks} - {f"{store.snapshots}/{name}" for name in found.chunks}
    gap = next((n for n in range(snapshot.position, last + 1) if n not in present), None)
    if gone or gap is not None:
        # Nothing that a snapshot needs is deleted before a newer one is published.
        if (await store.read(Snapshot, store.snapshot))[1] != found.version:
            raise Overtaken(store.snapshot)
        raise Damaged(min(gone) if gap is None else store.entry(gap), "is missing")
    newest = range(last, snapshot.position, -1)
    paths = [*chunks[: SAMPLE_NODES // 2], *map(store.entry, newest[:SAMPLE_NODES])]
    read = size = 0
    while read < min(len(paths), SAMPLE_NODES) and size < SAMPLE_BYTES:
        some = paths[read : read + READS_AT_ONCE]
        for path, node in zip(some, await asyncio.gather(*map(store.zk.get, some)), strict=True):
            if node is None:
                raise Overtaken(path)
            decode_znode(Batch if path in chunks else Entry, path, node.data)
            size += len(node.data)
        read += len(some)
    if read < len(chunks) + len(newest):
        return READABLE.ok("no node is missing, and a sample is sound; `state verify` reads all")
    return READABLE.ok("no node is missing, and the checksums hold")


def _check_size(found: _Inventory) -> Check:
    tuning, snapshot_bytes = Tuning(), found.snapshot.size_bytes
    due_at = max(tuning.compact_after_bytes, snapshot_bytes) // ENTRY_OVERHEAD_BYTES
    if len(found.entries) > 2 * due_at + tuning.spare_entries:
        return SIZE.warning(
            f"the log has more than twice the {due_at:,} entries at which it is compacted",
            "The leader's log says why it writes no snapshot.",
        )
    size = f"the snapshot has {snapshot_bytes / 2**20:.1f} MiB"
    if snapshot_bytes > LARGE_SNAPSHOT_BYTES:
        return SIZE.warning(f"{size}, which ZooKeeper keeps on its heap", "Delete finished jobs.")
    return SIZE.ok(f"{size}, and no compaction is overdue")


async def _check_acls(zk: KazooZooKeeper, store: Store, found: _Inventory) -> list[Check]:
    """Checks the oldest and newest znode of each kind, to find a replica with another password."""
    names = sorted(await zk.children(store.root) or [])
    paths = [store.root, *(f"{store.root}/{name}" for name in names[:16])]
    paths += [f"{store.candidates}/{name}" for name in found.candidates[:16]]
    paths += map(store.entry, found.entries[:1] + found.entries[-1:])
    paths += [f"{store.snapshots}/{name}" for name in found.chunks[:1] + found.chunks[-1:]]
    acls = dict(zip(paths, await asyncio.gather(*map(zk.acl, paths)), strict=True))
    wrong = {path: acl for path, acl in acls.items() if acl is not None and acl != zk.access.acl}
    flags = zk.access.flags
    advice = f"Give every replica the same {flags}, then run `hasched init` with it."
    if not zk.access.protects:
        detail = (
            "the store is open, as --insecure-open-store makes it: whoever reaches ZooKeeper can "
            "change the store, and so run commands"
        )
        return [ACLS.warning(detail, advice, "first-deployment")]
    if opened := [path for path, acl in wrong.items() if _rights_of_anyone(acl)]:
        return [ACLS.failed(f"open to anyone, despite {flags}: {listed(opened)}", advice)]
    checks = await _check_parent_acl(zk, store.root)
    if wrong:
        grants = listed(sorted({str(grant) for acl in wrong.values() for grant in acl}))
        detail = f"the ACL ({grants}) is not that of {flags} on {listed(wrong)}"
        checks.append(ACLS.warning(detail, advice))
    return checks or [ACLS.ok("every kind of node is closed to those with no password")]


async def _check_parent_acl(zk: KazooZooKeeper, root: str) -> list[Check]:
    """Checks the parent's ACL, which says who may delete the root once that is empty."""
    # ZooKeeper's own root is for all its users, so we do not ask that it be closed.
    if (parent := posixpath.dirname(root)) == "/":
        return []
    with contextlib.suppress(AclDenied):
        if _rights_of_anyone(await zk.acl(parent) or frozenset()) & (Rights.DELETE | Rights.ADMIN):
            detail = f"anyone may delete nodes under {parent}, and so replace an emptied {root}"
            return [ACLS.warning(detail, f"Leave `world` only the right to read {parent}.")]
    return []


def _rights_of_anyone(acl: Acl) -> Rights:
    rights = Rights(0)
    for grant in acl:
        if grant.is_for_anyone:
            rights |= grant.rights
    return rights
