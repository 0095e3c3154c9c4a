"""Looks up the addresses of agents' host names, and remembers them."""

import ipaddress
import math
import socket
import time

REMEMBER_S = 30.0


class HostLookup:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str | None, float]] = {}  # the address, and until when

    def is_known(self, host: str) -> bool:
        """Whether `address_of` answers at once."""
        return time.monotonic() < self._known.get(host, (None, -math.inf))[1]

    def address_of(self, host: str) -> str | None:
        """An IP address, of version 4 if there is one. If a lookup fails, the last one stands."""
        if not self.is_known(host):
            address, _ = self._known.get(host, (None, 0))
            address = _look_up(host) or address
            self._known[host] = address, time.monotonic() + (REMEMBER_S if address else 1)
        return self._known[host][0]


def _look_up(host: str) -> str | None:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return None
    addresses = (ipaddress.ip_address(address[0]) for *_, address in found)
    return str(min(addresses, key=lambda address: address.version))
