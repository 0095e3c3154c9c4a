"""Serves a replica's status to its peers. A connection that ends tells them of a crash at once."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable
from urllib.parse import urlsplit

from hasched.errors import InvalidInput
from hasched.ha.election.peer_monitor import PRESENCE_INTERVAL_S
from hasched.ha.election.peers import PeerStatus

MAX_CONNECTIONS = 64
REQUEST_TIMEOUT_S = 5.0
_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def bind(listen: str | None, zk_hosts: str) -> socket.socket:
    """By default, a free port at the address from which this host reaches ZooKeeper."""
    try:
        url = urlsplit(f"//{listen}") if listen else None
        host, port = (url.hostname or "", url.port or 0) if url else (_address_for(zk_hosts), 0)
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, ValueError) as error:
        raise InvalidInput(f"listen: cannot listen on {listen or zk_hosts}: {error}") from None


def url_of(listener: socket.socket, advertise: str | None) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.getfqdn() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{advertise or f'{host}:{port}'}"


@contextlib.asynccontextmanager
async def serving(listener: socket.socket, status: Callable[[], PeerStatus]) -> AsyncIterator[None]:
    """It answers any request with the same stream, which holds nothing secret."""
    writers: set[asyncio.StreamWriter] = set()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.add(writer)
        try:
            await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_TIMEOUT_S)
            writer.write(_HEAD)
            while len(writers) <= MAX_CONNECTIONS and not writer.is_closing():
                line = status().model_dump_json().encode() + b"\n"
                writer.write(b"%x\r\n%b\r\n" % (len(line), line))
                await asyncio.wait_for(writer.drain(), REQUEST_TIMEOUT_S)
                await asyncio.sleep(PRESENCE_INTERVAL_S)
        except (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            pass
        finally:
            writers.discard(writer)
            writer.transport.abort()

    server = await asyncio.start_server(answer, sock=listener)
    try:
        yield
    finally:
        server.close()
        for writer in writers:
            writer.transport.abort()


def _address_for(zk_hosts: str) -> str:
    """Connecting a datagram socket sends nothing, and only chooses a route."""
    for server in map(urlsplit, (f"//{host}" for host in zk_hosts.split(","))):
        with contextlib.suppress(OSError):
            family, *_, address = socket.getaddrinfo(server.hostname, server.port)[0]
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect(address)
                return str(probe.getsockname()[0])
    raise OSError("no route to any of these ZooKeeper servers")
