"""The routes for the cluster as a whole, and for this replica's own health."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from hasched import documents
from hasched.api.routes.replica import (
    Arguments,
    arguments,
    documented,
    leader_of,
    refuse_unknown_query,
    replica_of,
    submit,
)
from hasched.errors import Unavailable
from hasched.ha.election.http_peers import PRESENCE_PATH
from hasched.ha.election.peer_monitor import PRESENCE_INTERVAL_S
from hasched.ha.log.layout import new_framework_id
from hasched.scheduler.model import requests
from hasched.server.application import JobReplica
from hasched.server.status import cluster_status, known_leader, standbys

REJOIN_TIMEOUT_S = 3.0

router = APIRouter(tags=["cluster"], dependencies=[Depends(refuse_unknown_query)])


class HandOver(Arguments):
    to: str | None = Field(default=None, description="A standby's name. Left out, any will do.")


@router.get("/v1/cluster")
async def get_cluster(request: Request) -> documents.ClusterStatus:
    """Answered by this replica itself, with or without a leader."""
    return cluster_status(replica_of(request))


@router.post(
    "/v1/cluster/handover",
    response_model=documents.Handover,
    responses={404: {}},
    openapi_extra=documented(HandOver),
)
async def hand_over(request: Request) -> Response | documents.Handover:
    """Answers once the next leader has taken over."""
    replica, leader, to = replica_of(request), leader_of(request), arguments(request, HandOver).to
    others = await _standbys_once_joined(replica, to)
    stored = await submit(
        request, requests.HandOver(replica.dependencies.me.name, tuple(others), to)
    )
    if stored.status_code != 200:
        return stored
    asked = documents.Handover.model_validate_json(bytes(stored.body))
    if to == asked.previous:
        return asked
    if asked.epoch == leader.epoch:
        leader.resign(others.get(to or "", ""))
    while (now := cluster_status(replica)).epoch <= asked.epoch or now.leader is None:
        await replica.changed(PRESENCE_INTERVAL_S)
    return documents.Handover(previous=asked.previous, leader=now.leader, epoch=now.epoch)


async def _standbys_once_joined(replica: JobReplica, wanted: str | None) -> dict[str, str]:
    """Their start IDs, by name. The last leader is out of the election for a moment."""
    last = replica.log.state.epochs.get(str(replica.epoch - 1))
    if last and wanted in (None, last.leader) and last.leader != replica.dependencies.me.name:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(REJOIN_TIMEOUT_S):
                while not any(wanted in (None, standby.name) for standby in standbys(replica)):
                    await replica.changed(REJOIN_TIMEOUT_S)
    return {standby.name: standby.start_id for standby in standbys(replica)}


@router.post("/v1/cluster/pause", response_model=documents.Mode)
async def pause(request: Request) -> Response:
    """Nothing is launched, and only what users ask for is stopped, until `resume`."""
    arguments(request, Arguments)
    return await submit(request, requests.SetPaused(True))


@router.post("/v1/cluster/resume", response_model=documents.Mode)
async def resume(request: Request) -> Response:
    arguments(request, Arguments)
    return await submit(request, requests.SetPaused(False))


@router.post("/v1/cluster/reset-framework", response_model=documents.Mode)
async def reset_framework(request: Request) -> Response:
    """Takes a new framework ID after Mesos removed the old one, and leaves the cluster paused."""
    arguments(request, Arguments)
    return await submit(request, requests.ResetFramework(new_framework_id()))


@router.post("/v1/cluster/teardown", include_in_schema=False)
@router.post("/v1/cluster/teardown-framework", response_model=documents.Mode)
async def tear_down_framework(request: Request) -> Response:
    """Stops every task, then leaves Mesos. It is over when the cluster is `halted`."""
    arguments(request, Arguments)
    return await submit(request, requests.TearDown())


@router.get(PRESENCE_PATH, include_in_schema=False)
async def stream_presence(request: Request) -> StreamingResponse:
    """Other replicas hold this open. Its end is how they learn that this process has died."""
    replica, closing = replica_of(request), request.app.state.closing

    async def lines() -> AsyncIterator[str]:
        while not closing.done():
            yield replica.presence.model_dump_json() + "\n"
            await asyncio.wait([closing], timeout=PRESENCE_INTERVAL_S)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def get_health() -> dict[str, str]:
    return {"status": "alive"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", responses={503: {}})
async def get_readiness(request: Request) -> dict[str, str]:
    """200 when this replica leads, or has read the log and knows a leader to forward to."""
    replica = replica_of(request)
    if replica.trouble:
        raise Unavailable(replica.trouble)
    if not replica.is_candidate:
        raise Unavailable("this replica is starting or stopping")
    if known_leader(replica) is None:
        raise Unavailable("there is no leader")
    return {"status": "ready"}
