"""Sets the ACLs of an existing store, and of the znodes above its root.

ZooKeeper's ACLs are not inherited: each znode gets its own from the client that creates it. So a
password is changed in two rounds, first adding the new one and then dropping the old. Each round is
a restart of the replicas, followed by `protect`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from hasched.errors import Conflict, InvalidInput
from hasched.ha.log.checksum import decode_znode
from hasched.ha.log.layout import Store
from hasched.ha.zookeeper.access import ANYONE, OPEN, Acl, Grant, Rights, ZooKeeperAccess
from hasched.ha.zookeeper.interface import Check, Create, Delete, Refused, StoreError
from hasched.ha.zookeeper.kazoo_client import MAX_IN_FLIGHT, AclDenied, KazooZooKeeper
from hasched.proto.store_pb2 import Candidate

# Other programs may put their roots beside ours, but remove nothing.
_SHARED: Acl = frozenset({Grant("world", "anyone", Rights.READ | Rights.CREATE)})

T = TypeVar("T")


class OpenStoreRefused(InvalidInput):
    """The new store would have no password, and the user has not allowed that."""

    def __init__(self, access: ZooKeeperAccess) -> None:
        if access.has_credentials:
            advice = f"Take the line {ANYONE} out of --zk-auth-file."
        else:
            advice = (
                "Make a password:\n"
                '  (umask 077; echo "hasched:$(openssl rand -hex 32)" > zk-auth)\n'
                "and give `--zk-auth-file zk-auth` to this command and to every replica. "
                "For SASL, give --zk-sasl-file instead."
            )
        super().__init__(
            "no store was made, because any ZooKeeper client could read it and run commands "
            f"through it. {advice}\nFor an open store, as replicas that run with no password "
            "need, give --insecure-open-store."
        )


async def create_parents(zk: KazooZooKeeper, root: str) -> None:
    """Creates the missing znodes above `root`. Existing ones keep their ACLs."""
    acl = zk.access.acl | _SHARED if zk.access.protects else OPEN
    for path in _parents(root):
        if not await zk.exists(path):
            with contextlib.suppress(Refused):  # another client has just created it
                await zk.transact([Create(path)], acl)


async def protect(zk: KazooZooKeeper, root: str) -> int:
    """Gives every znode of the store this client's ACL. Returns how many were changed.

    Replicas can run meanwhile. It never opens a closed znode, and is safe to interrupt and repeat.
    """
    wanted, former = zk.access.acl, await zk.acl(root) or OPEN
    if not zk.access.protects:
        if zk.access.has_credentials and not former & OPEN:
            raise Conflict(
                f"the store at {root} is protected and will not be opened again; "
                f"take the line {ANYONE} out of --zk-auth-file"
            )
        return 0
    # With the same passwords, replicas give new znodes the right ACL, so one pass is enough.
    await _require_same_passwords(zk, Store(zk, root))
    paths = await _all_paths(zk, root)
    acls = await _for_each(paths, zk.acl)
    stale = [path for path, acl in zip(paths, acls, strict=True) if acl not in (None, wanted)]
    if not stale:
        return 0
    await _require_no_lockout(zk, root)
    for path in _parents(root):
        with contextlib.suppress(AclDenied):
            if await zk.acl(path) == former | _SHARED:  # as create_parents left it
                await zk.set_acl(path, wanted | _SHARED)
    return sum(await _for_each(stale, lambda path: zk.set_acl(path, wanted)))


async def _require_same_passwords(zk: KazooZooKeeper, store: Store) -> None:
    """Refuses if a replica runs with other passwords, as the ACL of its candidate node shows."""
    others = []
    for name in await zk.children(store.candidates) or []:
        path = f"{store.candidates}/{name}"
        try:
            if await zk.acl(path) != zk.access.acl and (node := await zk.get(path)):
                others.append(decode_znode(Candidate, path, node.data).name)
        except AclDenied:
            others.append(f"the owner of {path}")
    if others:
        raise Conflict(
            f"no ACL was changed, because these replicas do not run with the passwords in this "
            f"{zk.access.flags} and could be locked out: {', '.join(sorted(others))}. Restart "
            "them with it first; one that was killed counts until its ZooKeeper session expires"
        )


async def _require_no_lockout(zk: KazooZooKeeper, root: str) -> None:
    """Tries the new ACL on a temporary znode, since only a superuser can undo a lockout."""
    trial = f"{root}/acl-trial"
    try:
        await zk.transact([Create(trial), Check(trial), Delete(trial)])
    except (AclDenied, Refused):
        raise StoreError(
            f"no ACL was changed, because a trial under {root} was denied: either these passwords "
            "may not write there, or the server does not hash them with SHA-1, its default"
        ) from None


def _parents(root: str) -> list[str]:
    segments = root.split("/")
    return ["/".join(segments[:depth]) for depth in range(2, len(segments))]


async def _all_paths(zk: KazooZooKeeper, root: str) -> list[str]:
    paths, level = [], [root]
    while level:
        paths += level
        listings = zip(level, await _for_each(level, zk.children), strict=True)
        level = [f"{path}/{name}" for path, names in listings for name in names or []]
    return paths


async def _for_each(paths: Sequence[str], ask: Callable[[str], Awaitable[T]]) -> list[T]:
    answers: list[T] = []
    step = MAX_IN_FLIGHT // 2
    for start in range(0, len(paths), step):
        answers += await asyncio.gather(*map(ask, paths[start : start + step]))
    return answers
