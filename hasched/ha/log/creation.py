"""Creates a store and sets its ACLs, for `hasched init`."""

from hasched.errors import Conflict
from hasched.ha.log.acls import create_parents, protect
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.tables import Tables
from hasched.ha.zookeeper.access import ANONYMOUS, ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.ha.zookeeper.retrying import until_answered
from hasched.proto.records_pb2 import Cluster
from hasched.proto.store_pb2 import Batch

TIMEOUT_S = 10.0


async def create_store(
    address: ZooKeeperAddress,
    framework_id: str | None = None,
    access: ZooKeeperAccess = ANONYMOUS,
    *,
    must_exist: bool = False,
) -> tuple[Identity, bool]:
    """Creates a store unless there is one. Returns its identity, and whether it is new.

    With `must_exist` it writes nothing, and raises NoStore if there is none.
    """
    wanted = Identity.new(framework_id)
    rows = None if framework_id is None else _expecting_strays()

    async def create(store: Store) -> Identity:
        if not must_exist:
            await create_parents(zk, address.path)
            await store.initialise(wanted, rows)
        return await store.identify()

    async with KazooZooKeeper(address.hosts, access) as zk:
        found = await until_answered(lambda: create(Store(zk, address.path)), address, TIMEOUT_S)
    if framework_id not in (None, found.framework_id):
        raise Conflict(f"the store at {address} has the framework ID {found.framework_id} already")
    return found, found == wanted


def _expecting_strays() -> Batch:
    """The first records for an existing framework ID, whose live tasks must not start again."""
    state = Tables()
    state.put_cluster(Cluster(expects_strays=True))
    return state.uncommitted()


async def protect_store(address: ZooKeeperAddress, access: ZooKeeperAccess) -> int:
    """Closes the store to clients without these credentials. Returns how many znodes changed."""
    if not access.has_credentials:
        return 0
    async with KazooZooKeeper(address.hosts, access) as zk:
        return await until_answered(lambda: protect(zk, address.path), address, TIMEOUT_S)
