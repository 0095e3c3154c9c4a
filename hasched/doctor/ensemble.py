"""Checks the ZooKeeper ensemble: its servers, its quorum, and its session timeout."""

import asyncio
import contextlib
import re
from collections.abc import Iterator

from hasched.doctor.findings import Subject, listed
from hasched.documents import Check
from hasched.ha.zookeeper.interface import NoAnswer, StoreError
from hasched.ha.zookeeper.kazoo_client import SESSION_TIMEOUT_S, KazooZooKeeper
from hasched.ha.zookeeper.sockets import ServerStatus

SERVERS = Subject("zookeeper.servers", "zookeeper-quorum-lost")
QUORUM = Subject("zookeeper.quorum", "zookeeper-quorum-lost")
SESSION = Subject("zookeeper.session", "flapping-leader")

ASK_TIMEOUT_S = 2.0
_MEMBERS_PATH = "/zookeeper/config"
_VOTING = ("leader", "follower")


async def check_ensemble(zk: KazooZooKeeper) -> list[Check]:
    servers, voters = await asyncio.gather(zk.servers(ASK_TIMEOUT_S), _count_voters(zk))
    return [*_servers(servers), _quorum(servers, voters)]


def check_session(granted_s: float, takeover_after_s: float) -> Check:
    granted = f"ZooKeeper grants a session timeout of {granted_s:g} s"
    asked = f"{SESSION_TIMEOUT_S:g} s"
    bounds = f"Set minSessionTimeout and maxSessionTimeout in zoo.cfg so that they allow {asked}."
    if granted_s < takeover_after_s:
        detail = f"{granted}, so a silent leader is deposed before --takeover-after"
        detail += f" ({takeover_after_s:g} s)"
        if granted_s < SESSION_TIMEOUT_S:
            return SESSION.failed(f"{detail}; hasched asks for {asked}", bounds)
        return SESSION.warning(detail, f"Set --takeover-after to {granted_s:g}s or less.")
    if granted_s != SESSION_TIMEOUT_S:
        return SESSION.warning(f"{granted}, where hasched asks for {asked}", bounds)
    return SESSION.ok(f"a timeout of {asked}, as asked")


async def _count_voters(zk: KazooZooKeeper) -> int | None:
    """The ensemble's voting servers, which --zk may not list in full. None with no session."""
    with contextlib.suppress(NoAnswer, StoreError, TimeoutError):
        node = await asyncio.wait_for(zk.get(_MEMBERS_PATH), ASK_TIMEOUT_S)
        members = re.findall(rb"^server\.\d+=.*", node.data if node else b"", re.MULTILINE)
        return sum(b":observer" not in member for member in members)
    return None


def _servers(servers: list[ServerStatus]) -> Iterator[Check]:
    causes: dict[str, list[str]] = {}
    for server in servers:
        if server.mode in (None, "read-only") and not _refuses_srvr(server):
            causes.setdefault(server.problem or "it is read-only", []).append(server.server)
    for cause, names in causes.items():
        yield SERVERS.failed(f"{listed(names)}: {cause}", "Start it, or fix the network to it.")
    if refusing := [server.server for server in servers if _refuses_srvr(server)]:
        yield SERVERS.skipped(f"{listed(refusing)}: 4lw.commands.whitelist lacks srvr")
    elif not causes:
        yield SERVERS.ok(", ".join(f"{server.server} ({server.mode})" for server in servers))


def _quorum(servers: list[ServerStatus], voters: int | None) -> Check:
    modes = [server.mode for server in servers]
    serving = sum(mode in _VOTING for mode in modes)
    if "standalone" in modes and len(servers) > 1:
        alone = listed(server.server for server in servers if server.mode == "standalone")
        return QUORUM.failed(
            f"the servers in --zk are not one ensemble; standalone, with data of its own: {alone}",
            "Give each the same `server.N` lines, or take it out of --zk.",
            "first-deployment",
        )
    if "standalone" in modes:
        return QUORUM.warning(
            "ZooKeeper is one server, so scheduling stops when it does",
            "Run three for production.",
            "first-deployment",
        )
    # The count of voters came over a session, which only a quorum can give.
    if any(map(_refuses_srvr, servers)) or (voters is not None and not any(modes)):
        return QUORUM.skipped("not every server says whether it serves")
    if not serving and "observer" not in modes:
        return QUORUM.failed(
            "no ZooKeeper server is seen to serve; tasks run on, but nothing is scheduled",
            "Bring a majority of them back. Keep the replicas running: they hold a copy.",
        )
    voters = voters or len(servers) - modes.count("observer")
    tally = f"{serving} of {voters} voting servers serve"
    if voters > len(servers) - modes.count("observer") or not serving:
        advice = "List them all, or the loss of those that are listed stops scheduling."
        return QUORUM.warning(f"--zk lacks some of the ensemble's {voters} servers", advice)
    if (spare := serving - (voters // 2 + 1)) > 0:
        return QUORUM.ok(f"{tally}, and it can lose {spare}")
    advice = "Bring the others back before you restart any." if serving < voters else "Run three."
    return QUORUM.warning(f"{tally} as seen from here, so it can lose none", advice)


def _refuses_srvr(server: ServerStatus) -> bool:
    return "whitelist" in (server.problem or "")
