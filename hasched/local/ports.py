"""Leases on loopback ports, which keep a port reserved while its server is down."""

import random
import socket
from contextlib import suppress
from pathlib import Path

from hasched.errors import HaschedError

LOOPBACK = "127.0.0.1"

# Below the ports of tasks (31000 up) and those that kernels give to outgoing connections.
_FREE_RANGE = range(20000, 30000)
_TRIES = 200


class PortInUse(HaschedError):
    """Something else listens on the port, or holds its lease."""


class PortLease:
    """A claim on one TCP port, respected by every process that uses this class.

    The lock is the UDP port of the same number: it needs no file, works across users, and
    the kernel frees it however its owner dies.
    """

    def __init__(self, port: int) -> None:
        self.port = port
        self._lock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._lock.bind((LOOPBACK, port))
            socket.create_server((LOOPBACK, port)).close()
        except OSError as error:
            self._lock.close()
            cause = (error.strerror or str(error)).partition(" (")[0]
            raise PortInUse(f"Cannot listen on {LOOPBACK}:{port}: {cause}.") from None

    def release(self) -> None:
        self._lock.close()


def lease_free_port() -> PortLease:
    for port in random.SystemRandom().sample(_FREE_RANGE, _TRIES):
        with suppress(PortInUse):
            return PortLease(port)
    raise PortInUse(f"Found no free port from {_FREE_RANGE.start} to {_FREE_RANGE.stop - 1}.")


def lease_remembered_port(note: Path) -> PortLease:
    """The port written in `note` if it is still free. Otherwise another, which is noted."""
    with suppress(OSError, ValueError, OverflowError, PortInUse):
        return PortLease(int(note.read_text()))
    note.parent.mkdir(parents=True, exist_ok=True)
    lease = lease_free_port()
    note.write_text(f"{lease.port}\n")
    return lease
