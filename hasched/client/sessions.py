"""The HTTP sessions of a client: the token that they send, and the authority that they trust."""

import contextlib
import errno
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import requests

from hasched import web
from hasched.client.addresses import is_encrypted
from hasched.errors import InvalidInput
from hasched.local_access import published
from hasched.web import is_loopback_url


class Sessions:
    def __init__(
        self, urls: tuple[str, ...], token: str | None, ca: str | os.PathLike[str] | None
    ) -> None:
        self._bearer = _bearer(token)
        self._finds_token = token is None and self._bearer is None
        self._tls = None
        if any(map(is_encrypted, urls)):
            source = "ca" if ca else "HASCHED_TLS_CA"
            path = ca or os.environ.get("HASCHED_TLS_CA")
            self._tls = web.trusting(Path(path) if path else None, source)

    @property
    def has_token(self) -> bool:
        return self._bearer is not None

    def open(self, url: str) -> requests.Session:
        session = web.direct_session(self._tls)
        # A proxy cannot reach our loopback, and could read a token that is not encrypted.
        session.trust_env = not is_loopback_url(url) and (is_encrypted(url) or not self._bearer)
        # As a plain header, the token would lose to an entry in .netrc.
        session.auth = (
            _send_local_token if self._finds_token and is_loopback_url(url) else self._bearer
        )
        return session

    def has_token_for(self, url: str) -> bool:
        return self.has_token or (self._finds_token and local_token(url) is not None)


def local_token(url: str) -> tuple[str, str] | None:
    """The IP address of this user's own replica at `url`, and its token: empty while it starts."""
    parts = urlsplit(url)
    port = parts.port or (443 if is_encrypted(url) else 80)
    hosts = ("127.0.0.1", "::1") if parts.hostname == "localhost" else (parts.hostname or "",)
    for host in hosts:
        if (token := published("replica", host, port)) is not None:
            return host, token
    return None


def _send_local_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
    if (found := local_token(url := request.url or "")) is None:
        return request
    host, token = found
    if not token:
        refusal = ConnectionRefusedError(errno.ECONNREFUSED, "it is starting or stopping")
        raise requests.ConnectionError from refusal
    if not is_encrypted(url):
        # The other address of localhost may be another user's.
        literal = f"[{host}]" if ":" in host else host
        request.url = re.sub("^http://localhost", f"http://{literal}", url)
    request.headers["Authorization"] = f"Bearer {token}"
    return request


class _Bearer(requests.auth.AuthBase):
    def __init__(self, token: str, file: Path | None = None) -> None:
        self._token = token
        self._file = file

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._file:
            # So that a client which runs for long follows a rotation.
            with contextlib.suppress(InvalidInput):
                self._token = _read(self._file)
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _bearer(token: str | None) -> _Bearer | None:
    if token is not None:
        return _Bearer(_checked(token, "token")) if token != "" else None
    if token := os.environ.get("HASCHED_TOKEN"):
        return _Bearer(_checked(token, "HASCHED_TOKEN"))
    if name := os.environ.get("HASCHED_TOKEN_FILE"):
        # A pipe can be read only once.
        return _Bearer(_read(Path(name)), Path(name).absolute() if os.path.isfile(name) else None)
    return None


def _read(file: Path) -> str:
    try:
        return _checked(file.read_text("utf-8-sig", "replace"), "HASCHED_TOKEN_FILE")
    except OSError as error:
        # The path is left out, as the token itself may have been put in its place.
        raise InvalidInput(f"HASCHED_TOKEN_FILE: cannot read the file: {error.strerror}") from None


def _checked(token: object, source: str) -> str:
    """`requests` would quote a bad header in its error."""
    if not isinstance(token, str) or not re.fullmatch("[!-~]+", token.strip()):
        raise InvalidInput(f"{source}: expected a token alone, as `hasched token add` prints it")
    return token.strip()
