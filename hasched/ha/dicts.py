"""Mesos's JSON messages as a framework sees them: dicts, with bytes in base64."""

import base64
from collections.abc import Callable
from typing import Any

import addict

Message = dict[str, Any]


def encode_data(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode_data(data: str | bytes) -> bytes:
    return base64.b64decode(data)


def message_type(use_addict: bool) -> Callable[[Message], Any]:
    """What a callback's arguments are made with. An `addict.Dict` has its keys as attributes."""
    return addict.Dict if use_addict else dict


def as_list(value: Any) -> list[Any]:
    """A repeated field's items. Mesos takes a single value in place of a list."""
    return [] if value is None else value if isinstance(value, list) else [value]
