"""Follows the event stream on any working replica, resuming from the last event's cursor."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping

import requests
from pydantic import ValidationError

from hasched.client.transport import (
    CONNECT_TIMEOUT_SECONDS,
    PAUSE_SECONDS,
    READ_TIMEOUT_SECONDS,
    Transport,
    problem_in,
    tls_advice,
)
from hasched.documents import Event, Problem
from hasched.errors import EventsLost, HaschedError, Unavailable
from hasched.web import describe_failure

_TEMPORARY_STATUSES = (429, 502, 503, 504)


class _Interrupted(Exception):
    """This replica cannot go on, but another may."""


def follow_events(
    transport: Transport,
    timeout: float,
    selection: Mapping[str, str | None],
    *,
    after: int | str | None,
    for_s: float | None = None,
) -> Iterator[Event]:
    """Ends only by raising: Unavailable once no replica has served it for `timeout` seconds."""
    urls = transport.urls
    ends_at = time.monotonic() + (math.inf if for_s is None else for_s)
    reader = _EventReader(transport, None if after is None else str(after), selection)
    causes: dict[str, str] = {}
    advice = ""
    misconfigured: set[str] = set()
    served_at, give_up_after_s = time.monotonic(), min(timeout, transport.connect_timeout)
    for url in itertools.cycle(urls):
        try:
            for event in reader.read(url):
                if event:
                    yield event
                served_at, give_up_after_s = time.monotonic(), timeout
                causes, advice, misconfigured = {}, "", set()
                if served_at >= ends_at:
                    raise TimeoutError(f"followed the events for {for_s:g} s")
        except _Interrupted as cause:
            causes[url], give_up_after_s = str(cause), timeout
        except requests.RequestException as error:
            causes[url], advice = describe_failure(error), tls_advice(error) or advice
            if tls_advice(error):
                misconfigured.add(url)
            if isinstance(error, requests.ReadTimeout):
                give_up_after_s = timeout
        if len(causes) == len(urls):
            if time.monotonic() - served_at >= give_up_after_s or len(misconfigured) == len(urls):
                lines = "".join(f"\n  {url}: {cause}" for url, cause in causes.items())
                raise Unavailable(f"no replica serves the events:{lines}\n{advice}".rstrip())
            time.sleep(PAUSE_SECONDS)


class _EventReader:
    def __init__(
        self, transport: Transport, cursor: str | None, selection: Mapping[str, str | None]
    ) -> None:
        self._transport = transport
        self._cursor = cursor
        self._selection = selection

    def read(self, url: str) -> Iterator[Event | None]:
        """Yields None for a heartbeat. A frozen replica sends none, and so times out."""
        with (
            self._transport.sessions.open(url) as session,
            session.get(
                f"{url}/v1/events",
                params={"after": self._cursor, **self._selection},
                timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
                stream=True,
            ) as response,
        ):
            if response.status_code in _TEMPORARY_STATUSES:
                problem = problem_in(response)
                raise _Interrupted(problem.detail if problem else f"HTTP {response.status_code}")
            if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                raise self._transport.refusal(url, response)
            for fields in _messages(response):
                yield self._take(url, fields)
        raise _Interrupted("it ended the stream")

    def _take(self, url: str, fields: dict[bytes, bytes]) -> Event | None:
        self._cursor = fields.get(b"id", b"").decode(errors="replace") or self._cursor
        name, data = fields.get(b"event"), fields.get(b"data")
        try:
            if name == b"lost":
                raise EventsLost(Problem.model_validate_json(data or b"").detail)
            return Event.model_validate_json(data) if data and not name else None
        except ValidationError:
            raise HaschedError(f"the stream from {url} is not hasched's") from None


def _messages(response: requests.Response) -> Iterator[dict[bytes, bytes]]:
    """Yields only complete messages, so that a broken connection does not move the cursor."""
    unfinished = b""
    for piece in response.iter_content(None):
        *messages, unfinished = (unfinished + piece).split(b"\n\n")
        for message in messages:
            yield dict(line.partition(b": ")[::2] for line in message.split(b"\n"))
