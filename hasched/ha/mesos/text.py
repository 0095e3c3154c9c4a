"""Strings from Mesos. proto2 lets one hold any bytes, and hands those over undecoded."""

from hasched.proto.mesos_pb2 import Address


def text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def base_url(scheme: str, address: Address) -> str:
    # A certificate names the host; without TLS, the address saves a look-up that may fail.
    names = (address.hostname, address.ip) if scheme == "https" else (address.ip, address.hostname)
    host = text(names[0] or names[1])
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{address.port}"
