"""The checks that put questions to others, all at once, from a replica or from a bare host."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable

from hasched.doctor.addresses import ADDRESSES, check_addresses, latest_starts
from hasched.doctor.cluster import NO_ZOOKEEPER
from hasched.doctor.ensemble import QUORUM, SERVERS, SESSION, check_ensemble, check_session
from hasched.doctor.findings import TIMEOUT_S, has_failed, in_time, skip
from hasched.doctor.mesos import check_master
from hasched.doctor.store import ACLS, READABLE, SIZE, check_store
from hasched.documents import Check
from hasched.ha.mesos.http import HttpMasters
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.server.application import JobReplica

REUSE_S = 2.0


class Probes:
    """However many ask, one round is under way at a time, and the next waits for REUSE_S."""

    def __init__(self, probe: Callable[[], Awaitable[list[Check]]]) -> None:
        self._probe = probe
        self._round: asyncio.Task[list[Check]] | None = None
        self._stale_at = 0.0

    async def findings(self) -> list[Check]:
        now = asyncio.get_running_loop().time()
        if self._round is None or (self._round.done() and now > self._stale_at):
            self._round = asyncio.create_task(self._go_round())
        # One reader's leaving must not end the others' round.
        return await asyncio.shield(self._round)

    async def _go_round(self) -> list[Check]:
        try:
            return await self._probe()
        finally:
            self._stale_at = asyncio.get_running_loop().time() + REUSE_S


async def probe_from(replica: JobReplica, tls: ssl.SSLContext) -> list[Check]:
    """It uses the replica's own session and credentials, so it finds what the replica would."""
    around = replica.dependencies
    zk, masters = around.store.zk, around.masters
    if not isinstance(zk, KazooZooKeeper) or not isinstance(masters, HttpMasters):
        raise TypeError("only real servers can be probed")
    queue = replica.election_state.candidates.values() if replica.election_state else ()
    others = [each for each in latest_starts([*queue, around.me]) if each != around.me]
    addresses = check_addresses(others, around.peers, tls) if others else _alone()
    found = await asyncio.gather(
        probe_zookeeper(zk, around.store.root, around.tuning.takeover_after_s, whole=False),
        check_master(masters),
        in_time(addresses, [ADDRESSES.skipped("the replicas answered too slowly")]),
    )
    return [check for checks in found for check in checks]


async def probe_zookeeper(
    zk: KazooZooKeeper, root: str, takeover_after_s: float, *, whole: bool
) -> list[Check]:
    async def through_session() -> list[Check]:
        try:
            await asyncio.wait_for(zk.sync(root), TIMEOUT_S - 1)
            checks = await check_store(zk, root, whole=whole)
        except (NoAnswer, TimeoutError) as error:
            return without_session(str(error) or "ZooKeeper is silent")
        return [check_session(zk.session_timeout_s or 0, takeover_after_s), *checks]

    slow = skip((SESSION, READABLE, SIZE, ACLS), "ZooKeeper answered too slowly")
    ensemble, store = await asyncio.gather(
        probe_servers(zk), in_time(through_session(), slow, None if whole else TIMEOUT_S)
    )
    return causes_only([*ensemble, *store])


async def probe_servers(zk: KazooZooKeeper) -> list[Check]:
    late = SERVERS.failed("asking them took too long", "See that their names resolve.")
    return await in_time(check_ensemble(zk), [late, QUORUM.skipped("no server has answered")])


def without_session(cause: str) -> list[Check]:
    advice = "If its servers are well, look at the way to them, and at --zk-tls-*."
    lost = SESSION.failed(cause, advice, "zookeeper-quorum-lost")
    return [lost, *skip((READABLE, SIZE, ACLS), NO_ZOOKEEPER)]


def causes_only(checks: list[Check]) -> list[Check]:
    """With no server serving, a lost session is no news."""
    if has_failed(checks, QUORUM) and has_failed(checks, SERVERS) and has_failed(checks, SESSION):
        return [*(c for c in checks if c.name != SESSION.name), SESSION.skipped(NO_ZOOKEEPER)]
    return checks


async def _alone() -> list[Check]:
    return [ADDRESSES.skipped("there is no other replica to try")]
