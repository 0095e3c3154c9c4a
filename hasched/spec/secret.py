"""What a secret's name and value may be. No error quotes either, since one may be the other."""

import re

from hasched.errors import InvalidInput
from hasched.spec.values import MAX_TEXT_BYTES, NAMESPACE_NAME, secret_name


def checked_name(name: str) -> str:
    """Takes a short name or a full one."""
    short, is_full, namespace = name.partition("@")
    try:
        secret_name(short)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    if is_full and not re.fullmatch(NAMESPACE_NAME, namespace):
        raise InvalidInput("in a secret's name, '@' is followed by the name of a namespace")
    return name


def decode_value(data: bytes) -> str:
    """Raises ValueError for what no variable can hold."""
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(f"it has more than {MAX_TEXT_BYTES:,} bytes")
    if b"\0" in data:
        raise ValueError("it holds a NUL, which no variable can")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None


def value_to_store(data: bytes) -> str:
    """An empty value is refused, since it is what a pipe from a failed command gives."""
    if not data:
        raise InvalidInput("the secret's value is empty")
    try:
        return decode_value(data)
    except ValueError as error:
        raise InvalidInput(f"the secret's value cannot be used: {error}") from None
