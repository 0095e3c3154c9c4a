"""The routes for events. Each replica answers these itself, so they work with no leader."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from hasched import documents
from hasched.api.problems import MEDIA_TYPE, problem
from hasched.api.routes.replica import Limit, caller_of, refuse_unknown_query, replica_of
from hasched.errors import EventsLost, Unavailable
from hasched.server.application import JobReplica
from hasched.server.feed import Feed
from hasched.views import events as views

router = APIRouter(tags=["events"], dependencies=[Depends(refuse_unknown_query)])

MAX_STREAMS = 128
CHECK_STORE_EVERY_S = 1.0
HEARTBEAT_S = 2.0
# Under load a stream sends in batches, which costs far less than a commit at a time.
PAUSE_S = 0.05
RECONNECT_MS = 500

_POSITION = r"^([0-9a-f]{1,32}-)?[0-9]{1,18}$"
After = Annotated[
    str | None, Query(pattern=_POSITION, description="An event's `cursor`, or just its `id`.")
]
OfJob = Annotated[str | None, Query(description="Only this job's events. It need not exist.")]

_LOST: dict[int | str, dict[str, Any]] = {
    HTTPStatus.GONE.value: {
        "description": "Events after that one are no longer kept, or it is another store's.",
        "content": {MEDIA_TYPE: {"schema": documents.Problem.model_json_schema()}},
    }
}


def filter_for(request: Request) -> views.EventFilter:
    caller = caller_of(request)
    of_cluster = caller.target is None and not caller.chose_one
    return views.EventFilter(caller.target, caller.namespace, caller.rights.namespaces, of_cluster)


class EventStream(StreamingResponse):
    """A team is refused once it has as many open as are still free, so some are left for others."""

    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        metrics = replica_of(Request(scope)).application.metrics
        team = scope["team"] or frozenset()
        own = metrics.event_streams_of[team] if team else 0
        if own >= MAX_STREAMS - metrics.event_streams:
            detail = f"this replica has {MAX_STREAMS} event streams open, which is the limit"
            if own:
                detail = (
                    f"tokens of these namespaces have their share of event streams open ({own})"
                )
            await problem(HTTPStatus.TOO_MANY_REQUESTS, detail)(scope, receive, send)
            return
        metrics.event_streams += 1
        metrics.event_streams_of[team] += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            metrics.event_streams -= 1
            metrics.event_streams_of[team] -= 1


@router.get("/v1/events", response_class=EventStream, status_code=200, responses=_LOST)
async def stream_events(
    request: Request,
    after: After = None,
    job: OfJob = None,
    last_event_id: Annotated[str | None, Header(pattern=_POSITION)] = None,
) -> Response:
    """Server-sent events, each an Event, from now or after the given one. It never ends.

    `Last-Event-ID` overrides `after`, and resumes on any replica with no gap or repeat.
    """
    replica = replica_of(request)
    if replica.trouble:
        raise Unavailable(f"this replica may be out of date: {replica.trouble}")
    feed = Feed(replica, filter_for(request))
    try:
        if position := last_event_id or after:
            await feed.seek(position)
    except EventsLost as loss:
        return problem(HTTPStatus.GONE, str(loss))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_messages(replica, feed, request.app.state.closing), headers=headers)


@router.get("/v1/events/recent", response_model=documents.EventPage, responses={**_LOST, 503: {}})
async def list_events(
    request: Request, after: After = None, job: OfJob = None, limit: Limit = 100
) -> Response | documents.EventPage:
    """The latest events, or with `after` those that came next. It needs no leader."""
    if (replica := replica_of(request)).is_cut_off_alone:
        raise Unavailable(f"this replica may be out of date: {replica.trouble}")
    feed = Feed(replica, filter_for(request))
    if after is None:
        return await feed.latest(limit)
    try:
        await feed.seek(after)
        return await feed.following(limit)
    except EventsLost as loss:
        return problem(HTTPStatus.GONE, str(loss))


@router.get("/v1/cluster/epochs")
async def list_epochs(request: Request) -> documents.EpochPage:
    """The last 100 changes of leader."""
    return documents.EpochPage(epochs=views.epochs(replica_of(request).log.state))


async def _messages(
    replica: JobReplica, feed: Feed, closing: asyncio.Future[None]
) -> AsyncIterator[str]:
    """Nothing is queued for a slow reader. Its stream ends if its events are no longer kept."""
    clock = asyncio.get_running_loop().time
    # An `id` with no `data` moves the reader's position, and is no event.
    yield f"retry: {RECONNECT_MS}\nid: {feed.cursor}\n\n"
    sent_at = clock()
    # A replica that is cut off from the store ends its streams, so that readers go to another.
    while not closing.done() and not replica.trouble:
        try:
            events = feed.take()
        except EventsLost as loss:
            document = bytes(problem(HTTPStatus.GONE, str(loss)).body).decode()
            yield f"event: lost\ndata: {document}\n\n"
            return
        if events or clock() >= sent_at + HEARTBEAT_S:
            messages = (f"id: {e.cursor}\ndata: {e.model_dump_json()}\n\n" for e in events)
            yield "".join(messages) or f": heartbeat\nid: {feed.cursor}\n\n"
            sent_at = clock()
        await asyncio.sleep(0 if feed.has_more else PAUSE_S)
        if not feed.has_more and not closing.done():
            await replica.commits.wait(min(CHECK_STORE_EVERY_S, sent_at + HEARTBEAT_S - clock()))
