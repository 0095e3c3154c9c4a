"""Attends to another replica over HTTP, by reading the presence stream that its API serves."""

import asyncio
from collections.abc import AsyncGenerator
from urllib.parse import urlsplit

import httptools
from pydantic import ValidationError

from hasched.proto.store_pb2 import Candidate
from hasched.replica.surroundings import Presence

PRESENCE_PATH = "/v1/cluster/presence"
CONNECT_TIMEOUT_S = 2.0
# Far longer than any `takeover_after`: a silent leader is for the beat to judge, not for this.
SILENCE_TIMEOUT_S = 300.0
MAX_LINE_BYTES = 4096


class _Body:
    def __init__(self) -> None:
        self.data = b""
        self.complete = False

    def on_body(self, data: bytes) -> None:
        self.data += data

    def on_message_complete(self) -> None:
        self.complete = True


class HttpPeers:
    async def attend(self, peer: Candidate) -> AsyncGenerator[Presence]:
        url = urlsplit(peer.url)
        secure = url.scheme == "https"
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                reader, writer = await asyncio.open_connection(
                    url.hostname, url.port or (443 if secure else 80), ssl=secure or None
                )
        except OSError:
            return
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
                    yield Presence.model_validate_json(line)
        except (OSError, httptools.HttpParserError, ValidationError):
            return
        finally:
            writer.transport.abort()
