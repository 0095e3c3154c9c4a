"""Strings from Mesos. proto2 lets one hold any bytes, and hands those over undecoded."""


def text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")
