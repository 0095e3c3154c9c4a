"""Sockets to ZooKeeper's servers, with or without TLS, and the messages for their failures."""

import asyncio
import contextlib
import re
import socket
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from hasched.errors import InvalidInput
from hasched.ha.zookeeper.access import Tls


class Rejected(OSError):
    """Client and server refuse each other's certificate or login, until an operator acts."""


class Connector:
    """Opens one connection after another. Any thread may cut the latest, even as it opens."""

    def __init__(self, tls: Tls | None) -> None:
        self._tls = tls
        self.socket: socket.socket | None = None
        self.was_cut = False

    def connect(self, name: str, address: tuple[str, int], timeout_s: float) -> "socket.socket":
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        connection = self.socket = socket.socket(family)
        self.was_cut = False
        try:
            connection.settimeout(timeout_s)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.connect(address)
            if self._tls:
                # Read for each connection, so that a renewed certificate needs no restart.
                connection = self.socket = self._tls.context().wrap_socket(
                    connection, server_hostname=name.rstrip("."), do_handshake_on_connect=False
                )
                connection.do_handshake()
        except InvalidInput as error:
            connection.close()
            raise Rejected(str(error)) from None
        except OSError:
            connection.close()
            raise
        return connection

    def cut(self) -> None:
        if connection := self.socket:
            self.was_cut = True
            # SSLSocket's own shutdown turns TLS off first: another thread could send in clear.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def rejection(self, error: BaseException | None) -> str | None:
        """The misconfiguration that `error` shows, or None if it may be only an outage."""
        if isinstance(error, Rejected):
            return str(error)
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate fails the check against --zk-tls-ca ({error.verify_message})"
        if not isinstance(error, ssl.SSLError) or not self._tls:
            return None
        reason = (getattr(error, "reason", None) or "").lower().replace("_", " ")
        if "alert" in reason and re.search("certificate|unknown ca", reason):
            if self._tls.cert:
                return f"it refuses the client certificate {self._tls.cert} ({reason})"
            return "it asks for a client certificate; set --zk-tls-cert and --zk-tls-key"
        return f"TLS failed ({reason})" if reason and "eof" not in reason else None

    def explain(self, error: BaseException | None) -> str:
        if rejection := self.rejection(error):
            return rejection
        if isinstance(error, TimeoutError) or self.was_cut:
            return "it does not answer"
        if not is_hang_up(error):
            return str(getattr(error, "strerror", None) or error).lower()
        if self._tls:
            return "it hangs up (no quorum, a port without TLS, or a refused client certificate)"
        return "it hangs up (no quorum, or a port with TLS, which needs --zk-tls-ca)"


def is_hang_up(error: BaseException | None) -> bool:
    """Whether a server took the connection and ended it. None stands for an orderly end."""
    endings = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
    return error is None or isinstance(error, endings)


@dataclass(frozen=True)
class ServerStatus:
    server: str  # host:port, as it was listed
    mode: str | None = None  # leader, follower, observer, standalone or read-only
    version: str | None = None
    problem: str | None = None  # why there is no mode
    answered: bool = False


async def ask_servers(hosts: str, tls: Tls | None, timeout_s: float) -> list[ServerStatus]:
    """Sends `srvr`, the one command that ZooKeeper allows by default, to all at once."""
    asked = (asyncio.to_thread(_ask, server, tls, timeout_s) for server in hosts.split(","))
    return await asyncio.gather(*asked)


def _ask(server: str, tls: Tls | None, timeout_s: float) -> ServerStatus:
    connector, address_parts = Connector(tls), urlsplit(f"//{server}")
    try:
        answer = _srvr(connector, address_parts.hostname or "", address_parts.port or 0, timeout_s)
    except OSError as error:
        return ServerStatus(server, problem=connector.explain(error))
    if mode := re.search(r"^Mode: ([\w-]+)", answer, re.MULTILINE):
        version = re.search(r"version: ([\d.]+)", answer)
        return ServerStatus(server, mode[1], version[1] if version else None, answered=True)
    if "not currently serving" in answer:
        return ServerStatus(server, problem="it runs, but is in no quorum", answered=True)
    if "whitelist" in answer:
        return ServerStatus(server, problem="4lw.commands.whitelist lacks srvr", answered=True)
    return ServerStatus(server, problem=connector.explain(None))


def _srvr(connector: Connector, name: str, port: int, timeout_s: float) -> str:
    failure = OSError("it has no address")
    for *_, address in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM):
        try:
            with connector.connect(name, (str(address[0]), port), timeout_s) as connection:
                return _answer_to_srvr(connection)
        except OSError as error:
            failure = error if not connector.rejection(failure) else failure
    raise failure


def _answer_to_srvr(connection: socket.socket) -> str:
    connection.sendall(b"srvr")
    try:
        with connection.makefile("rb") as answer:
            return answer.read(4096).decode(errors="replace")
    except TimeoutError:
        if isinstance(connection, ssl.SSLSocket):
            raise
        # Four bytes are less than a TLS record's header, so such a port waits for the rest.
        raise OSError(0, "it does not answer (hung, or a port that needs --zk-tls-ca)") from None
