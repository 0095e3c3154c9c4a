"""One subscription over HTTP. A thread reads its events with `requests`; calls are pipelined."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic
from urllib.parse import urljoin, urlsplit

import requests
from google.protobuf.message import DecodeError

from hasched.ha.http_connection import CONNECT_TIMEOUT_S
from hasched.ha.mesos import recordio
from hasched.ha.mesos.access import MAX_ERROR_BYTES, MesosAccess, excerpt
from hasched.ha.mesos.interface import NoStream, Redirected, Rejected
from hasched.ha.mesos.messages import JSON, PROTOBUF, AnyCall, E, JsonCall, JsonEvent, encode
from hasched.ha.mesos.pipeline import PATH, ConnectionLimit, Pipeline
from hasched.ha.mesos.text import text
from hasched.proto.scheduler_pb2 import Event
from hasched.web import describe_failure, direct_session

# As Mesos advises. A repeated SUBSCRIBE only adds to the load that made the master slow.
SUBSCRIBE_TIMEOUT_S = 75.0
MISSED_HEARTBEATS = 2.5
MAX_UNREAD_EVENTS = 5_000
HEADERS = {"Content-Type": PROTOBUF, "Accept": PROTOBUF, "Accept-Encoding": "identity"}
_OTHER_PRINCIPAL = "Changing framework's principal is not allowed"


def redirect_target(url: str, response: requests.Response) -> str | None:
    """The master that a 307 names. Its Location has no scheme, and keeps ours."""
    if response.status_code != 307 or "Location" not in response.headers:
        return None
    try:
        target = urlsplit(urljoin(url, response.headers["Location"]))
        # Each of these raises for an address that is malformed.
        usable = (target.hostname or "").encode("idna") and target.port != 0
    except ValueError:
        return None
    return f"{urlsplit(url).scheme}://{target.netloc}" if usable else None


class HttpStream(Generic[E]):
    def __init__(
        self,
        url: str,
        access: MesosAccess,
        subscribe: AnyCall,
        event_type: type[E],
        limit: ConnectionLimit,
    ) -> None:
        self._url = url
        self._event_type = event_type
        self._access = access
        self._connection_limit = limit
        self._loop = asyncio.get_running_loop()
        self._events: list[E] = []
        self._silence_s = SUBSCRIBE_TIMEOUT_S
        self._began_at = self._loop.time()
        self._is_answered = False
        self._ended: NoStream | None = None
        self._response: requests.Response | None = None
        self._pipeline: Pipeline | None = None
        self._changed = asyncio.Event()
        # Cleared to stop the thread from reading, and so to push back on the master.
        self._has_room = threading.Event()
        self._has_room.set()
        content_type, body = encode(subscribe)
        accept = JSON if event_type is JsonEvent else PROTOBUF
        self._headers = HEADERS | {"Content-Type": content_type, "Accept": accept}
        threading.Thread(target=self._work, args=(body,), name="mesos-stream", daemon=True).start()

    @property
    def awaits_answer(self) -> bool:
        """Whether the master has yet to send its first event."""
        return not self._is_answered and not self._ended

    async def opened(self) -> None:
        await self._until(lambda: self._pipeline is not None)

    async def read(self) -> list[E]:
        await self._until(lambda: bool(self._events))
        events, self._events = self._events, []
        self._has_room.set()
        if events[0].type == Event.SUBSCRIBED:
            interval_s = events[0].subscribed.heartbeat_interval_seconds or 15.0
            self._silence_s = interval_s * MISSED_HEARTBEATS
        elif events[0].type == Event.ERROR and _OTHER_PRINCIPAL in text(events[0].error.message):
            ours = repr(self._access.principal) if self._access.principal else "none"
            raise Rejected(
                f"Mesos lets no framework gain, change or drop its principal, and this replica's "
                f"({ours}) is not the one that it knows; "
                f"put {self._access.credential_source} back as it was"
            )
        return events

    def send(self, calls: Sequence[AnyCall]) -> None:
        if self._pipeline and not self._ended:
            self._pipeline.send(calls)

    async def drain(self) -> None:
        if self._pipeline:
            await self._pipeline.drain()

    def close(self, why: str) -> None:
        self._end(NoStream(why))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._ended:
                raise self._ended
            self._changed.clear()
            try:
                async with asyncio.timeout(self._silence_s):
                    await self._changed.wait()
            except TimeoutError:
                self.close(f"the master has been silent for {self._silence_s:g} s")

    def _end(self, cause: NoStream) -> None:
        self._ended = self._ended or cause
        self._changed.set()
        self._has_room.set()
        if self._pipeline:
            self._pipeline.close()
        if self._response is not None:
            with contextlib.suppress(OSError, RuntimeError, ValueError):  # closed already
                self._response.raw.shutdown()

    def _open(self, response: requests.Response) -> None:
        self._response = response
        if self._ended:
            self._end(self._ended)
            return
        stream_id = response.headers.get("Mesos-Stream-Id", "")
        self._pipeline = Pipeline(
            self._url, self._access, stream_id, self._connection_limit, self.close, self._refused
        )
        self._changed.set()

    def _refused(self, call: JsonCall, why: str) -> None:
        self._deliver([self._event_type.FromString(call.refusal(why))])

    def _deliver(self, events: list[E]) -> None:
        if not self._ended:
            if self._pipeline and not self._is_answered:
                self._pipeline.expect_delay(self._loop.time() - self._began_at)
            self._is_answered = True
            self._events += events
            self._changed.set()
            if len(self._events) > MAX_UNREAD_EVENTS:
                self._has_room.clear()

    # The rest runs on the thread.

    def _work(self, body: bytes) -> None:
        cause = NoStream("the master closed the stream")
        try:
            tls = self._access.tls_for(self._url)
            with direct_session(tls) as session, self._post(session, body) as response:
                self._check(response)
                self._post_to_loop(lambda: self._open(response))
                self._read_events(response)
        except NoStream as error:
            cause = error
        except requests.RequestException as error:
            cause = NoStream(describe_failure(error))
        except (DecodeError, ValueError) as error:
            cause = NoStream(f"the stream is not Mesos's: {error}")
        finally:
            self._post_to_loop(lambda: self._end(cause))

    def _post(self, session: requests.Session, body: bytes) -> requests.Response:
        try:
            return session.post(
                self._url + PATH,
                data=body,
                headers=self._headers | self._access.headers,
                stream=True,
                # The loop detects silence. This only ends a thread that never gets its headers.
                timeout=(CONNECT_TIMEOUT_S, 120),
            )
        except requests.RequestException as error:
            raise self._access.explain_failure(self._url, error) from None

    def _check(self, response: requests.Response) -> None:
        if target := redirect_target(self._url, response):
            raise Redirected(target)
        if (status := response.status_code) == 200:
            return
        body = next(response.iter_content(MAX_ERROR_BYTES), b"")
        if status in (401, 403):
            raise Rejected(self._access.explain_refusal(status, body))
        kind = NoStream if status >= 500 else Rejected
        raise kind(f"SUBSCRIBE was answered {status}: {excerpt(body)}")

    def _read_events(self, response: requests.Response) -> None:
        decoder = recordio.Decoder()
        for chunk in response.iter_content(None):
            if events := [self._event_type.FromString(record) for record in decoder.feed(chunk)]:
                self._post_to_loop(partial(self._deliver, events))
            self._has_room.wait()
            if self._ended:
                return

    def _post_to_loop(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback)
