"""Attends to another replica over HTTP, by reading the presence stream that its API serves."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable
from urllib.parse import urlsplit

import httptools
from pydantic import ValidationError
from structlog.typing import FilteringBoundLogger

from hasched import web
from hasched.ha.election.peers import PeerStatus
from hasched.proto.store_pb2 import Candidate

PRESENCE_PATH = "/v1/cluster/presence"
CONNECT_TIMEOUT_S = 2.0
# Far longer than any `takeover_after`: a silent leader is for the beat to judge, not for this.
SILENCE_TIMEOUT_S = 300.0
MAX_LINE_BYTES = 4096
# A handshake costs both ends more than a refused connection does.
AFTER_TLS_FAILURE_S = 0.9


class _Body:
    def __init__(self) -> None:
        self.data = b""
        self.complete = False

    def on_body(self, data: bytes) -> None:
        self.data += data

    def on_message_complete(self) -> None:
        self.complete = True


class HttpPeers:
    def __init__(self, tls: Callable[[], ssl.SSLContext], logger: FilteringBoundLogger) -> None:
        self._tls = tls
        self._logger = logger
        self._tls_failures: dict[str, str] = {}

    async def listen_to(self, peer: Candidate) -> AsyncGenerator[PeerStatus]:
        url = urlsplit(peer.url)
        secure = url.scheme == "https"
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                reader, writer = await asyncio.open_connection(
                    url.hostname,
                    url.port or (443 if secure else 80),
                    ssl=self._tls() if secure else None,
                )
        except OSError as error:
            if failure := web.tls_failure(error):
                await self._report(peer, web.describe_tls_failure(failure))
            return
        if self._tls_failures.pop(peer.url, None):
            self._logger.info("TLS to a replica works again", replica=peer.name, url=peer.url)
        body = _Body()
        parser = httptools.HttpResponseParser(body)
        try:
            writer.write(f"GET {PRESENCE_PATH} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
            while not body.complete and len(body.data) < MAX_LINE_BYTES:
                async with asyncio.timeout(SILENCE_TIMEOUT_S):
                    if not (data := await reader.read(MAX_LINE_BYTES)):
                        return
                parser.feed_data(data)
                *lines, body.data = body.data.split(b"\n")
                for line in lines:
                    yield PeerStatus.model_validate_json(line)
        except (OSError, httptools.HttpParserError, ValidationError):
            return
        finally:
            writer.transport.abort()

    async def _report(self, peer: Candidate, cause: str) -> None:
        if self._tls_failures.get(peer.url) == cause:
            await asyncio.sleep(AFTER_TLS_FAILURE_S)
            return
        self._tls_failures[peer.url] = cause
        self._logger.error(
            "TLS to a replica failed; check --tls-ca here, and --tls-cert and --advertise there",
            replica=peer.name,
            url=peer.url,
            cause=cause,
        )
