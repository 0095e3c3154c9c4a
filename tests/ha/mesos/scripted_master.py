"""A master on loopback that answers as its test says, and records the calls that it takes."""

import asyncio
import contextlib
import itertools

from hasched.ha.mesos import recordio
from hasched.proto.scheduler_pb2 import Call, Event

STREAM_ID = "stream-1"


def response(status, body=b"", **headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body


def redirect_to(url):
    return response(307, Location=f"{url.partition(':')[2]}/master/api/v1/scheduler")


ACCEPTED = response(202)
ACCEPTED_AND_CLOSING = response(202, Connection="close")
HANG_UP = None
SILENCE = b""


class ScriptedMaster:
    """`on_call` is given a call's position on its connection, from 1, and returns the answer."""

    def __init__(self, *, on_call=lambda _: ACCEPTED, on_subscribe=None, heartbeat_s=15, tls=None):
        self.on_get = response(405)
        self.authorizations = []  # of each request
        self._tls = tls
        self.calls = []
        self.stream_ids = set()
        self.subscriber_left = asyncio.Event()
        self._on_call = on_call
        self._on_subscribe = on_subscribe
        self._heartbeat_s = heartbeat_s
        self._subscriber = None
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    def send_chunk(self, data):
        """An empty chunk ends the stream."""
        self._subscriber.write(b"%x\r\n%b\r\n" % (len(data), data))

    async def _serve(self, reader, writer):
        self._writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            for position in itertools.count(1):
                answer = await self._take_request(reader, writer, position)
                writer.write(answer or b"")
                if answer in (HANG_UP, ACCEPTED_AND_CLOSING):
                    break
            # A lingering close, as proxies do: a reset could overtake the last answers.
            if writer.can_write_eof():
                writer.write_eof()
            await reader.read()
        if writer is self._subscriber:
            self.subscriber_left.set()

    async def _take_request(self, reader, writer, position):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        self.authorizations.append(headers.get("Authorization"))
        if first.startswith("GET"):
            return self.on_get
        call = Call.FromString(await reader.readexactly(int(headers["Content-Length"])))
        if call.type == Call.SUBSCRIBE:
            return self._open_stream(writer) if self._on_subscribe is None else self._on_subscribe
        self.calls.append(call)
        self.stream_ids.add(headers["Mesos-Stream-Id"])
        return self._on_call(position)

    def _open_stream(self, writer):
        self._subscriber = writer
        head = f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nMesos-Stream-Id: {STREAM_ID}"
        writer.write(f"{head}\r\n\r\n".encode())
        event = Event(type=Event.SUBSCRIBED)
        event.subscribed.framework_id.value = "framework"
        event.subscribed.heartbeat_interval_seconds = self._heartbeat_s
        self.send_chunk(recordio.encode(event.SerializeToString()))
        return SILENCE
