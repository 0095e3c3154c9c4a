"""The wire form of a reliable message, shared by the scheduler and executors."""

from typing import NamedTuple

from google.protobuf.message import DecodeError

from hasched.proto import envelope_pb2

MAX_MESSAGE_BYTES = 64 * 1024

# Starts with a byte that begins no UTF-8 text and no protobuf message, and ends with a version.
_PREFIX = b"\xffhasched\x01"


class Envelope(NamedTuple):
    """A task's message `number` (0 for none), and an acknowledgement of the other side's."""

    task_id: str
    number: int = 0
    data: bytes = b""
    acknowledged: int = 0


def wrap(envelope: Envelope) -> bytes:
    return _PREFIX + envelope_pb2.Envelope(**envelope._asdict()).SerializeToString()


def unwrap(raw: bytes) -> Envelope | None:
    """The envelope in a Mesos message, or None if that is a plain message."""
    if not raw.startswith(_PREFIX):
        return None
    try:
        parsed = envelope_pb2.Envelope.FromString(raw[len(_PREFIX) :])
    except DecodeError:
        return None
    return Envelope(parsed.task_id, parsed.number, parsed.data, parsed.acknowledged)
