"""The operator's HAProxy file, in which a `hasched-service` line stands for a service's tasks.

Only that file says where traffic goes. A job adds nothing to it but IP addresses and port numbers.
"""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import NamedTuple, Self

from hasched.errors import InvalidInput
from hasched.spec import values
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.units import quote

KEYWORD = "hasched-service"
SERVER_PREFIX = "task:"
MAX_FILE_BYTES = 4 * 1024 * 1024

# HAProxy reads this first, and the operator's file can override each setting.
DEFAULTS = """\
global
    # A second copy must fail to start, and not take half of the traffic.
    noreuseport
    hard-stop-after 30s

defaults hasched
    mode http
    balance roundrobin
    # A refused connection has reached no task, so any request can safely go to another.
    retries 3
    option redispatch 1
    # Or a reload would close a connection on which a request is about to arrive.
    option idle-close-on-response
    timeout connect 2s
    timeout http-request 10s
    timeout client 1m
    timeout server 1m
    timeout tunnel 1h
"""
# Mesos takes over a minute to give up on a dead host. This notices within seconds.
SERVER_DEFAULTS = "check inter 2s downinter 500ms rise 1 fall 3"

_SECTIONS = re.compile(
    "global|defaults|frontend|backend|listen|peers|resolvers|userlist|cache|ring|mailers|program"
    "|http-errors|fcgi-app|log-forward|crt-store|traces"
)
_BIND = re.compile(r"\s*bind\s+([\w.:*\[\]-]*):(\d{1,5})(?!\S)")
# HAProxy's runtime API does not read quotes and variables as its files do.
_PLAIN_WORD = re.compile(r"""[^\s"'\\$;]+""")


class Server(NamedTuple):
    ip: IPv4Address | IPv6Address
    port: int

    @property
    def address(self) -> str:
        return f"{self.ip}:{self.port:d}"

    @property
    def name(self) -> str:
        return SERVER_PREFIX + self.address


class Backend(NamedTuple):
    name: str
    namespace: str
    job: str
    port: str
    options: str  # for each of its servers

    def describe(self, server: Server) -> str:
        """What follows a server's name, both in a file and in the runtime API."""
        return f"{server.address} {SERVER_DEFAULTS} {self.options}".strip()


Servers = Mapping[Backend, Set[Server]]


@dataclass(frozen=True)
class Config:
    path: Path
    lines: list[str | Backend]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises InvalidInput. What is wrong with the other lines is for HAProxy to say."""
        lines: list[str | Backend] = []
        section: list[str] = []
        filled: set[str] = set()
        for number, line in enumerate(_text_of(path).splitlines(), 1):
            words = line.partition("#")[0].split() or [""]
            if _SECTIONS.fullmatch(words[0]):
                section = words
            try:
                lines.append(entry := _read_line(line, words, section))
                if isinstance(entry, Backend):
                    if entry.name in filled:
                        raise ValueError(f"{entry.name} has a service already; add another backend")
                    filled.add(entry.name)
            except ValueError as error:
                raise InvalidInput(f"{path}:{number}: {error}") from None
        if not filled:
            raise InvalidInput(f"{path}: no backend has a line such as '{KEYWORD} web http'")
        return cls(path, lines)

    @property
    def backends(self) -> list[Backend]:
        return [line for line in self.lines if isinstance(line, Backend)]

    @property
    def listeners(self) -> list[tuple[str, int]]:
        """The host and port of each `bind` that is written in that plain form."""
        found = (_BIND.match(line) for line in self.lines if isinstance(line, str))
        return [(each[1].strip("[]*"), int(each[2])) for each in found if each]

    def render(self, servers: Servers) -> str:
        """A file for HAProxy. With one server for each backend, every line keeps its number."""

        def expand(line: str | Backend) -> list[str]:
            if isinstance(line, str):
                return [line]
            in_order = sorted(servers.get(line, ()), key=str)
            return [f"    server {each.name} {line.describe(each)}" for each in in_order]

        return "".join(f"{each}\n" for line in self.lines for each in expand(line))


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InvalidInput(f"{path}: the limit is {MAX_FILE_BYTES:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path}: this is not UTF-8; save it in that encoding") from None


def _read_line(line: str, words: list[str], section: list[str]) -> str | Backend:
    if words[0] == "default-server":
        raise ValueError(
            "HAProxy ignores 'default-server' for servers that are added while it runs; "
            f"put these options at the end of each '{KEYWORD}' or 'server' line"
        )
    if words[0] == "defaults" and "from" not in words:
        return " ".join([*words, "from hasched"])
    if words[0] != KEYWORD:
        return line
    if len(section) < 2 or section[0] not in ("backend", "listen"):
        raise ValueError(f"'{KEYWORD}' belongs in a 'backend' or 'listen' section")
    if len(words) < 3:
        raise ValueError(f"expected a service and a port's name, as in '{KEYWORD} web@shop http'")
    for word in (section[1], *words):
        if not _PLAIN_WORD.fullmatch(word):
            raise ValueError(f"write {quote(word)} with no quote, backslash, '$' or ';'")
    job, _, namespace = words[1].partition("@")
    return Backend(
        section[1],
        values.namespace_name(namespace or DEFAULT_NAMESPACE),
        values.job_name(job),
        values.port_name(words[2]),
        " ".join(words[3:]),
    )
