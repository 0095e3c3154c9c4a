"""The stream of Marathon's events. Each replica answers it itself, so it outlasts a leader."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from functools import partial

from fastapi import Request, Response

from hasched.api.marathon import exchange
from hasched.api.routes.events import CHECK_STORE_EVERY_S, HEARTBEAT_S, PAUSE_S, EventStream
from hasched.api.routes.replica import replica_of
from hasched.errors import EventsLost, Unavailable
from hasched.server.feed import Feed
from hasched.views.marathon.events import EventWording, document
from hasched.views.marathon.tasks import Document

router = exchange.new_router()


@router.get("/events")
async def stream_events(request: Request) -> Response:
    replica = replica_of(request)
    if replica.trouble:
        raise Unavailable(f"this replica may be out of date: {replica.trouble}")
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_messages(request, Feed(replica)), headers=headers)


async def _messages(request: Request, feed: Feed) -> AsyncIterator[str]:
    """It ends if the replica is cut off, or if the reader's next events are no longer kept."""
    replica, closing, query = replica_of(request), request.app.state.closing, request.query_params
    wanted, clock = set(query.getlist("event_type")), asyncio.get_running_loop().time
    wording = EventWording(
        exchange.namespace(request),
        partial(exchange.shown, request),
        has_light_plans=query.get("plan-format") == "light",
    )

    def text_of(events: list[Document]) -> str:
        return "".join(
            f"event: {event['eventType']}\r\ndata: {json.dumps(event)}\r\n\r\n"
            for event in events
            if not wanted or event["eventType"] in wanted
        )

    attached = {"remoteAddress": request.client.host if request.client else ""}
    opening = [("event_stream_attached", attached), *wording.reminder(replica.log.state)]
    yield text_of([document(kind, time.time(), fields) for kind, fields in opening]) or "\r\n"
    sent_at = clock()
    while not closing.done() and not replica.trouble:
        try:
            text = text_of(wording.documents(replica.log.state, feed.take_stored()))
        except EventsLost:
            return
        if text or clock() >= sent_at + HEARTBEAT_S:
            yield text or "\r\n"
            sent_at = clock()
        await asyncio.sleep(0 if feed.has_more else PAUSE_S)
        if not feed.has_more and not closing.done():
            await replica.commits.wait(min(CHECK_STORE_EVERY_S, sent_at + HEARTBEAT_S - clock()))
