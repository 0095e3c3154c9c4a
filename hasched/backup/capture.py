"""Takes a backup, from a replica's memory or from ZooKeeper. It writes nothing."""

import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version

from hasched.backup.format import Backup
from hasched.backup.tables import load_store
from hasched.ha.log.checksum import Damaged
from hasched.ha.log.compaction import in_chunks
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log, Overtaken
from hasched.ha.log.tables import Tables
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.proto.backup_pb2 import Header
from hasched.proto.store_pb2 import Batch, Heartbeat


def capture(
    log: Log[Tables], source: str, release: str, now: float
) -> tuple[Header, Iterator[Batch]]:
    """Backs up what is committed now. Later commits do not show in the returned batches."""
    cluster = log.state.committed_cluster
    header = Header(
        store_id=log.identity.store_id,
        framework_id=cluster.framework_id or log.identity.framework_id,
        position=log.position,
        taken_at=now,
        source=source,
        release=release,
        format=cluster.format,
    )
    return header, in_chunks(log.state.committed_rows())


async def capture_store(store: Store, source: str) -> Backup:
    """Loads the store as a starting replica does. After NoAnswer, call it again."""
    await store.identify()
    heartbeat = Heartbeat()
    with suppress(Damaged):  # a damaged heartbeat must not prevent a backup
        heartbeat, _ = await store.read(Heartbeat, store.heartbeat)
    try:
        log = await load_store(store)
    except Overtaken:
        raise NoAnswer("the store was compacted faster than it could be read") from None
    if (await store.identify()).store_id != log.identity.store_id:
        raise NoAnswer("the store was replaced while it was read")
    log.require_through(heartbeat.position)
    header, batches = capture(log, source, version("hasched"), time.time())
    return Backup(header, list(batches))
