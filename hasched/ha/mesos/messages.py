"""The two forms of a message to or from a master: protobuf, and JSON.

A user's framework speaks JSON, and may use fields that hasched does not know, so its messages are
passed on as they are. Each call names its own form, so one stream can carry both.
"""

import json
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from google.protobuf.json_format import ParseDict, ParseError

from hasched.proto.scheduler_pb2 import Call, Event

PROTOBUF = "application/x-protobuf"
JSON = "application/json"

# The type of an event that the stream itself adds, when Mesos answers a JSON call with 400.
CALL_REFUSED = "CALL_REFUSED"

_EVENT_TYPES = dict(Event.Type.items())


class JsonCall(NamedTuple):
    type: Call.Type.ValueType
    data: bytes

    @classmethod
    def of(cls, body: dict[str, Any]) -> Self:
        """Raises TypeError or ValueError if `body` is not JSON."""
        data = json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
        return cls(Call.Type.Value(body["type"]), data)

    def refusal(self, message: str) -> bytes:
        """The event that tells of this call's refusal, as a stream would bring it."""
        event = {"type": CALL_REFUSED, "call": json.loads(self.data), "message": message}
        return json.dumps(event).encode()


AnyCall = Call | JsonCall


def encode(call: AnyCall) -> tuple[str, bytes]:
    """The call's content type and body."""
    return (JSON, call.data) if isinstance(call, JsonCall) else (PROTOBUF, call.SerializeToString())


class StreamEvent(Protocol):
    """What the session reads of an event. Both `Event` and `JsonEvent` have it."""

    @classmethod
    def FromString(cls, data: bytes, /) -> Self: ...  # noqa: N802

    @property
    def type(self) -> Event.Type.ValueType: ...

    @property
    def subscribed(self) -> Event.Subscribed: ...

    @property
    def error(self) -> Event.Error: ...


E = TypeVar("E", bound=StreamEvent)


class JsonEvent(NamedTuple):
    type: Event.Type.ValueType
    body: dict[str, Any]
    data: bytes  # as it came, since a framework may change `body`

    @classmethod
    def FromString(cls, data: bytes, /) -> Self:  # noqa: N802
        # Mesos copies an executor's text into its JSON without checking that it is UTF-8.
        body = json.loads(data.decode(errors="replace"))
        if not isinstance(body, dict):
            raise ValueError("an event is not a JSON object")
        return cls(_EVENT_TYPES.get(str(body.get("type")), Event.UNKNOWN), body, data)

    @property
    def subscribed(self) -> Event.Subscribed:
        return self._parsed().subscribed

    @property
    def error(self) -> Event.Error:
        return self._parsed().error

    def _parsed(self) -> Event:
        try:
            return ParseDict(self.body, Event(), ignore_unknown_fields=True)
        except ParseError:
            return Event()
