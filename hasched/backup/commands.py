"""Reads, restores and verifies stores and backup files, for `hasched state`."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from hasched.backup import frameworks, jobs
from hasched.backup.capture import capture_store
from hasched.backup.description import summary
from hasched.backup.file import opened
from hasched.backup.format import Backup, parts
from hasched.backup.inspection import damaged_nodes
from hasched.backup.restore import Restore
from hasched.backup.tables import AnyTables
from hasched.documents.backups import Restored, Verdict
from hasched.ha.log.acls import create_parents, protect
from hasched.ha.log.checksum import Damaged
from hasched.ha.log.layout import Identity, Store
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.scheduler.model.state import State
from hasched.scheduler.restoration import prepare

T = TypeVar("T")


@dataclass(frozen=True)
class StoreLocation:
    """A store's address and credentials, and how long to wait for each request there."""

    address: ZooKeeperAddress
    access: ZooKeeperAccess
    timeout_s: float

    def connect(self) -> KazooZooKeeper:
        return KazooZooKeeper(self.address.hosts, self.access)

    async def retry(self, step: Callable[[], Awaitable[T]]) -> T:
        """Repeats `step` while ZooKeeper does not answer, until the timeout."""
        return await until_answered(step, self.address, self.timeout_s)


async def read_store(location: StoreLocation) -> Backup:
    async with location.connect() as zk:
        read = partial(capture_store, Store(zk, location.address.path), str(location.address))
        return await location.retry(read)


async def restore_store(location: StoreLocation, backup: Backup, *, outdated: bool) -> Restored:
    state, latest = backup.load(), backup.header.latest and not outdated
    damage, warnings = _findings(state)
    held = []
    if isinstance(state, State):
        held = prepare(state, time.time(), is_latest=latest)
    else:
        frameworks.prepare(state, time.time())
    identity = Identity.new(backup.header.framework_id)
    async with location.connect() as zk:
        restore = Restore(Store(zk, location.address.path), identity, location.retry)
        await location.retry(partial(create_parents, zk, location.address.path))
        await restore.claim()
        # An existing root may have an open ACL. After the claim it is ours to change.
        await location.retry(partial(protect, zk, location.address.path))
        await restore.write(state)
    return Restored(
        backup=summary(backup),
        store=str(location.address),
        store_id=identity.store_id,
        latest=latest,
        held_jobs=held,
        warnings=[*damage, *warnings],
    )


async def verify_store(location: StoreLocation) -> Verdict:
    async with location.connect() as zk:
        check = partial(check_store, Store(zk, location.address.path), str(location.address))
        return await location.retry(check)


async def check_store(store: Store, source: str) -> Verdict:
    """Checks each znode alone. If all are sound, loads the store as a replica would."""
    if findings := await damaged_nodes(store):
        return Verdict(damage=findings)
    try:
        identity = await store.identify()
        backup = await capture_store(store, source)
        if await store.identify() != identity:
            raise NoAnswer("the framework was reset while the store was read")
    except Damaged as damage:
        return Verdict(damage=[damage.finding])
    verdict = _check_records(backup)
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
    return _check_records(backup)


def _check_records(backup: Backup) -> Verdict:
    damage, warnings = _findings(backup.load())
    return Verdict(damage=damage, warnings=warnings, summary=summary(backup))


def _findings(state: AnyTables) -> tuple[list[str], list[str]]:
    """The damage in the records, and the warnings about them."""
    if isinstance(state, State):
        return list(jobs.contradictions(state)), list(jobs.unreadable_specs(state))
    return list(frameworks.contradictions(state)), []
