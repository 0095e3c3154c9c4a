"""The two forms of a Mesos message on the wire: protobuf and JSON."""

import base64
import json
from contextlib import suppress
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from hasched.local.mesos.server.http import Request, Response, only, text

JSON = "application/json"
PROTOBUF = "application/x-protobuf"

NOT_ACCEPTABLE = text(406, f"The Accept header must allow {JSON} or {PROTOBUF}")

AnyCall = TypeVar("AnyCall", bound=Message)


def choose(accept: str) -> str | None:
    """The form to answer in. JSON wins wherever the client takes both."""
    accepted = {entry.partition(";")[0].strip().lower() for entry in accept.split(",")}
    if accepted & {JSON, "application/*", "*/*"}:
        return JSON
    return PROTOBUF if PROTOBUF in accepted else None


def read_call(request: Request, kind: type[AnyCall]) -> AnyCall | Response:
    """The call, or its refusal. A field that the stand-in would not act on is not ignored."""
    if request.method != "POST":
        return only("POST")
    form = request.headers.get("content-type")
    if form is None:
        return text(400, "The Content-Type header is missing")
    if form not in (JSON, PROTOBUF):
        return text(415, f"The Content-Type must be {JSON} or {PROTOBUF}")
    try:
        return kind.FromString(request.body) if form == PROTOBUF else _from_json(request.body, kind)
    except (ValueError, DecodeError, json_format.ParseError) as error:
        why = str(error).splitlines()[0]
        return text(400, f"This is not a call that the stand-in supports: {why}")


def _from_json(body: bytes, kind: type[AnyCall]) -> AnyCall:
    """Most calls are acknowledgements, which the constructor reads 4 times as fast."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        fields = json.loads(body)
        if fields.keys() == {"type", "framework_id", "acknowledge"}:
            receipt = fields["acknowledge"]
            receipt["uuid"] = base64.b64decode(receipt["uuid"], validate=True)
            return kind(**fields)
    return json_format.Parse(body, kind())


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
