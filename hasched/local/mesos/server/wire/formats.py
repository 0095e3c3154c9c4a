"""Reads calls and encodes events in either of Mesos's content types, protobuf and JSON."""

import json
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from hasched.local.mesos.server.wire import mesos_json
from hasched.local.mesos.server.wire.http import Request, Response, only, text

JSON = "application/json"
PROTOBUF = "application/x-protobuf"

NOT_ACCEPTABLE = text(406, f"The Accept header must allow {JSON} or {PROTOBUF}")

AnyCall = TypeVar("AnyCall", bound=Message)


def choose(accept: str) -> str | None:
    """The content type to answer in. As in Mesos, it is JSON if the client accepts both."""
    accepted = {entry.partition(";")[0].strip().lower() for entry in accept.split(",")}
    if accepted & {JSON, "application/*", "*/*"}:
        return JSON
    return PROTOBUF if PROTOBUF in accepted else None


def read_call(request: Request, kind: type[AnyCall]) -> AnyCall | Response:
    """Returns the call in the request's body, or the response that refuses it."""
    if request.method != "POST":
        return only("POST")
    form = request.headers.get("content-type")
    if form is None:
        return text(400, "The Content-Type header is missing")
    if form not in (JSON, PROTOBUF):
        return text(415, f"The Content-Type must be {JSON} or {PROTOBUF}")
    try:
        if form == PROTOBUF:
            return kind.FromString(request.body)
        return mesos_json.parse(request.body, kind)
    except (ValueError, DecodeError) as error:
        return text(400, f"The body is not a call: {error}")


def encode(message: Message, form: str) -> bytes:
    if form == PROTOBUF:
        return message.SerializeToString()
    return json.dumps(mesos_json.to_json(message)).encode()
