"""Bounds what one HTTP connection can cost a replica, before any token is checked.

uvicorn's own protocol reads a request of any size, for any length of time.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hasched.api.forwarding import MAX_BODY_BYTES
from hasched.api.problems import closing_answer

MAX_URL_BYTES = 16 * 1024
MAX_HEAD_BYTES = 64 * 1024  # the URL and the headers
MAX_HEADERS = 100
MAX_PIPELINED = 256
# With the framing of its chunks. A body that is only a little too long keeps its connection.
MAX_SENT_BODY_BYTES = 2 * MAX_BODY_BYTES
HEAD_TIMEOUT_S = 10.0
BODY_TIMEOUT_S = 30.0
# Closing while a client still sends would reset the connection, and lose the refusal.
LINGER_S = 5.0

_SLICE_BYTES = 4096


class LimitedProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._timer: asyncio.TimerHandle | None = None
        self._received = 0  # of the head or the body that is being read
        self._is_in_body = False
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_within(HEAD_TIMEOUT_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # In slices, because the parser reports a header only once it is complete.
        for start in range(0, len(data), _SLICE_BYTES):
            if self._is_refused or self.transport.is_closing():
                return
            if self._timer is None:
                self._expect_within(HEAD_TIMEOUT_S)
            piece = data[start : start + _SLICE_BYTES]
            self._received += len(piece)
            super().data_received(piece)
            self._check_size()

    # From the parser

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if len(self.url) > MAX_URL_BYTES:
            self._refuse(414, f"a URL has at most {MAX_URL_BYTES:,} bytes")

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        if len(self.headers) > MAX_HEADERS:
            self._refuse(431, f"a request has at most {MAX_HEADERS} headers")

    def on_headers_complete(self) -> None:
        self._check_size()
        if len(self.pipeline) >= MAX_PIPELINED:
            self._refuse(429, "too many requests were sent ahead of their answers")
        if not self._is_refused:
            self._received, self._is_in_body = 0, True
            self._expect_within(BODY_TIMEOUT_S)
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._is_refused:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_refused:
            self._received, self._is_in_body = 0, False
            self._stop_timer()
            # A body that arrives after its response has cancelled uvicorn's keep-alive timer.
            if self.cycle.response_complete:
                self._expect_within(HEAD_TIMEOUT_S)
            super().on_message_complete()

    def _check_size(self) -> None:
        if self._is_in_body and self._received > MAX_SENT_BODY_BYTES:
            self._refuse(413, f"a request's body has at most {MAX_BODY_BYTES:,} bytes")
        elif not self._is_in_body and self._received > MAX_HEAD_BYTES:
            self._refuse(431, f"a request's headers have at most {MAX_HEAD_BYTES:,} bytes")

    def _expect_within(self, seconds: float) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(seconds, self._time_out, seconds)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self, seconds: float) -> None:
        if self._received or self._is_in_body:
            self._refuse(408, f"the request did not arrive within {seconds:g} s")
        else:
            # An idle client would take a 408 for the response to its next request.
            self.transport.close()

    def _refuse(self, status: int, detail: str) -> None:
        """Ends the connection. It sends an error unless another response is due first."""
        if self._is_refused:
            return
        self._is_refused = True
        cycle = self.cycle
        if self._is_in_body:
            may_answer = not cycle.response_started and not self.pipeline
        else:
            may_answer = cycle is None or cycle.response_complete
        if may_answer:
            self.transport.write(closing_answer(status, detail))
            if self.transport.can_write_eof():
                self.transport.write_eof()
            if self._is_in_body:
                cycle.disconnected = True
                cycle.message_event.set()
        self.flow.resume_reading()
        self._stop_timer()
        self._timer = self.loop.call_later(LINGER_S, self.transport.abort)
