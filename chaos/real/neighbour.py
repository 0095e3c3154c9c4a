"""A second framework on the same Mesos, which only waits to be offered every agent."""

import getpass
import json
import time
from collections.abc import Iterator
from contextlib import suppress

import requests

from hasched.ha.mesos import recordio
from hasched.local.mesos_cluster import LocalMesos
from hasched.web import direct_session

_TIMEOUT_S = 30.0


def agents_offered_to_a_neighbour(mesos: LocalMesos) -> set[str]:
    """Subscribes until it has had an offer from each agent, or has waited long; then leaves."""
    call = {
        "type": "SUBSCRIBE",
        "subscribe": {
            "framework_info": {
                "user": getpass.getuser(),
                "name": "neighbour",
                "roles": ["neighbour"],
                "capabilities": [{"type": "MULTI_ROLE"}],
            }
        },
    }
    url, deadline = f"{mesos.leading_master()}/api/v1/scheduler", time.monotonic() + _TIMEOUT_S
    offered: set[str] = set()
    # With no failover timeout, Mesos removes the framework when its stream closes.
    with (
        suppress(requests.ConnectionError),
        direct_session() as session,
        session.post(url, json=call, stream=True, timeout=_TIMEOUT_S) as response,
    ):
        response.raise_for_status()
        for record in _records(response):
            offers = json.loads(record).get("offers", {}).get("offers", [])
            offered |= {offer["agent_id"]["value"] for offer in offers}
            if offered >= set(mesos.agent_ids()) or time.monotonic() > deadline:
                break
    return offered


def _records(response: requests.Response) -> Iterator[bytes]:
    decoder = recordio.Decoder()
    for chunk in response.iter_content(None):
        yield from decoder.feed(chunk)
