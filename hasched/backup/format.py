"""The backup file format: a preamble, then numbered frames, each of which holds one `Part`.

A frame's head has its own checksum, so a reader never trusts a corrupt length, and can skip a frame
whose payload is damaged. The last frame holds a digest of all earlier bytes, which detects frames
from another backup. A backup has the format of the store that it was taken from.
"""

import hashlib
import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import NoReturn

from google.protobuf.message import DecodeError

from hasched.backup.tables import AnyTables, empty_tables_for, first_flaw
from hasched.errors import HaschedError
from hasched.ha.log.checksum import FIRST_FORMAT, FORMAT
from hasched.proto.backup_pb2 import End, Header, Part
from hasched.proto.store_pb2 import Batch, Change

MAGIC = b"hasched backup\n\0"
MEDIA_TYPE = "application/octet-stream"

_PREAMBLE = struct.Struct(">16sI")  # the magic, and the format
_HEAD = struct.Struct(">III")  # the frame's number, and its payload's length and CRC-32
_CRC = struct.Struct(">I")  # follows each of those two
_LAST_TIME = 2**37  # later times overflow a datetime

Report = Callable[[str], None]


class UnusableBackup(HaschedError):
    """The file is damaged, in a newer format, or not a backup."""


@dataclass(frozen=True)
class Backup:
    header: Header
    batches: list[Batch]

    def rows(self) -> Iterator[Change]:
        return (change for batch in self.batches for change in batch.changes)

    def load(self) -> AnyTables:
        """The records, as the program that owns them holds them in memory."""
        tables = empty_tables_for({row.table for row in self.rows()})
        for batch in self.batches:
            tables.apply(batch)
        return tables


def encode(header: Header, batches: Iterable[Batch]) -> Iterator[bytes]:
    """Yields the file's bytes lazily, one frame for each batch."""
    preamble = _with_crc(_PREAMBLE.pack(MAGIC, header.format or FIRST_FORMAT))
    digest, numbers = hashlib.sha256(preamble), count()
    yield preamble
    for part in chain([Part(header=header)], (Part(rows=batch) for batch in batches)):
        frame = _frame(next(numbers), part)
        digest.update(frame)
        yield frame
    yield _frame(next(numbers), Part(end=End(sha256=digest.digest())))


def decode(stream: io.BufferedReader, name: str) -> Backup:
    """Reads a whole backup, or raises UnusableBackup, whose message calls it `name`."""
    first, *rest = parts(stream, name)
    return Backup(first.header, [part.rows for part in rest])


def parts(stream: io.BufferedReader, name: str, report: Report | None = None) -> Iterator[Part]:
    """Yields the header and the rows. The backup is known to be intact only at the end.

    It raises at the first damage. Given `report`, it calls that instead, and reads on if it can.
    """

    def refuse(finding: str) -> NoReturn:
        raise UnusableBackup(f"the backup {name} is damaged: {finding}")

    return _Reader(stream, name, report or refuse).parts()


class _CannotContinue(Exception):
    """Damage after which the next frame cannot be found."""


class _Reader:
    def __init__(self, stream: io.BufferedReader, name: str, report: Report) -> None:
        self._stream = stream
        self._name = name
        self._on_damage = report
        self._offset = 0
        self._digest = hashlib.sha256()
        self._is_sound = True

    def parts(self) -> Iterator[Part]:
        try:
            self._read_preamble()
            yield from self._read_frames()
        except _CannotContinue as damage:
            self._report(str(damage))

    def _read_preamble(self) -> None:
        data = self._read_bytes(_PREAMBLE.size + _CRC.size)
        if not data:
            raise _CannotContinue("it is empty")
        if not MAGIC.startswith(data[: len(MAGIC)]):
            raise _CannotContinue(
                "at offset 0, it does not begin as a backup does, so it may not be one"
            )
        self._require_whole(data, _PREAMBLE.size + _CRC.size)
        _, version = _PREAMBLE.unpack_from(data)
        if data != _with_crc(data[: _PREAMBLE.size]) or not version:
            self._report("the preamble at offset 0 fails its checksum")
        elif version > FORMAT:
            raise UnusableBackup(
                f"the backup {self._name} is in format {version}, and this hasched reads up to "
                f"format {FORMAT}; run a newer release"
            )

    def _read_frames(self) -> Iterator[Part]:
        expected = 0
        while True:
            where, digest = f"the frame at offset {self._offset}", self._digest.digest()
            number, part = self._read_frame(where)
            if number != expected:
                self._report(
                    f"{where} is out of order: it is number {number}, and {expected} is due"
                )
            expected = number + 1
            if part is None:
                if not self._has_more():
                    return  # the damaged frame may have been the end marker
            elif not _is_expected_part(part, number):
                self._report(f"{where} does not hold what belongs there")
            elif part.HasField("end"):
                break
            elif flaw := first_flaw(part.rows):
                self._report(f"{where} {flaw}")
            else:
                yield part
        if self._is_sound and part.end.sha256 != digest:
            self._report(f"{where} ends another backup than the frames before it belong to")
        if self._has_more():
            self._report(f"more bytes follow its end marker, from offset {self._offset}")

    def _read_frame(self, where: str) -> tuple[int, Part | None]:
        head = self._read_bytes(_HEAD.size + _CRC.size)
        self._require_whole(head, _HEAD.size + _CRC.size)
        if head != _with_crc(head[: _HEAD.size]):
            raise _CannotContinue(
                f"the head of {where} fails its checksum, which hides all that follows"
            )
        number, length, crc32 = _HEAD.unpack_from(head)
        payload = self._read_bytes(length)
        self._require_whole(payload, length)
        if zlib.crc32(payload) != crc32:
            self._report(f"{where} fails its checksum")
            return number, None
        try:
            return number, Part.FromString(payload)
        except DecodeError:
            self._report(f"{where} cannot be decoded")
            return number, None

    def _read_bytes(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._offset += len(data)
        self._digest.update(data)
        return data

    def _require_whole(self, data: bytes, size: int) -> None:
        if len(data) < size:
            raise _CannotContinue(
                f"it is cut short at offset {self._offset}, before its end marker"
            )

    def _has_more(self) -> bool:
        return bool(self._stream.peek(1))

    def _report(self, finding: str) -> None:
        self._is_sound = False
        self._on_damage(finding)


def _is_expected_part(part: Part, number: int) -> bool:
    if number:
        return part.WhichOneof("content") in ("rows", "end")
    header = part.header
    return bool(header.store_id and header.framework_id) and 0 <= header.taken_at < _LAST_TIME


def _frame(number: int, part: Part) -> bytes:
    payload = part.SerializeToString()
    return _with_crc(_HEAD.pack(number, len(payload), zlib.crc32(payload))) + payload


def _with_crc(data: bytes) -> bytes:
    return data + _CRC.pack(zlib.crc32(data))
