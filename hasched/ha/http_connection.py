"""An HTTP connection on the event loop, for pipelined Mesos calls and for watching a peer.

`requests` suits neither. It cannot pipeline, and it blocks a thread, which cannot be cancelled
while it waits for a frozen server and is slower to report a closed connection.
"""

import asyncio
import ssl
from collections import deque
from typing import Self
from urllib.parse import SplitResult

import httptools

CONNECT_TIMEOUT_S = 2.0
MAX_BODY_BYTES = 64 * 1024


class HttpConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.responses: deque[tuple[int, bytes, bool]] = deque()
        """The status, body and keep-alive flag of each complete response. The caller pops them."""
        self.body = b""
        """The incomplete response's body so far. The caller may remove what it has used."""
        self._reader, self._writer = reader, writer
        self._parser = httptools.HttpResponseParser(self)

    @classmethod
    async def open(cls, url: SplitResult, tls: ssl.SSLContext | None) -> Self:
        """Raises OSError."""
        port = url.port or (443 if tls else 80)
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            return cls(*await asyncio.open_connection(url.hostname, port, ssl=tls))

    def write(self, requests: bytes) -> None:
        self._writer.write(requests)

    async def receive(self) -> bool:
        """Parses the next bytes to arrive. Returns False once it has closed. Raises OSError."""
        data = await self._reader.read(MAX_BODY_BYTES)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ConnectionError(f"the response is not HTTP: {error}") from None
        return bool(data)

    def close(self) -> None:
        self._writer.transport.abort()

    # The parser's callbacks

    def on_body(self, body: bytes) -> None:
        self.body = (self.body + body)[:MAX_BODY_BYTES]

    def on_message_complete(self) -> None:
        parser = self._parser
        self.responses.append((parser.get_status_code(), self.body, parser.should_keep_alive()))
        self.body = b""
