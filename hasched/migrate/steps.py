"""The steps of a migration. Any of them can be interrupted, and the whole is then run again.

1. Read Marathon, or else the reading that was saved, and check it against Mesos.
2. Save the reading, and again whenever it changes, until Marathon is gone.
3. List the tasks and volumes, which nobody changes any more, and check again.
4. Write the store as a restore does, so that it appears whole or not at all.

Nothing is ever written to Marathon or to Mesos. So until a replica starts, the way back is to start
Marathon.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from hasched.backup.capture import capture_store
from hasched.backup.commands import StoreLocation
from hasched.backup.restore import Restore
from hasched.documents.migration import MigrationPlan
from hasched.errors import Conflict, HaschedError, Unavailable
from hasched.ha.log.acls import create_parents, protect
from hasched.ha.log.layout import Identity, Store
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.migrate import hazards, saved
from hasched.migrate.marathon import Marathon, Reading
from hasched.migrate.mesos import Master
from hasched.migrate.planning import Outcome, plan_migration
from hasched.scheduler.model.state import State

POLL_S = 0.5
MIN_QUIET_S = 2.0
# A standby Marathon takes over once the leader's ZooKeeper session has expired, and it has loaded.
QUIET_SESSIONS = 1.5


class Takeover:
    def __init__(
        self, marathon: Marathon, master: Master, location: StoreLocation, zk: KazooZooKeeper
    ) -> None:
        self._marathon = marathon
        self._master = master
        self._location = location
        self._retry = location.retry
        self._zk = zk
        self._store = Store(zk, location.address.path)
        self._saved = saved.SavedReading(self._store)

    async def is_done(self) -> bool:
        """Whether an earlier run made the store. Raises Conflict if something else is there."""
        store, address = self._store, self._location.address
        await self._retry(partial(self._zk.sync, store.root))
        present = set(await self._retry(partial(self._zk.children, store.root)) or ())
        if present - {saved.NODE} in (set(), {"restore", "snapshots"}):
            return False
        if "meta" not in present:
            raise Conflict(f"{address} holds nodes but no hasched store; choose an empty path")
        state = (await self._retry(partial(capture_store, store, str(address)))).load()
        if not (isinstance(state, State) and state.cluster.HasField("migration")):
            raise Conflict(
                f"there is a store at {address} already, and a migration makes a new one; choose "
                "an empty path, and do not run `hasched init` on it"
            )
        if await self._marathon.answers_ping():
            raise Conflict(
                f"the store at {address} is from an earlier migration, and {self._marathon.url} "
                "answers. If that is Marathon, the store is out of date: start no replica on it, "
                "and migrate to an empty path"
            )
        return True

    async def read(self) -> tuple[Reading, bool]:
        """Also returns whether Marathon itself answered."""
        try:
            return await self._marathon.read(), True
        except Unavailable as failure:
            if (reading := await self._retry(self._saved.load)) is None:
                raise Unavailable(f"{failure}; Marathon must run when a migration begins") from None
            if reading.url != self._marathon.url:
                raise Unavailable(f"{failure}; the migration began with {reading.url}") from None
            return reading, False

    async def plan(self, reading: Reading) -> Outcome:
        listing = await self._master.listing(reading.framework_id)
        return plan_migration(reading, listing, self._master.principal, time.time())

    async def save(self, reading: Reading) -> None:
        await self._retry(partial(create_parents, self._zk, self._store.root))
        await self._retry(partial(self._saved.save, reading))

    async def await_stop(
        self, reading: Reading, timeout_s: float | None, tell: Callable[[str], None]
    ) -> Outcome:
        """Keeps the saved reading fresh until Marathon is gone, and plans from the last one."""
        started = quiet_since = time.monotonic()
        told = ""
        while True:
            asked = time.monotonic()
            reading, awaited = await self._look(reading)
            if awaited:
                quiet_since = time.monotonic()
            elif asked - quiet_since >= quiet_s(reading):
                listing = await self._master.listing(reading.framework_id)
                if not (listing.framework and listing.framework.active):
                    return plan_migration(reading, listing, self._master.principal, time.time())
            news = awaited or f"Marathon is gone. Watching {quiet_s(reading):g} s for a standby."
            if news != told:
                tell(told := news)
            if awaited and timeout_s and quiet_since - started > timeout_s:
                raise HaschedError(f"gave up, and made no store. {awaited}")
            # A large Marathon is slow to answer, and should not spend most of its time on us.
            await asyncio.sleep(min(max(POLL_S, 2 * (time.monotonic() - asked)), 10))

    async def _look(self, last: Reading) -> tuple[Reading, str]:
        """The latest reading, and a sentence on why Marathon does not count as gone."""
        try:
            reading = await self._marathon.read()
        except Unavailable:
            return last, await self._sign_of_life(last)
        except HaschedError as error:  # as a Marathon that is shutting down may answer
            return last, f"Marathon cannot be read, but is not gone: {error}."
        if reading.framework_id != last.framework_id:
            raise Conflict(f"{reading.url} is now another framework, {reading.framework_id}")
        if reading != last.model_copy(update={"at": reading.at}):
            await self.save(reading)
        if problem := next(hazards.of_marathon(reading), None):
            return reading, f"Do NOT stop Marathon yet: {problem.detail}."
        return reading, f"Waiting for Marathon to stop. It still runs at {reading.url}."

    async def _sign_of_life(self, reading: Reading) -> str:
        if await self._marathon.answers_ping():
            return f"A Marathon that does not lead still runs at {reading.url}. Stop it too."
        try:
            framework = await self._master.framework(reading.framework_id)
        except Unavailable as failure:
            return f"Waiting for a master. {failure}."
        if framework and (framework.active or framework.connected):
            host = framework.framework_info.hostname or "some host"
            return f"Mesos shows that a Marathon still runs, on {host}. Stop it too."
        return ""

    async def write(self, outcome: Outcome) -> None:
        require_no_obstacle(outcome.plan)
        identity = Identity.new(outcome.plan.framework_id)
        restore = Restore(self._store, identity, self._retry, beside=saved.NODE)
        await restore.claim()
        # An existing root may have an open ACL. After the claim it is ours to change.
        await self._retry(partial(protect, self._zk, self._store.root))
        await restore.write(outcome.state, also=await self._retry(self._saved.removal))


def quiet_s(reading: Reading) -> float:
    """How long Marathon must have been gone before no standby is expected."""
    has_standbys = reading.info.marathon_config.ha is not False
    session_s = reading.info.zookeeper_config.zk_session_timeout / 1000 * has_standbys
    return min(max(MIN_QUIET_S, QUIET_SESSIONS * session_s), hazards.MIN_FAILOVER_TIMEOUT_S / 5)


def require_no_obstacle(plan: MigrationPlan, advice: str = "") -> None:
    if plan.obstacles:
        lines = "".join(f"\n  {each}" for each in plan.obstacles)
        raise Conflict(f"the migration cannot go ahead, and no store was made:{lines}{advice}")
