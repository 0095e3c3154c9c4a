"""What `hasched init` does."""

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from hasched.errors import Conflict
from hasched.store.address import ZooKeeperAddress
from hasched.store.kazoo_client import KazooZooKeeper
from hasched.store.layout import Identity, Store
from hasched.store.zookeeper import NoAnswer, StoreError

TIMEOUT_S = 10.0


async def create_store(
    address: ZooKeeperAddress, framework_id: str | None = None
) -> tuple[Identity, bool]:
    """The identity of the store that is there afterwards, and whether this call created it."""
    wanted = Identity.new(framework_id)

    async def create(store: Store) -> Identity:
        await store.initialise(wanted)
        return await store.identify()

    try:
        async with KazooZooKeeper(address.hosts) as zk:
            found: Identity = await AsyncRetrying(
                retry=retry_if_exception_type(NoAnswer),
                stop=stop_after_delay(TIMEOUT_S),
                wait=wait_fixed(0.02),
                reraise=True,
            )(create, Store(zk, address.path))
    except NoAnswer as error:
        raise StoreError(f"gave up on {address} after {TIMEOUT_S:g} s: {error}") from None
    if framework_id not in (None, found.framework_id):
        raise Conflict(f"the store at {address} has the framework ID {found.framework_id} already")
    return found, found == wanted
