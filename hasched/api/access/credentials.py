"""Keeps the API's tokens, certificate and authority as their files have them, with no restart.

A file that is unusable at the start is an error. One that becomes so later is logged and shown in
`/metrics`, and its last good content stays in force. That also covers the moment between the
replacement of a certificate and that of its key.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Gauge
from structlog.typing import FilteringBoundLogger

from hasched import web
from hasched.api.access.certificate import Certificate, load_certificate
from hasched.api.access.tls_listener import ListenerContext
from hasched.api.access.tokens import Token, local_tokens, read_tokens
from hasched.api.settings import Settings
from hasched.errors import InvalidInput

READ_EVERY_S = 1.0
# A file that is written in place is empty or partial for a moment.
SETTLE_S = 0.1

T = TypeVar("T")


class Watched(Generic[T]):
    """What `load` made of some files, the last time that it could."""

    def __init__(self, flag: str, load: Callable[..., T], *paths: Path) -> None:
        self.problem: str | None = None
        self._flag = flag
        self._load = load
        self._paths = paths
        # Before loading, so that a change in between is found at the next look.
        self._seen = self._contents()
        self.current = load(*paths)

    async def refresh(self, logger: FilteringBoundLogger) -> bool:
        """Says whether `current` is new."""
        if (found := await asyncio.to_thread(self._contents)) == self._seen:
            return False
        await asyncio.sleep(SETTLE_S)
        if await asyncio.to_thread(self._contents) != found:
            return False
        self._seen = found
        try:
            self.current = await asyncio.to_thread(self._load, *self._paths)
        except InvalidInput as error:
            if str(error) != self.problem:
                logger.error("cannot reload credentials; the last good ones stay", cause=str(error))
            self.problem = str(error)
            self._seen = []  # the cause may pass though the content stays, so try at each look
            return False
        self.problem = None
        logger.info("reloaded credentials", flag=self._flag)
        return True

    def _contents(self) -> list[bytes | None]:
        """Times would miss a link that is pointed at an older file. A pipe must not be drained."""
        try:
            return [path.read_bytes() if path.is_file() else None for path in self._paths]
        except OSError:
            return [None]


class Credentials:
    def __init__(self, settings: Settings, logger: FilteringBoundLogger) -> None:
        self._logger = logger
        self._asked = asyncio.Event()
        self.tokens: Watched[tuple[Token, ...]] | None = None
        self._certificate: Watched[Certificate] | None = None
        self._authority: Watched[ssl.SSLContext] | None = None
        if settings.tokens_file:
            self.tokens = Watched("--tokens-file", read_tokens, settings.tokens_file)
        if settings.tls_cert and settings.tls_key:
            pair = settings.tls_cert, settings.tls_key
            self._certificate = Watched("--tls-cert", load_certificate, *pair)
        if settings.tls_ca:
            self._authority = Watched("--tls-ca", _load_authority, settings.tls_ca)
        self._watched = [w for w in (self.tokens, self._certificate, self._authority) if w]
        if settings.is_exposed and settings.tokens_file and not settings.tls_cert:
            logger.warning("tokens cross the network unencrypted; give --tls-cert and --tls-key")
        self._warn_of_lockout()

    def accept_local_token(self, secret: str) -> None:
        """Earlier ones stay good, for the programs that were given them."""
        self.tokens = self.tokens or Watched("", tuple)
        self.tokens.current += local_tokens(secret)

    def server_tls(self) -> ssl.SSLContext | None:
        if (certificate := self._certificate) is None:
            return None
        context = ListenerContext(ssl.PROTOCOL_TLS_SERVER)
        context.latest = lambda: certificate.current.context
        return context

    def peer_tls(self) -> ssl.SSLContext:
        """What another replica's certificate is verified with."""
        return self._authority.current if self._authority else self._system_roots

    def export(self, registry: CollectorRegistry) -> None:
        Gauge(
            "hasched_credentials_unusable",
            "1 while the tokens file or a TLS file cannot be used as it is now.",
            registry=registry,
        ).set_function(lambda: any(watched.problem for watched in self._watched))
        if certificate := self._certificate:
            Gauge(
                "hasched_tls_certificate_expiry_seconds",
                "When the certificate chain that is being served expires, as a Unix time.",
                registry=registry,
            ).set_function(lambda: certificate.current.expires_at.timestamp())

    def read_now(self) -> None:
        self._asked.set()

    async def keep_reading(self) -> None:
        while self._watched:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(READ_EVERY_S):
                    await self._asked.wait()
            self._asked.clear()
            if any([await watched.refresh(self._logger) for watched in self._watched]):
                self._warn_of_lockout()

    @cached_property
    def _system_roots(self) -> ssl.SSLContext:
        return web.trusting(None)

    def _warn_of_lockout(self) -> None:
        """Neither is an error: jobs must stay scheduled, and an emptied file must revoke."""
        if self.tokens and not self.tokens.current:
            self._logger.warning("the tokens file holds no token, so every caller is refused")
        if self._certificate and (at := self._certificate.current.expires_at) < datetime.now(UTC):
            self._logger.warning("the certificate has expired", at=at.isoformat())


def _load_authority(path: Path) -> ssl.SSLContext:
    return web.trusting(path, "--tls-ca")
