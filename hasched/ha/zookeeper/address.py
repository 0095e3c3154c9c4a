"""Parses a ZooKeeper address, `zk://host:port,host:port/path`."""

import re
from dataclasses import dataclass

from hasched.errors import InvalidInput

DEFAULT_PORT = 2181
# An empty or longer label makes the resolver raise an error that ends kazoo's thread.
_LABEL = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}"
_HOST = re.compile(
    rf"(?P<name>{_LABEL}(\.{_LABEL})*\.?|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{{1,5}}))?"
)
_SEGMENT = re.compile(r"[A-Za-z0-9_.-]+")


@dataclass(frozen=True)
class ZooKeeperAddress:
    hosts: str
    path: str

    def __str__(self) -> str:
        return f"zk://{self.hosts}{self.path}"

    @classmethod
    def parse(cls, url: str) -> "ZooKeeperAddress":
        if "@" in url:
            # The URL is not echoed, since it holds a password.
            raise InvalidInput("a ZooKeeper address must not hold credentials")

        def wrong(problem: str) -> InvalidInput:
            example = "zk://zk1:2181,zk2:2181/hasched"
            return InvalidInput(f"the ZooKeeper address {url!r} {problem}; it looks like {example}")

        if not url.startswith("zk://"):
            raise wrong("does not start with zk://")
        hosts, _, path = url.removeprefix("zk://").partition("/")
        servers = []
        for host in hosts.split(","):
            match = _HOST.fullmatch(host.strip())
            if not match or not 0 < (port := int(match["port"] or DEFAULT_PORT)) < 65536:
                raise wrong(f"has a bad host or port, {host!r}")
            servers.append(f"{match['name']}:{port}")
        if not (path := path.rstrip("/")):
            raise wrong("has no path")
        segments = path.split("/")
        if any(s in (".", "..") or not _SEGMENT.fullmatch(s) for s in segments):
            raise wrong("has a bad path (use letters, digits, '.', '_' and '-')")
        if segments[0] == "zookeeper":
            raise wrong("lies under /zookeeper, which the server keeps for itself")
        return cls(",".join(servers), f"/{path}")
