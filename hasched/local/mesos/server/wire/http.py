"""A small HTTP/1.1 server that answers pipelined requests in order, and batches its writes.

What is served here can run commands, so it listens on loopback only, and refuses requests that
come from another user, or that a web page could have made a browser send.
"""

import asyncio
import json
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import cast
from urllib.parse import parse_qsl

import httptools

from hasched.local.peer_user import is_own_or_root
from hasched.local.ports import LOOPBACK

_MAX_REQUEST_BYTES = 64 * 1024 * 1024
_MAX_HEAD_BYTES = 1024 * 1024
# Executors use these routes, and run as their tasks' users.
_FOR_ANY_USER = ("/api/v1/executor", "/state")
_OWN_HOST = re.compile(r"(127\.0\.\d{1,3}\.\d{1,3}|localhost)(:\d+)?", re.IGNORECASE)


@dataclass(slots=True)
class Request:
    method: str = ""
    target: str = ""
    # With names in lower case.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    keep_alive: bool = True

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    # If set, the response is a stream, and this is called when the client disconnects.
    on_hangup: Callable[[], None] | None = None


def text(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    content_type = {"Content-Type": "text/plain; charset=utf-8"}
    return Response(status, message.encode(errors="replace"), {**content_type, **(headers or {})})


def document(content: object) -> Response:
    return Response(200, json.dumps(content).encode(), {"Content-Type": "application/json"})


def only(method: str) -> Response:
    return text(405, f"This route takes only {method}", {"Allow": method})


Handler = Callable[[Request, "Connection"], Response]


class Listener:
    """One port. It can refuse connections like a dead process, or stall like a frozen one."""

    def __init__(
        self,
        port: int,
        handler: Handler,
        tls: ssl.SSLContext | None = None,
        *,
        any_user: bool = False,
        alias: str = LOOPBACK,
    ) -> None:
        """`any_user` is for pretended tasks, which run nothing: finding the user takes time.

        `alias` is a second address on loopback to listen on.
        """
        self._addresses = sorted({LOOPBACK, alias})
        self.any_user = any_user
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"
        self.handler = handler
        self.connections: set[Connection] = set()
        self.stalled = False
        self._port = port
        self._tls = tls
        self._server: asyncio.Server | None = None

    @property
    def is_open(self) -> bool:
        return self._server is not None

    async def open(self) -> None:
        if self._server is None:
            loop = asyncio.get_running_loop()
            self._server = await loop.create_server(
                lambda: Connection(self), self._addresses, self._port, ssl=self._tls
            )

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None
        for connection in list(self.connections):
            connection.abort()

    def resume(self) -> None:
        self.stalled = False
        for connection in list(self.connections):
            connection.answer()


class Connection(asyncio.Protocol):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._parser = httptools.HttpRequestParser(self)
        self._request = Request()
        self._body: list[bytes] = []
        self._request_bytes = 0
        self._most_bytes = _MAX_HEAD_BYTES
        # Complete requests. The last item may be the error response to malformed input.
        self._waiting: list[Request | Response] = []
        self._on_hangup: Callable[[], None] | None = None

    def write_chunk(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))

    def end_stream(self) -> None:
        self.write_chunk(b"")
        self._transport.close()

    def abort(self) -> None:
        self._waiting.clear()
        self._transport.abort()

    def answer(self) -> None:
        if self._listener.stalled or self._on_hangup:
            return
        waiting, self._waiting = self._waiting, []
        answers = []
        last = False
        for item in waiting:
            if isinstance(item, Response):
                response, last = item, True
            else:
                response = _refusal(item, self._is_admitted) or self._listener.handler(item, self)
                last = not item.keep_alive and not response.on_hangup
            answers.append(_encode(response, last))
            self._on_hangup = response.on_hangup
            if last or self._on_hangup:
                break
        if self._transport.is_closing():
            self._hang_up()
        else:
            self._transport.write(b"".join(answers))
        if last:
            self._transport.close()

    def _hang_up(self) -> None:
        self._listener.connections.discard(self)
        if self._on_hangup:
            self._on_hangup()

    # From asyncio

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._listener.connections.add(self)
        client, server = map(transport.get_extra_info, ("peername", "sockname"))
        self._is_admitted = self._listener.any_user or (
            bool(client and server) and is_own_or_root(client, server)
        )

    def connection_lost(self, exc: Exception | None) -> None:
        # A frozen process still reads, once it thaws, what was sent before the client gave up.
        if self._on_hangup or not self._waiting:
            self._hang_up()

    def data_received(self, data: bytes) -> None:
        if self._on_hangup:
            return
        self._request_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._waiting.append(text(400, f"Malformed HTTP request: {error}"))
        if self._request_bytes > self._most_bytes:
            self._waiting.append(text(413, f"A request may have {self._most_bytes} bytes"))
        self.answer()

    def pause_writing(self) -> None:
        if not self._on_hangup:
            self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    # From the parser

    def on_url(self, piece: bytes) -> None:
        self._request.target += piece.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._request.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._most_bytes = _MAX_REQUEST_BYTES

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)

    def on_message_complete(self) -> None:
        request, self._request = self._request, Request()
        request.method = self._parser.get_method().decode()
        request.keep_alive = self._parser.should_keep_alive()
        request.body = b"".join(self._body)
        self._body.clear()
        self._request_bytes, self._most_bytes = 0, _MAX_HEAD_BYTES
        self._waiting.append(request)


def _refusal(request: Request, is_admitted: bool) -> Response | None:
    if not is_admitted and request.path.removeprefix("/slave(1)") not in _FOR_ANY_USER:
        return text(403, "The stand-in serves only the user who started it")
    host = request.headers.get("host", LOOPBACK)
    if not _OWN_HOST.fullmatch(host):
        return text(403, f"The Host header {host!r} does not name this machine")
    origin = request.headers.get("origin")
    if origin is not None and origin != f"http://{host}":
        return text(403, f"Requests from the origin {origin!r} are refused")
    return None


@cache
def _status_line(status: int) -> str:
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"


def _encode(response: Response, last: bool) -> bytes:
    head = _status_line(response.status)
    for name, value in response.headers.items():
        head += f"{name}: {value}\r\n"
    if last:
        head += "Connection: close\r\n"
    if response.on_hangup:
        head += "Transfer-Encoding: chunked\r\n\r\n"
    else:
        head += f"Content-Length: {len(response.body)}\r\n\r\n"
    return head.encode("latin-1") + response.body
