"""A replica's link to ZooKeeper: it tells the writes that matter apart, and notes the session."""

import asyncio
import struct
from collections.abc import AsyncIterator

from chaos.real.proxies.link import Link, Message, Rule
from hasched.proto.records_pb2 import Attempt
from hasched.proto.store_pb2 import Batch, Entry, ZnodeData

_WRITES = (
    "takeover",
    "commit",
    "launch commit",
    "update commit",
    "stop commit",
    "partial commit",
    "snapshot chunk",
)
POINTS = (*_WRITES, *(f"{write} reply" for write in _WRITES))

_TASK_TABLES = (6, 101)  # the job scheduler's, and the driver's
_CREATE, _SET_DATA, _MULTI, _END_OF_MULTI = 1, 5, 14, -1
_INT = struct.Struct(">i")
_REQUEST_HEAD = struct.Struct(">iii")  # length, number, type
_OPERATION_HEAD = struct.Struct(">i?ii")  # type, done, error, length of the path
_SESSION = struct.Struct(">12xq4x16s")  # the ID and password in the answer to a handshake


class ZooKeeperLink(Link):
    def __init__(self, replica: str, rules: list[Rule]) -> None:
        super().__init__(replica, "ZooKeeper", rules)
        self.session = (0, b"")


class ZooKeeperConversation:
    def __init__(self, link: ZooKeeperLink) -> None:
        self._link = link
        self._writes: dict[int, Message] = {}

    async def requests(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]:
        yield Message(await _frame(reader))
        while True:
            message = Message(await _frame(reader))
            _, number, kind = _REQUEST_HEAD.unpack_from(message.data)
            if kind == _MULTI:
                path, message.subject = _first_write(message.data)
                message.points = frozenset(_points(path, message.subject))
                self._writes[number] = message
            yield message

    async def replies(self, reader: asyncio.StreamReader) -> AsyncIterator[Message]:
        handshake = await _frame(reader)
        if (session := _SESSION.unpack_from(handshake))[0]:
            self._link.session = session
        yield Message(handshake)
        while True:
            message = Message(await _frame(reader))
            if write := self._writes.pop(_INT.unpack_from(message.data, _INT.size)[0], None):
                message.points = frozenset(f"{point} reply" for point in write.points)
                message.subject = write.subject
            yield message


async def _frame(reader: asyncio.StreamReader) -> bytes:
    length = await reader.readexactly(_INT.size)
    return length + await reader.readexactly(_INT.unpack(length)[0])


def _first_write(frame: bytes) -> tuple[str, bytes]:
    """The path and data of a transaction's first operation that is no check and no delete."""
    at = _REQUEST_HEAD.size
    while _INT.unpack_from(frame, at)[0] != _END_OF_MULTI:
        kind, _, _, length = _OPERATION_HEAD.unpack_from(frame, at)
        at += _OPERATION_HEAD.size + length
        path = frame[at - length : at].decode()
        (version_or_size,) = _INT.unpack_from(frame, at)
        at += _INT.size
        if kind in (_CREATE, _SET_DATA):
            return path, frame[at : at + version_or_size]
    return "", b""


def _points(path: str, data: bytes) -> set[str]:
    if path.endswith("/epoch"):
        return {"takeover"}
    if "/snapshots/" in path:
        return {"snapshot chunk"}
    if "/log/" not in path:
        return set()
    entry = Entry.FromString(ZnodeData.FromString(data).payload)
    if not entry.last:
        return {"partial commit"}
    changes = Batch.FromString(entry.fragment).changes if entry.part == 0 else ()
    records = [c.record for c in changes if c.table in _TASK_TABLES and c.HasField("record")]
    return {"commit", *(_kind_of_commit(Attempt.FromString(record)) for record in records)}


def _kind_of_commit(attempt: Attempt) -> str:
    if attempt.stop_reason:
        return "stop commit"
    return "update commit" if attempt.update_uuids else "launch commit"
