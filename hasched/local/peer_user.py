"""Which user of this machine has opened a loopback connection, from Linux's table of sockets."""

import os
import socket
import sys

_MAPPED = bytes(10) + b"\xff\xff"  # how an IPv6 socket, such as Java's, holds an IPv4 address

Address = tuple[str, int]


def is_own_or_root(client: Address, server: Address) -> bool:
    """Whether the client runs as this user or root. Always true on systems other than Linux."""
    if sys.platform != "linux":
        return True
    # A row can be missed while other sockets come and go.
    owners = (_owner(client, server) for _ in range(3))
    return next((uid for uid in owners if uid is not None), None) in (os.geteuid(), 0)


def _owner(client: Address, server: Address) -> int | None:
    for table, prefix in (("/proc/net/tcp", b""), ("/proc/net/tcp6", _MAPPED)):
        if not os.path.exists(table):
            continue
        wanted = f": {_as_listed(client, prefix)} {_as_listed(server, prefix)} "
        with open(table) as rows:
            for columns in (row.split() for row in rows if wanted in row):
                # A socket that its owner has closed has no inode, and is listed as root's.
                if columns[9] != "0":
                    return int(columns[7])
    return None


def _as_listed(address: Address, prefix: bytes) -> str:
    words = memoryview(prefix + socket.inet_aton(address[0])).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"
