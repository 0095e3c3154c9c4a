"""RecordIO, the framing of a Mesos event stream: a decimal length, a newline, that many bytes."""

MAX_RECORD_BYTES = 256 * 1024 * 1024
_MAX_LENGTH_DIGITS = 20


def encode(record: bytes) -> bytes:
    return b"%d\n%b" % (len(record), record)


class Decoder:
    """Cuts a stream into records, wherever its chunks happen to end."""

    def __init__(self, max_record_bytes: int = MAX_RECORD_BYTES) -> None:
        self._max_record_bytes = max_record_bytes
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The records that `chunk` completes. After a ValueError the stream is beyond repair."""
        buffer = self._buffer
        buffer += chunk
        records = []
        start = 0
        while (newline := buffer.find(b"\n", start, start + _MAX_LENGTH_DIGITS + 1)) >= 0:
            end = newline + 1 + self._length(buffer[start:newline])
            if end > len(buffer):
                break
            records.append(bytes(buffer[newline + 1 : end]))
            start = end
        else:
            if start < len(buffer):
                self._length(buffer[start : start + _MAX_LENGTH_DIGITS + 1])
        del buffer[:start]
        return records

    def _length(self, digits: bytearray) -> int:
        if not digits.isdigit() or len(digits) > _MAX_LENGTH_DIGITS:
            raise ValueError(f"expected the length of a record, but found {bytes(digits)!r}")
        length = int(digits)
        if length > self._max_record_bytes:
            raise ValueError(
                f"a record of {length} bytes is over the limit of {self._max_record_bytes}"
            )
        return length
