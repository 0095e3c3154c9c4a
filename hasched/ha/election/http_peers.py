"""Watches another replica by reading the presence stream that it serves over HTTP."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, Callable
from urllib.parse import urlsplit

from pydantic import ValidationError
from structlog.typing import FilteringBoundLogger

from hasched import web
from hasched.ha.election.peers import PeerStatus
from hasched.ha.http_connection import HttpConnection
from hasched.proto.store_pb2 import Candidate

PRESENCE_PATH = "/v1/cluster/presence"
# Far longer than any `takeover_after`: a frozen leader is detected by its heartbeat, not here.
SILENCE_TIMEOUT_S = 300.0
MAX_LINE_BYTES = 4096
# A failed handshake costs both ends more than a refused connection, so it is retried less often.
TLS_RETRY_DELAY_S = 0.9


class HttpPeers:
    def __init__(self, tls: Callable[[], ssl.SSLContext], logger: FilteringBoundLogger) -> None:
        self._tls = tls
        self._logger = logger
        self._tls_failures: dict[str, str] = {}

    async def listen_to(self, peer: Candidate) -> AsyncGenerator[PeerStatus]:
        url = urlsplit(peer.url)
        try:
            stream = await HttpConnection.open(url, self._tls() if url.scheme == "https" else None)
        except OSError as error:
            if web.tls_failure(error):
                await self._report_tls_failure(peer, web.describe_failure(error))
            return
        if self._tls_failures.pop(peer.url, None):
            self._logger.info("TLS to a replica works again", replica=peer.name, url=peer.url)
        with contextlib.closing(stream), contextlib.suppress(OSError, ValidationError):
            stream.write(f"GET {PRESENCE_PATH} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
            while not stream.responses and len(stream.body) < MAX_LINE_BYTES:
                async with asyncio.timeout(SILENCE_TIMEOUT_S):
                    if not await stream.receive():
                        return
                body = stream.responses[0][1] if stream.responses else stream.body
                *lines, stream.body = body.split(b"\n")
                for line in lines:
                    yield PeerStatus.model_validate_json(line)

    async def _report_tls_failure(self, peer: Candidate, cause: str) -> None:
        if self._tls_failures.get(peer.url) == cause:
            await asyncio.sleep(TLS_RETRY_DELAY_S)
            return
        self._tls_failures[peer.url] = cause
        self._logger.error(
            "TLS to a replica failed; check --tls-ca here, and --tls-cert and --advertise there",
            replica=peer.name,
            url=peer.url,
            cause=cause,
        )
