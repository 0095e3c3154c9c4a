"""The route for the record of who changed what."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from hasched import documents
from hasched.api.routes.events import OfJob, filter_for
from hasched.api.routes.replica import (
    Limit,
    page,
    reading,
    refuse_unknown_query,
    replica_of,
)
from hasched.views.events import events_in

router = APIRouter(tags=["events"], dependencies=[Depends(refuse_unknown_query)])

# The leader schedules between slices, each of which takes a few milliseconds.
ENTRIES_PER_SLICE = 500


@router.get("/v1/audit")
async def list_changes(
    request: Request,
    job: OfJob = None,
    by: Annotated[str | None, Query(description="Only those of the token with this name.")] = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> documents.AuditPage:
    """What tokens have changed, newest first. It outlives deleted jobs, and the other events."""
    wanted, log = filter_for(request), replica_of(request).log
    async with reading(request):
        rows = log.state.audit.rows.copy()
        keys = [
            (-event_id,)
            for author, ids in log.state.audit.ids.items()
            if by in (None, author.token) and wanted.takes(author.namespace)
            for event_id in ids
        ]
    events: list[documents.Event] = []
    candidates, _ = page(keys, cursor, len(keys))
    for count, (key,) in enumerate(candidates, 1):
        events += events_in(rows[str(-key)], log.identity.store_id, wanted)
        if len(events) > limit:
            break
        if count % ENTRIES_PER_SLICE == 0:
            await asyncio.sleep(0)
    _, more = page(((-event.id,) for event in events), None, limit)
    return documents.AuditPage(events=events[:limit], next=more)
