"""Refuses requests from other sites' web pages, since the API can run commands.

A page on another site can make a browser send requests to loopback, but its Origin shows that.
If it also points its own name at loopback (DNS rebinding), its Host shows that.

One kind of foreign page may read, though never write: the dashboard that another replica of this
cluster served, so that it outlives that replica.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hasched.api.problems import problem
from hasched.server.application import JobReplica
from hasched.web import is_loopback

# Long enough for a night's outage, but not for ever: another program may get the address.
REMEMBER_S = 24 * 3600.0
MAX_REMEMBERED = 64
POLL_INTERVAL_S = 60.0

# Before it sends a token to another origin, a browser asks whether it may, with no token.
_PREFLIGHT_ANSWER = {
    "Access-Control-Allow-Methods": "GET",
    "Access-Control-Allow-Headers": "Authorization",
    "Access-Control-Max-Age": "600",
}
_DEFAULT_PORTS = {"http": 80, "https": 443}
_PLAIN_HOST = re.compile(r"[a-z0-9._:-]+")


def origins_of(url: str) -> list[str]:
    """What a browser sends as Origin for a page from this URL, under each of its names."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return []
    if parts.scheme not in _DEFAULT_PORTS or not _PLAIN_HOST.fullmatch(host):
        return []
    suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    names = ["127.0.0.1", "localhost"] if host in ("127.0.0.1", "localhost") else [host]
    return [f"{parts.scheme}://{f'[{name}]' if ':' in name else name}{suffix}" for name in names]


class ReplicaOrigins:
    """The origins of this cluster's replicas, and of those that left it lately."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._seen_at: dict[str, float] = {}  # the most recent last

    def note(self, urls: Iterable[str]) -> None:
        for url in urls:
            for origin in origins_of(url):
                self._seen_at.pop(origin, None)
                self._seen_at[origin] = self._clock()
        self._seen_at = dict(list(self._seen_at.items())[-MAX_REMEMBERED:])

    def current(self) -> list[str]:
        since = self._clock() - REMEMBER_S
        return sorted(origin for origin, at in self._seen_at.items() if at > since)

    def note_candidates(self, replica: JobReplica) -> None:
        candidates = replica.election_state.candidates.values() if replica.election_state else ()
        self.note(candidate.url for candidate in candidates)

    async def follow(self, replica: JobReplica) -> None:
        """A takeover removes the dead leader's node, so it must have been noted before then."""
        while True:
            self.note_candidates(replica)
            await replica.changed(POLL_INTERVAL_S)


class OriginGuard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str]) -> None:
        self._app = app
        self._hosts = {host.lower() for host in hosts}
        self._replicas = ReplicaOrigins()
        self._following: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        # Other replicas connect once this one is a candidate, so the first request comes early.
        if self._following is None:
            replica = scope["app"].state.replica
            self._replicas.note_candidates(replica)
            self._following = asyncio.create_task(self._replicas.follow(replica))
        scope["replica_origins"] = self._replicas
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        origins = headers.getlist("origin")
        foreign = [o for o in origins if o.lower() not in (f"http://{host}", f"https://{host}")]
        app = self._app
        if not self._is_known_as(host, scope):
            detail = f"this replica is not known as {host!r}; see `hasched serve --allowed-hosts`"
            app = problem(HTTPStatus.FORBIDDEN, detail)
        elif foreign and self._may_read(origins, scope):
            send = _sharing_with(foreign[0], send)
            if scope["method"] == "OPTIONS":
                app = Response(status_code=HTTPStatus.NO_CONTENT, headers=_PREFLIGHT_ANSWER)
        elif foreign:
            detail = f"requests from pages of {foreign[0]!r} are refused"
            app = problem(HTTPStatus.FORBIDDEN, detail)
        await app(scope, receive, send)

    def _is_known_as(self, host: str, scope: Scope) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        local_address = (scope.get("server") or [None])[0]
        return "@" not in host and (
            is_loopback(name) or name in self._hosts or name == local_address
        )

    def _may_read(self, origins: list[str], scope: Scope) -> bool:
        method = scope["method"]
        if method == "OPTIONS":
            method = Headers(scope=scope).get("Access-Control-Request-Method")
        is_read = method == "GET" and scope["path"].startswith("/v1/")
        return is_read and len(origins) == 1 and origins[0] in self._replicas.current()


def _sharing_with(origin: str, send: Send) -> Send:
    async def share(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers["Access-Control-Allow-Origin"] = origin
            headers.add_vary_header("Origin")
        await send(message)

    return share
