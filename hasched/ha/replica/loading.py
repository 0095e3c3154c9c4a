"""Reads a store that a replica is to lead from, and refuses one that has lost records."""

from hasched.ha.log.checksum import Damaged
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log, T
from hasched.ha.log.tables import Tables
from hasched.ha.zookeeper.interface import NoStore, StoreError
from hasched.proto.store_pb2 import Heartbeat, Term

_ADVICE = (
    "restart no replica, and save their copy with `hasched state backup --url`; "
    "see docs/runbooks/zookeeper-data-lost.md"
)


async def load_whole(store: Store, heartbeat: Heartbeat, state: T) -> Log[T]:
    """`heartbeat` must have been read first. Raises Overtaken if it must start again."""
    log = await Log.load(store, state)
    log.require_through(heartbeat.position)
    if (await store.read(Term, store.epoch))[0].store_id != log.identity.store_id:
        raise Damaged(store.epoch, "belongs to another store")
    require_own(log)
    return log


def require_own(log: Log[Tables]) -> None:
    """The first application to lead a store owns it. Two would fight over one framework ID."""
    if owner := log.state.other_owner():
        raise StoreError(f"the store at {log.store.root} belongs to {owner}; choose another path")


def require_no_loss(ours: Log[Tables], found: Log[Tables]) -> None:
    """Leading from a store that lacks our records would run tasks again, and drop the last copy."""
    if found.identity.store_id == ours.identity.store_id:
        if found.position >= ours.position:
            return
        problem = f"has gone back from entry {ours.position} to {found.position}"
    elif ours.state.holds_work and not found.state.cluster.restored_at:
        problem = "has been made afresh, without the work that this replica holds"
    else:
        return
    raise StoreError(f"the store at {found.store.root} {problem}; {_ADVICE}")


def as_data_loss(error: StoreError, store: Store) -> StoreError:
    """Rewords "no store" for a replica that has read it before: `init` would be wrong advice."""
    if isinstance(error, NoStore):
        return StoreError(f"there is no hasched store at {store.root} any more; {_ADVICE}")
    return error
