"""The two forms of a Mesos message on the wire: protobuf and JSON."""

import base64
import json
from contextlib import suppress
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from hasched.proto.scheduler_pb2 import Call

JSON = "application/json"
PROTOBUF = "application/x-protobuf"


def choose(accept: str) -> str | None:
    """The form to answer in. JSON wins wherever the client takes both."""
    accepted = {entry.partition(";")[0].strip().lower() for entry in accept.split(",")}
    if accepted & {JSON, "application/*", "*/*"}:
        return JSON
    return PROTOBUF if PROTOBUF in accepted else None


def decode_call(body: bytes, form: str) -> Call:
    """Raises ValueError. A field that the stand-in would not act on is refused, not ignored."""
    try:
        return Call.FromString(body) if form == PROTOBUF else _call_from_json(body)
    except (DecodeError, json_format.ParseError) as error:
        raise ValueError(str(error).splitlines()[0]) from None


def _call_from_json(body: bytes) -> Call:
    """Most calls are acknowledgements, which the constructor reads 4 times as fast."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        fields = json.loads(body)
        if fields.keys() == {"type", "framework_id", "acknowledge"}:
            receipt = fields["acknowledge"]
            receipt["uuid"] = base64.b64decode(receipt["uuid"], validate=True)
            return Call(**fields)
    return json_format.Parse(body, Call())


def encode(message: Message, form: str) -> bytes:
    if form == PROTOBUF:
        return message.SerializeToString()
    return json.dumps(to_json(message)).encode()


def to_json(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own mapping, Mesos writes 64-bit integers as numbers."""
    content = {}
    for field, value in message.ListFields():
        if field.is_repeated:
            content[field.name] = [_value_to_json(field, item) for item in value]
        else:
            content[field.name] = _value_to_json(field, value)
    return content


def _value_to_json(field: Any, value: Any) -> Any:
    if field.message_type:
        return to_json(value)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
