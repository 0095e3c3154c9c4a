"""Reloads the tokens, certificate, authority and secrets' keys when their files change.

A replica refuses to start with an unusable file. If a reload fails, it keeps the previous content,
logs why, and shows it in `/metrics`. So a certificate and its key can be replaced one at a time.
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
from hasched.server.secrets.keyring import NO_KEYS, Keyring, read_keyring

READ_EVERY_S = 1.0
# A file that is written in place is empty or partial for a moment.
SETTLE_S = 0.1

T = TypeVar("T")


class ReloadedFile(Generic[T]):
    """Holds the result of the last successful `load` of some files."""

    def __init__(self, flag: str, load: Callable[..., T], *paths: Path) -> None:
        self.problem: str | None = None
        self._flag = flag
        self._load = load
        self._paths = paths
        # Read before loading, so that the next poll finds a change made in between.
        self._last_contents = self._contents()
        self.current = load(*paths)

    async def refresh(self, logger: FilteringBoundLogger) -> bool:
        """Reloads the files if they have changed. Returns whether `current` is new."""
        if (found := await asyncio.to_thread(self._contents)) == self._last_contents:
            return False
        await asyncio.sleep(SETTLE_S)
        if await asyncio.to_thread(self._contents) != found:
            return False
        self._last_contents = found
        try:
            self.current = await asyncio.to_thread(self._load, *self._paths)
        except InvalidInput as error:
            if str(error) != self.problem:
                logger.error("cannot reload credentials; the last good ones stay", cause=str(error))
            self.problem = str(error)
            self._last_contents = []  # retry at each poll, since the cause may be temporary
            return False
        self.problem = None
        logger.info("reloaded credentials", flag=self._flag)
        return True

    def _contents(self) -> list[bytes | None]:
        """Unlike a modification time, this notices a relinked older file. It skips pipes."""
        try:
            return [path.read_bytes() if path.is_file() else None for path in self._paths]
        except OSError:
            return [None]


class Credentials:
    def __init__(self, settings: Settings, logger: FilteringBoundLogger) -> None:
        self._logger = logger
        self._reload_requested = asyncio.Event()
        self.tokens: ReloadedFile[tuple[Token, ...]] | None = None
        self._certificate: ReloadedFile[Certificate] | None = None
        self._authority: ReloadedFile[ssl.SSLContext] | None = None
        self._keyring: ReloadedFile[Keyring] | None = None
        if key_file := settings.secrets_key_file:
            self._keyring = ReloadedFile("--secrets-key-file", read_keyring, key_file)
        if settings.tokens_file:
            self.tokens = ReloadedFile("--tokens-file", read_tokens, settings.tokens_file)
        if settings.tls_cert and settings.tls_key:
            pair = settings.tls_cert, settings.tls_key
            self._certificate = ReloadedFile("--tls-cert", load_certificate, *pair)
        if settings.tls_ca:
            self._authority = ReloadedFile("--tls-ca", _load_authority, settings.tls_ca)
        files = (self.tokens, self._certificate, self._authority, self._keyring)
        self._files = [file for file in files if file]
        if settings.is_exposed and settings.tokens_file and not settings.tls_cert:
            logger.warning("tokens cross the network unencrypted; give --tls-cert and --tls-key")
        self._warn_of_lockout()

    def accept_local_token(self, secret: str) -> None:
        """Adds a token. Earlier ones stay valid, for the programs that already have them."""
        self.tokens = self.tokens or ReloadedFile("", tuple)
        self.tokens.current += local_tokens(secret)

    def server_tls(self) -> ssl.SSLContext | None:
        if (certificate := self._certificate) is None:
            return None
        context = ListenerContext(ssl.PROTOCOL_TLS_SERVER)
        context.latest = lambda: certificate.current.context
        return context

    def peer_tls(self) -> ssl.SSLContext:
        """The context that verifies other replicas' certificates."""
        return self._authority.current if self._authority else self._system_roots

    def keyring(self) -> Keyring:
        return self._keyring.current if self._keyring else NO_KEYS

    def export(self, registry: CollectorRegistry) -> None:
        Gauge(
            "hasched_credentials_unusable",
            "1 while the tokens file, the key file or a TLS file cannot be used as it is now.",
            registry=registry,
        ).set_function(lambda: any(file.problem for file in self._files))
        if certificate := self._certificate:
            Gauge(
                "hasched_tls_certificate_expiry_seconds",
                "When the certificate chain that is being served expires, as a Unix time.",
                registry=registry,
            ).set_function(lambda: certificate.current.expires_at.timestamp())

    def read_now(self) -> None:
        self._reload_requested.set()

    async def keep_reading(self) -> None:
        while self._files:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(READ_EVERY_S):
                    await self._reload_requested.wait()
            self._reload_requested.clear()
            if any([await file.refresh(self._logger) for file in self._files]):
                self._warn_of_lockout()

    @cached_property
    def _system_roots(self) -> ssl.SSLContext:
        return web.trusting(None)

    def _warn_of_lockout(self) -> None:
        """Only warns: jobs must stay scheduled, and an emptied file must revoke its tokens."""
        if self.tokens and not self.tokens.current:
            self._logger.warning("the tokens file holds no token, so every caller is refused")
        if self._certificate and (at := self._certificate.current.expires_at) < datetime.now(UTC):
            self._logger.warning("the certificate has expired", at=at.isoformat())


def _load_authority(path: Path) -> ssl.SSLContext:
    return web.trusting(path, "--tls-ca")
