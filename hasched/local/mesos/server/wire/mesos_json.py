"""Converts between protobuf messages and JSON by Mesos's rules, which are not protobuf's own.

When reading, Mesos ignores unknown fields, nulls and unknown values of optional enums. It takes a
single value for a list, and numbers and booleans written as strings. It knows each field by one
name, so `slave_id` and `agentId` are unknown fields.
"""

import base64
import json
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean"}
_INFINITIES = ("Infinity", "-Infinity")
_INTEGER_TYPES = (
    FieldDescriptor.CPPTYPE_INT32,
    FieldDescriptor.CPPTYPE_INT64,
    FieldDescriptor.CPPTYPE_UINT32,
    FieldDescriptor.CPPTYPE_UINT64,
)


def parse(text: bytes, kind: type[M]) -> M:
    """Raises ValueError where Mesos answers 400, but leaves required fields unchecked."""
    try:
        document = _decode(text.decode())
        if not isinstance(document, dict):
            raise ValueError("Expecting a JSON object")
        return kind(**_read_object(kind.DESCRIPTOR, document))
    except (RecursionError, OverflowError) as error:
        raise ValueError(error) from None


def to_json(message: Message) -> dict[str, Any]:
    """Mesos writes 64-bit integers as numbers, where protobuf's own mapping writes strings."""
    content: dict[str, Any] = {}
    for field, value in message.ListFields():
        if _is_map(field):
            content[field.name] = {key: to_json(item) for key, item in value.items()}
        elif field.is_repeated:
            content[field.name] = [_value_to_json(field, item) for item in value]
        else:
            content[field.name] = _value_to_json(field, value)
    return content


def _value_to_json(field: Any, value: Any) -> Any:
    if field.message_type:
        return to_json(value)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    if isinstance(value, float) and math.isinf(value):
        return _INFINITIES[value < 0]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _is_map(field: Any) -> bool:
    """The only one is a task's `limits`, whose values are messages."""
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def _read_object(descriptor: Any, document: dict[str, Any]) -> dict[str, Any]:
    """Returns arguments for the message's constructor, to which None means "not set"."""
    readers = _readers(descriptor)
    return {name: readers[name](value) for name, value in document.items() if name in readers}


@cache
def _readers(descriptor: Any) -> dict[str, Callable[[Any], Any]]:
    def reader(field: Any) -> Callable[[Any, Any], Any]:
        return _read_map if _is_map(field) else _read_list if field.is_repeated else _read_value

    return {field.name: partial(reader(field), field) for field in descriptor.fields}


def _read_map(field: Any, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"Expecting a JSON object for field '{field.name}'")
    of_item = field.message_type.fields_by_name["value"]
    return {key: _read_value(of_item, item) or {} for key, item in (value or {}).items()}


def _read_list(field: Any, value: Any) -> list[Any]:
    if isinstance(value, list):
        return [item for each in value for item in _read_list(field, each)]
    return [] if (item := _read_value(field, value)) is None else [item]


def _read_value(field: Any, value: Any) -> Any:
    match value, field.type:
        case dict(), FieldDescriptor.TYPE_MESSAGE:
            return _read_object(field.message_type, value)
        case (str(), FieldDescriptor.TYPE_STRING) | (bool(), FieldDescriptor.TYPE_BOOL) | (None, _):
            return value
        case str(), FieldDescriptor.TYPE_BYTES:
            # Mesos skips white space, and does not count the padding.
            digits = "".join(value.partition("=")[0].split())
            return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
        case str(), FieldDescriptor.TYPE_ENUM:
            if value not in field.enum_type.values_by_name and field.is_required:
                raise ValueError(f"{value!r} is not a value of the field '{field.name}'")
            return value if value in field.enum_type.values_by_name else None
        case str(), FieldDescriptor.TYPE_DOUBLE if value in _INFINITIES:
            return float(value)
        case str(), _ if field.type != FieldDescriptor.TYPE_MESSAGE:
            if isinstance(literal := _literal(value), int | float):
                return _read_value(field, literal)
        case bool(), _:
            pass
        case int() | float(), FieldDescriptor.TYPE_DOUBLE:
            return float(value)
        case int() | float(), _ if field.cpp_type in _INTEGER_TYPES:
            return int(value)
    found = _JSON_TYPES.get(type(value), "number")
    raise ValueError(f"Not expecting a JSON {found} for field '{field.name}'")


def _literal(text: str) -> Any:
    try:
        return _decode(text)
    except ValueError:
        return None
