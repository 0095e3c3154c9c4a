"""Sends a stream's calls in order on one connection, without waiting for each answer.

A short task costs three acknowledgements, and a call through `requests` costs about a
millisecond of CPU. A pipelined call costs a few hundredths of that.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from hasched.ha.http_connection import HttpConnection
from hasched.ha.mesos.access import MesosAccess, excerpt
from hasched.ha.mesos.messages import AnyCall, JsonCall, encode
from hasched.proto.scheduler_pb2 import Call

PATH = "/api/v1/scheduler"
MAX_IN_FLIGHT = 256
MAX_QUEUED = 200_000
ANSWER_TIMEOUT_S = 10.0
# Proxies close a connection after so many requests; nginx does after 1,000. Changing connection
# before then leaves no call in doubt. A lower limit is learnt when a proxy first applies it.
CALLS_PER_CONNECTION = 900
REMEMBER_LIMIT_S = 600.0

_REQUEST = b"%bContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b"
# These are never sent twice. Any other call may be, though a MESSAGE can then arrive twice.
_ANSWERS_TO_OFFERS = (
    Call.ACCEPT,
    Call.DECLINE,
    Call.ACCEPT_INVERSE_OFFERS,
    Call.DECLINE_INVERSE_OFFERS,
)


@dataclass(slots=True)
class _Request:
    data: bytes
    call: AnyCall


class _Broken(Exception):
    """The stream must end."""


class ConnectionLimit:
    """How many calls a connection may carry. It outlives a stream, as a proxy's limit does."""

    def __init__(self) -> None:
        self._limit = CALLS_PER_CONNECTION
        self._learnt_at = 0.0

    @property
    def calls(self) -> int:
        # A close may have been a proxy's reload and not its limit, so a learnt limit expires.
        recent = time.monotonic() - self._learnt_at < REMEMBER_LIMIT_S
        return self._limit if recent else CALLS_PER_CONNECTION

    def closed_after(self, calls: int) -> None:
        self._limit, self._learnt_at = calls, time.monotonic()


class Pipeline:
    def __init__(
        self,
        url: str,
        access: MesosAccess,
        stream_id: str,
        limit: ConnectionLimit,
        end_stream: Callable[[str], None],
        on_refusal: Callable[[JsonCall, str], None],
    ) -> None:
        self._url = urlsplit(url)
        self._access = access
        self._tls = access.tls_for(url)
        credential = "".join(f"{name}: {value}\r\n" for name, value in access.headers.items())
        self._head = (
            f"POST {self._url.path}{PATH} HTTP/1.1\r\nHost: {self._url.netloc}\r\n{credential}"
            f"Mesos-Stream-Id: {stream_id}\r\n"
        ).encode()
        self._connection_limit = limit
        self._end_stream = end_stream
        self._on_refusal = on_refusal
        self._answer_timeout_s = ANSWER_TIMEOUT_S
        self._queued: deque[_Request] = deque()
        self._in_flight: deque[_Request] = deque()
        self._connection: HttpConnection | None = None
        self._sent = 0
        self._answered = 0
        self._timeout: asyncio.Timeout | None = None
        self._has_work = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._task = asyncio.create_task(self._run())

    def expect_delay(self, delay_s: float) -> None:
        """A master that was slow to answer SUBSCRIBE will be as slow with calls."""
        self._answer_timeout_s = ANSWER_TIMEOUT_S + 2 * delay_s

    def send(self, calls: Sequence[AnyCall]) -> None:
        if self._task.done() or not calls:
            return
        if len(self._queued) > MAX_QUEUED:
            self._end_stream("the master has fallen too far behind on calls")
            return
        for call in calls:
            content_type, body = encode(call)
            data = _REQUEST % (self._head, content_type.encode(), len(body), body)
            self._queued.append(_Request(data, call))
        self._idle.clear()
        self._has_work.set()
        self._write()

    async def drain(self) -> None:
        await self._idle.wait()

    def close(self) -> None:
        self._task.cancel()
        self._connection = None
        self._idle.set()

    async def _run(self) -> None:
        unanswered_connections = 0
        try:
            while True:
                await self._has_work.wait()
                await self._use_connection()
                unanswered_connections = 0 if self._answered else unanswered_connections + 1
                if unanswered_connections > 2:
                    raise _Broken("the master closes connections without answering calls")
                self._requeue()
        except _Broken as error:
            self._end_stream(str(error))

    async def _use_connection(self) -> None:
        """Returns when the connection has ended, or has carried as many calls as it may."""
        connection = await self._connect()
        self._sent = self._answered = 0
        try:
            async with asyncio.timeout(None) as self._timeout:
                self._connection = connection
                self._write()
                while self._answered < self._connection_limit.calls and await connection.receive():
                    if not self._match_responses(connection):
                        return
        except TimeoutError:
            raise _Broken(f"no answer to a call in {self._answer_timeout_s:.0f} s") from None
        except OSError:
            # Some responses may have been parsed before the error.
            self._connection = None
            self._match_responses(connection)
        finally:
            self._connection = None
            connection.close()

    async def _connect(self) -> HttpConnection:
        try:
            return await AsyncRetrying(
                retry=retry_if_exception_type(OSError),
                stop=stop_after_attempt(2),
                wait=wait_fixed(0.05),
                reraise=True,
            )(HttpConnection.open, self._url, self._tls)
        except OSError as error:
            raise _Broken(f"cannot connect to send calls: {error or 'timed out'}") from None

    def _match_responses(self, connection: HttpConnection) -> bool:
        """Matches responses with calls. Returns False if the connection must not be used again."""
        while connection.responses:
            status, body, keep_alive = connection.responses.popleft()
            if not self._in_flight:
                return False  # such as a proxy's 408 on an idle connection
            request = self._in_flight.popleft()
            self._answered += 1
            if status == 401:  # and not 403, by which Mesos says that the stream has gone
                raise _Broken(self._access.explain_refusal(status, body))
            if status != 202:
                why = f"{Call.Type.Name(request.call.type)} was answered {status}: {excerpt(body)}"
                # A user's JSON can be malformed. Mesos then does nothing, and the stream is fine.
                if status != 400 or not isinstance(request.call, JsonCall):
                    raise _Broken(why)
                self._on_refusal(request.call, why)
            if not keep_alive:
                self._connection_limit.closed_after(self._answered)
                return False
        if self._connection and self._timeout:
            self._timeout.reschedule(None)
        self._write()
        if not self._in_flight and not self._queued:
            self._idle.set()
        return True

    def _write(self) -> None:
        if self._connection is None or self._timeout is None or self._timeout.expired():
            return
        room = min(MAX_IN_FLIGHT - len(self._in_flight), self._connection_limit.calls - self._sent)
        if batch := [self._queued.popleft() for _ in range(min(room, len(self._queued)))]:
            self._in_flight += batch
            self._sent += len(batch)
            self._connection.write(b"".join(request.data for request in batch))
        if self._in_flight and self._timeout.when() is None:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._answer_timeout_s)

    def _requeue(self) -> None:
        if any(request.call.type in _ANSWERS_TO_OFFERS for request in self._in_flight):
            # Only a new subscription voids the offer for certain, and makes "not found" true.
            raise _Broken("the connection ended before an answer to an offer was confirmed")
        self._queued.extendleft(reversed(self._in_flight))
        self._in_flight.clear()
        if not self._queued:
            self._has_work.clear()
            self._idle.set()
