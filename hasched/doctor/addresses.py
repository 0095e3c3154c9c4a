"""Checks that each replica can be reached, from here, at the address that it advertises."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterable

import requests

from hasched import web
from hasched.doctor.findings import Subject, listed
from hasched.documents import Check
from hasched.ha.election.peers import Peers
from hasched.proto.store_pb2 import Candidate

ADDRESSES = Subject("replicas.addresses", "replace-replica")

ANSWER_TIMEOUT_S = 1.8  # two requests must fit in findings.TIMEOUT_S


def latest_starts(queue: Iterable[Candidate]) -> list[Candidate]:
    """Drops a restarted replica's old candidate node, which stays until its session expires."""
    return list({(each.name, each.url): each for each in queue}.values())


async def check_addresses(
    replicas: list[Candidate], peers: Peers, tls: ssl.SSLContext
) -> list[Check]:
    tried = await asyncio.gather(*(_check_address(replica, peers, tls) for replica in replicas))
    return [check for check in tried if check] or [ADDRESSES.ok("each answers where it advertises")]


def check_loopback(own_url: str, others: Iterable[str], zk_hosts: str) -> list[Check]:
    """Reports a loopback address that replicas on other hosts could not use."""
    if not web.is_loopback_url(own_url):
        return []
    advice = "Set --listen and --advertise to an address that the other hosts reach."
    if remote := sorted(url for url in others if not web.is_loopback_url(url)):
        detail = f"{own_url} is advertised to replicas on other hosts ({listed(remote)})"
        return [ADDRESSES.failed(detail, advice, "first-deployment")]
    if not all(web.is_loopback_url(f"//{host}") for host in zk_hosts.split(",")):
        detail = "loopback is advertised, which no replica on another host could use"
        return [ADDRESSES.warning(detail, advice, "first-deployment")]
    return []


async def _check_address(replica: Candidate, peers: Peers, tls: ssl.SSLContext) -> Check | None:
    answering = None
    with contextlib.suppress(TimeoutError):
        async with (
            asyncio.timeout(ANSWER_TIMEOUT_S),
            contextlib.aclosing(peers.listen_to(replica)) as statuses,
        ):
            answering = await anext(statuses, None)
    where = f"{replica.name} at {replica.url}"
    if answering is None:
        return ADDRESSES.failed(
            f"cannot reach {where}: {await _why_unreachable(replica.url, tls)}",
            "Start it, or fix its --advertise, its certificate, --tls-ca or the firewall.",
        )
    if answering.start_id != replica.start_id:
        return ADDRESSES.failed(
            f"another replica answers for {where}",
            "Give each its own --advertise, which must not be a load balancer's address.",
        )
    return None


async def _why_unreachable(url: str, tls: ssl.SSLContext) -> str:
    try:
        answer = await web.request("HEAD", f"{url}/healthz", timeout_s=ANSWER_TIMEOUT_S, tls=tls)
    except requests.RequestException as error:
        return web.describe_failure(error)
    return f"what answers there gives HTTP {answer.status_code}, and is not a hasched replica"
