"""Compares this replica's keys with those of the other replicas, and of the stored secrets.

Any replica may lead next, so a secret is encrypted only with a key that all of them have. Each
reports its keys' IDs in its presence. One that is down cannot, so every replica also checks itself.
"""

import asyncio

from prometheus_client import Gauge

from hasched.errors import Conflict
from hasched.server.application import JobReplica
from hasched.server.secrets.keyring import Key
from hasched.server.status import standbys

CHECK_EVERY_S = 1.0


def shared_key(replica: JobReplica, *, only_newest: bool = False) -> Key:
    """The newest key that every replica in touch has. So a new key can arrive host by host."""
    keyring, me = replica.application.keyring(), replica.dependencies.me.name
    if not keyring:
        raise Conflict(
            f"the leader, {me}, has no key to encrypt secrets with; make one with "
            "`hasched secret key add`, and give it to every replica as --secrets-key-file"
        )
    newest, *older = reversed(list(keyring))
    for key_id in [newest] if only_newest else [newest, *older]:
        if not _standbys_without(replica, key_id):
            return keyring[key_id]
    raise Conflict(
        f"the leader, {me}, has the key {newest}, but it is missing on "
        f"{', '.join(_standbys_without(replica, newest))}, where no task could be given the "
        "secret after a failover; give every replica the same --secrets-key-file"
    )


def missing_keys(replica: JobReplica) -> dict[str, int]:
    """The keys that this replica lacks, and how many stored secrets each encrypts."""
    keyring, of_key = replica.application.keyring(), replica.log.state.index.secrets.of_key
    return {key_id: len(of_key[key_id]) for key_id in sorted(of_key) if key_id not in keyring}


async def keep_checking(replica: JobReplica) -> None:
    """Reports missing keys. A leader that lacks one hands over to a standby that lacks none."""
    Gauge(
        "hasched_secrets_without_key",
        "Stored secrets whose key this replica lacks.",
        registry=replica.application.metrics.registry,
    ).set_function(lambda: sum(missing_keys(replica).values()))
    logger = replica.dependencies.logger
    reported: list[str] = []
    # Once each, since a standby that cannot reach Mesos would hand back, again and again.
    tried: set[str] = set()
    while True:
        if (missing := list(missing_keys(replica))) != reported:
            reported = missing
            tried.clear()
            if missing:
                logger.error("--secrets-key-file lacks keys in use", keys=",".join(missing))
        if missing and replica.leader:
            needed = replica.log.state.index.secrets.of_key.keys()
            for peer in replica.peer_monitor.present():
                if needed <= set(peer.key_ids) and not peer.cut_off and peer.start_id not in tried:
                    tried.add(peer.start_id)
                    replica.leader.resign(peer.start_id, reason="lacks_secrets_key")
                    break
        await asyncio.sleep(CHECK_EVERY_S)


def _standbys_without(replica: JobReplica, key_id: str) -> list[str]:
    lacking = {p.start_id for p in replica.peer_monitor.present() if key_id not in p.key_ids}
    return sorted(each.name for each in standbys(replica) if each.start_id in lacking)
