"""Looks up the addresses of agents' host names, and remembers them.

Only the first lookup of a name is waited for, so a slow name server holds up little else.
"""

import ipaddress
import math
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor

REFRESH_AFTER_S = 30.0
RETRY_AFTER_S = 1.0
THREADS = 4


class HostLookup:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "host-lookup")
        self._answers: dict[str, Future[str | None]] = {}
        self._refresh_at: dict[str, float] = {}  # absent while a lookup is under way

    def address_of(self, host: str) -> Future[str | None]:
        """An IP address, of version 4 if there is one. If a lookup fails, the last one stands."""
        if (answer := self._answers.get(host)) is None:
            answer = self._answers[host] = Future()
            answer.set_running_or_notify_cancel()  # so that no caller can cancel it for the others
            self._threads.submit(self._refresh, host)
        elif self._refresh_at.get(host, math.inf) <= time.monotonic():
            del self._refresh_at[host]
            self._threads.submit(self._refresh, host)
        return answer

    def _refresh(self, host: str) -> None:
        address, answer = _look_up(host), self._answers[host]
        if not answer.done():
            answer.set_result(address)
        elif address:
            answer = Future()
            answer.set_result(address)
            self._answers[host] = answer
        self._refresh_at[host] = time.monotonic() + (REFRESH_AFTER_S if address else RETRY_AFTER_S)


def _look_up(host: str) -> str | None:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return None
    addresses = (ipaddress.ip_address(address[0]) for *_, address in found)
    return str(min(addresses, key=lambda address: address.version))
