"""Reads a store that a replica is to lead from, and refuses one that has lost records."""

from hasched.ha.log.checksum import Damaged
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log
from hasched.ha.zookeeper.interface import NoStore, StoreError
from hasched.proto.store_pb2 import Heartbeat, Term

_RESCUE = (
    "restart no replica, and save their copy with `hasched state backup --url`; "
    "see docs/runbooks/zookeeper-data-lost.md"
)


async def load_whole(store: Store, heartbeat: Heartbeat) -> Log:
    """`beat` must have been read first. Raises Overtaken if it must start again."""
    log = await Log.load(store)
    log.require_through(heartbeat.position)
    if (await store.read(Term, store.epoch))[0].store_id != log.identity.store_id:
        raise Damaged(store.epoch, "belongs to another store")
    return log


def require_no_loss(ours: Log, found: Log) -> None:
    """Leading from a store that lacks our records would run tasks again, and drop the last copy."""
    if found.identity.store_id == ours.identity.store_id:
        if found.position >= ours.position:
            return
        problem = f"has gone back from entry {ours.position} to {found.position}"
    elif ours.state.jobs and not found.state.cluster.restored_at:
        problem = "has been made afresh, without the jobs that this replica holds"
    else:
        return
    raise StoreError(f"the store at {found.store.root} {problem}; {_RESCUE}")


def as_a_loss(error: StoreError, store: Store) -> StoreError:
    """To a replica that has held the store, its absence is no mistyped path, and `init` no cure."""
    if isinstance(error, NoStore):
        return StoreError(f"there is no hasched store at {store.root} any more; {_RESCUE}")
    return error
