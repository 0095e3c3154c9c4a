"""The route that makes a backup from this replica's memory."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse

from hasched.api.routes.replica import refuse_unknown_query, replica_of
from hasched.backup.capture import capture
from hasched.backup.format import MEDIA_TYPE, encode
from hasched.proto.backup_pb2 import Holder
from hasched.server.application import JobReplica

router = APIRouter(tags=["cluster"], dependencies=[Depends(refuse_unknown_query)])

_FILE = {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}


@router.get(
    "/v1/cluster/backup", response_class=StreamingResponse, responses={200: {"content": _FILE}}
)
async def get_backup(request: Request) -> StreamingResponse:
    """A backup file of this replica's committed state. It needs no leader and no ZooKeeper."""
    replica = replica_of(request)
    me, now = replica.dependencies.me, replica.dependencies.wall_clock()
    # Not under `reading()`, which would wait for a commit that ZooKeeper may never answer.
    header, batches = capture(replica.log, me.name, me.version, now)
    header.holder.CopyFrom(_holder(replica))

    async def pieces() -> AsyncIterator[bytes]:
        for piece in encode(header, batches):
            yield piece
            await asyncio.sleep(0)  # sending yields only to a client that is slow

    return StreamingResponse(pieces(), media_type=MEDIA_TYPE, headers={"Cache-Control": "no-store"})


def _holder(replica: JobReplica) -> Holder:
    election_state, own_url = replica.election_state, replica.dependencies.me.url
    # Whoever deletes a store may empty the queue first, but the term still names its leader.
    peers = (
        [*election_state.candidates.values(), election_state.term.leader] if election_state else []
    )
    return Holder(
        epoch=replica.epoch,
        uses_store=replica.trouble is None and not replica.holds_last_copy,
        holds_last_copy=replica.holds_last_copy,
        url=own_url,
        peer_urls=sorted({peer.url for peer in peers} - {own_url, ""}),
    )
