"""Runs the checks that need the network, concurrently, from a replica or from the command line."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable

from hasched.doctor.addresses import ADDRESSES, check_addresses, latest_starts
from hasched.doctor.cluster import NO_ZOOKEEPER
from hasched.doctor.ensemble import QUORUM, SERVERS, SESSION, check_ensemble, check_session
from hasched.doctor.findings import TIMEOUT_S, has_failed, skip, with_timeout
from hasched.doctor.mesos import check_master
from hasched.doctor.store import ACLS, READABLE, SIZE, check_store
from hasched.documents import Check
from hasched.ha.mesos.http import HttpMasters
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.server.application import JobReplica

REUSE_S = 2.0


class Probes:
    """Shares one run of the checks among all callers, and reuses its result for REUSE_S."""

    def __init__(self, probe: Callable[[], Awaitable[list[Check]]]) -> None:
        self._probe = probe
        self._task: asyncio.Task[list[Check]] | None = None
        self._stale_at = 0.0

    async def findings(self) -> list[Check]:
        now = asyncio.get_running_loop().time()
        if self._task is None or (self._task.done() and now > self._stale_at):
            self._task = asyncio.create_task(self._run())
        # A caller that is cancelled must not cancel the run for the others.
        return await asyncio.shield(self._task)

    async def _run(self) -> list[Check]:
        try:
            return await self._probe()
        finally:
            self._stale_at = asyncio.get_running_loop().time() + REUSE_S


async def probe_from(replica: JobReplica, tls: ssl.SSLContext) -> list[Check]:
    """Runs the checks with the replica's own session and credentials."""
    dependencies = replica.dependencies
    zk, masters = dependencies.store.zk, dependencies.masters
    if not isinstance(zk, KazooZooKeeper) or not isinstance(masters, HttpMasters):
        raise TypeError("only real servers can be probed")
    queue = replica.election_state.candidates.values() if replica.election_state else ()
    others = [
        each
        for each in latest_starts([*queue, dependencies.me])
        if each.start_id != dependencies.me.start_id
    ]
    addresses = check_addresses(others, dependencies.peers, tls) if others else _alone()
    found = await asyncio.gather(
        probe_zookeeper(
            zk, dependencies.store.root, dependencies.tuning.takeover_after_s, load_all=False
        ),
        check_master(masters),
        with_timeout(addresses, [ADDRESSES.skipped("the replicas answered too slowly")]),
    )
    return [check for checks in found for check in checks]


async def probe_zookeeper(
    zk: KazooZooKeeper, root: str, takeover_after_s: float, *, load_all: bool
) -> list[Check]:
    async def through_session() -> list[Check]:
        try:
            await asyncio.wait_for(zk.sync(root), TIMEOUT_S - 1)
            checks = await check_store(zk, root, load_all=load_all)
        except (NoAnswer, TimeoutError) as error:
            return without_session(str(error) or "ZooKeeper is silent")
        return [check_session(zk.session_timeout_s or 0, takeover_after_s), *checks]

    slow = skip((SESSION, READABLE, SIZE, ACLS), "ZooKeeper answered too slowly")
    ensemble, store = await asyncio.gather(
        probe_servers(zk), with_timeout(through_session(), slow, None if load_all else TIMEOUT_S)
    )
    return without_consequences([*ensemble, *store])


async def probe_servers(zk: KazooZooKeeper) -> list[Check]:
    late = SERVERS.failed("asking them took too long", "See that their names resolve.")
    return await with_timeout(check_ensemble(zk), [late, QUORUM.skipped("no server has answered")])


def without_session(cause: str) -> list[Check]:
    advice = "If its servers are healthy, check the network to them, and --zk-tls-*."
    lost = SESSION.failed(cause, advice, "zookeeper-quorum-lost")
    return [lost, *skip((READABLE, SIZE, ACLS), NO_ZOOKEEPER)]


def without_consequences(checks: list[Check]) -> list[Check]:
    """Skips the session's failure if ZooKeeper has no quorum, which explains it."""
    if has_failed(checks, QUORUM) and has_failed(checks, SERVERS) and has_failed(checks, SESSION):
        return [*(c for c in checks if c.name != SESSION.name), SESSION.skipped(NO_ZOOKEEPER)]
    return checks


async def _alone() -> list[Check]:
    return [ADDRESSES.skipped("there is no other replica to try")]
