"""What `hasched state` does with a ZooKeeper or a file."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from hasched.backup.capture import capture_store
from hasched.backup.description import summary
from hasched.backup.file import opened
from hasched.backup.format import Backup, parts
from hasched.backup.inspection import damaged_nodes
from hasched.backup.references import contradictions, state_of, unreadable_specs
from hasched.backup.restore import Restore
from hasched.documents.backups import Restored, Verdict
from hasched.ha.log.acls import create_parents, protect
from hasched.ha.log.checksum import Damaged
from hasched.ha.log.layout import Identity, Store
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.scheduler.restoration import prepare

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    """Where a store is or is to be, and how long to wait for each step there."""

    address: ZooKeeperAddress
    access: ZooKeeperAccess
    timeout_s: float

    def connect(self) -> KazooZooKeeper:
        return KazooZooKeeper(self.address.hosts, self.access)

    async def insist(self, step: Callable[[], Awaitable[T]]) -> T:
        return await until_answered(step, self.address, self.timeout_s)


async def read_store(site: Site) -> Backup:
    async with site.connect() as zk:
        read = partial(capture_store, Store(zk, site.address.path), str(site.address))
        return await site.insist(read)


async def restore_store(site: Site, backup: Backup, *, outdated: bool) -> Restored:
    state, latest = state_of(backup), backup.header.latest and not outdated
    warnings = [*contradictions(state), *unreadable_specs(state)]
    held = prepare(state, time.time(), is_latest=latest)
    identity = Identity.new(backup.header.framework_id)
    async with site.connect() as zk:
        restore = Restore(Store(zk, site.address.path), identity, site.insist)
        await site.insist(partial(create_parents, zk, site.address.path))
        await restore.claim()
        # A root that was there before may be open. Only now is it known to be ours.
        await site.insist(partial(protect, zk, site.address.path))
        await restore.write(state)
    return Restored(
        backup=summary(backup),
        store=str(site.address),
        store_id=identity.store_id,
        latest=latest,
        held_jobs=held,
        warnings=warnings,
    )


async def verify_store(site: Site) -> Verdict:
    async with site.connect() as zk:
        check = partial(check_store, Store(zk, site.address.path), str(site.address))
        return await site.insist(check)


async def check_store(store: Store, source: str) -> Verdict:
    """Each node alone first. If all are sound, it is loaded just as a replica would load it."""
    if findings := await damaged_nodes(store):
        return Verdict(damage=findings)
    try:
        identity = await store.identify()
        backup = await capture_store(store, source)
        if await store.identify() != identity:
            raise NoAnswer("the framework was reset while the store was read")
    except Damaged as damage:
        return Verdict(damage=[damage.finding])
    verdict = _judge(backup)
    if identity.framework_id != backup.header.framework_id:
        verdict.damage.append(f"{store.framework_id} is not the ID that the records give")
    return verdict


def verify_file(path: Path) -> Verdict:
    findings: list[str] = []
    with opened(path) as file:
        sound = list(parts(file, str(path), findings.append))
    if findings:
        return Verdict(damage=findings)
    backup = Backup(sound[0].header, [part.rows for part in sound[1:]])
    return _judge(backup)


def _judge(backup: Backup) -> Verdict:
    state = state_of(backup)
    return Verdict(
        damage=list(contradictions(state)),
        warnings=list(unreadable_specs(state)),
        summary=summary(backup),
    )
