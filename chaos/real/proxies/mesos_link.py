"""A replica's link to the masters. It reads HTTP and RecordIO, and records every message."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import TypeVar

from google.protobuf.json_format import Parse

from chaos.real.proxies.link import Link, Message, Rule
from chaos.recorder import Recorder
from hasched.ha.mesos import recordio
from hasched.proto.scheduler_pb2 import Call, Event

M = TypeVar("M", Call, Event)

_CALLS = ("SUBSCRIBE", "ACCEPT", "DECLINE", "ACKNOWLEDGE", "KILL", "RECONCILE", "REVIVE")
POINTS = (*_CALLS, *(f"{call} reply" for call in _CALLS), "SUBSCRIBED", "UPDATE")

_END_OF_HEAD = b"\r\n\r\n"
_LENGTH = re.compile(rb"(?im)^content-length: *(\d+)")
_CHUNKED = re.compile(rb"(?im)^transfer-encoding: *chunked")
_LOCATION = re.compile(rb"(?im)^(location: *//[^:/]+:)(\d+)")
# A dropped call still needs its 202 in its turn, so a request that does nothing keeps its place.
_FILLER = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
_ACCEPTED = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"


class MesosLink(Link):
    def __init__(self, replica: str, rules: list[Rule], recorder: Recorder) -> None:
        super().__init__(replica, "Mesos", rules)
        self.recorder = recorder
        self.proxy_ports: dict[int, int] = {}  # by the master's own port
        self.requests_per_connection: int | None = None
        self.closed_at_limit = 0
        self.subscriptions: list[str] = []  # the master's ID for each


class MesosConversation:
    def __init__(self, link: MesosLink) -> None:
        self._link = link
        self._unanswered: deque[Message] = deque()
        self._last: Message | None = None

    async def requests(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]:
        count = 0
        while True:
            head = await reader.readuntil(_END_OF_HEAD)
            body = await _body(head, reader)
            message = Message(head + body, subject=body, filler=_FILLER)
            if body:
                call = _parse(body, Call())
                self._link.recorder.call(time.time(), self._link.replica, call)
                message.points = frozenset([Call.Type.Name(call.type)])
            if self._last is None:
                count += 1
                if (limit := self._link.requests_per_connection) and count >= limit:
                    self._last = message
                self._unanswered.append(message)
                yield message

    async def replies(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]:
        while True:
            head = _LOCATION.sub(self._redirect, await reader.readuntil(_END_OF_HEAD))
            request = self._unanswered.popleft()
            points = frozenset(f"{point} reply" for point in request.points)
            if _CHUNKED.search(head):
                yield Message(head, points, request.subject)
                async for message in self._events(reader):
                    yield message
                return
            reply = head + await _body(head, reader)
            reply = _ACCEPTED if request.dropped else reply
            if request is self._last:
                self._link.closed_at_limit += 1
                yield Message(reply.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
                return
            yield Message(reply, points, request.subject)

    def _redirect(self, location: re.Match[bytes]) -> bytes:
        return b"%b%d" % (location[1], self._link.proxy_ports[int(location[2])])

    async def _events(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]:
        decoder = recordio.Decoder()
        while size := int(await reader.readuntil(b"\r\n"), 16):
            chunk = await reader.readexactly(size + 2)
            for record in decoder.feed(chunk[:size]):
                event = _parse(record, Event())
                self._link.recorder.event(time.time(), event)
                if event.type == Event.SUBSCRIBED:
                    self._link.subscriptions.append(event.subscribed.master_info.id)
                # Mesos never repeats an update that has no UUID.
                named = event.type == Event.SUBSCRIBED or event.update.status.uuid
                points = frozenset([Event.Type.Name(event.type)] if named else [])
                yield Message(_chunk(recordio.encode(record)), points, record)
        yield Message(_chunk(b""))


def _parse(data: bytes, message: M) -> M:
    """The driver speaks JSON. No call or event in protobuf begins with a brace."""
    if data.startswith(b"{"):
        return Parse(data, message, ignore_unknown_fields=True)
    message.ParseFromString(data)
    return message


async def _body(head: bytes, reader: asyncio.StreamReader) -> bytes:
    length = _LENGTH.search(head)
    return await reader.readexactly(int(length[1])) if length else b""


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
