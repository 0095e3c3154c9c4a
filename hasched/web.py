"""Using `requests` in a cluster: directly, verified, off the event loop, with readable failures."""

import contextlib
import ipaddress
import ssl
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter

from hasched.errors import InvalidInput

T = TypeVar("T")


class _SharedContext(ssl.SSLContext):
    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        """urllib3 calls this at each connection, which OpenSSL does not allow across threads."""


class _Verifying(HTTPAdapter):
    """`requests` would read a bundle at each connection, and add its own to what is trusted."""

    def __init__(self, tls: ssl.SSLContext, connections: int = 10) -> None:
        super().__init__(pool_maxsize=connections)
        self._tls = tls

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **options)
        return host, {"ssl_context": self._tls, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *args: Any, **options: Any) -> None:
        pass


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def trusting(ca: Path | None, source: str = "") -> ssl.SSLContext:
    """Verifies servers against `ca` alone, or else the system's roots. Build it once.

    `source` is the flag or variable that named the file, for errors.
    """
    context = _SharedContext(ssl.PROTOCOL_TLS_CLIENT)
    # So that an intermediate authority can be trusted without all else under its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(ca)
    except ssl.SSLError:
        raise InvalidInput(f"{source}: {ca} holds no certificate in PEM form") from None
    except OSError as error:
        raise InvalidInput(f"{source}: cannot read {ca}: {error.strerror}") from None
    return context


def direct_session(tls: ssl.SSLContext | None = None) -> requests.Session:
    """Proxy variables and .netrc are meant for the outside world, not for the cluster."""
    session = requests.Session()
    session.trust_env = False
    if tls:
        session.mount("https://", _Verifying(tls))
    return session


async def request(
    method: str, url: str, *, timeout_s: float, tls: ssl.SSLContext | None = None, **options: Any
) -> requests.Response:
    """One request on a connection of its own, with no redirect followed."""

    def send() -> requests.Response:
        with direct_session(tls) as session:
            return session.request(method, url, timeout=timeout_s, allow_redirects=False, **options)

    return await _on_daemon_thread(send)


class KeptConnections:
    """For many requests over TLS, where a handshake costs several times what a request does."""

    def __init__(self, tls: ssl.SSLContext, most: int) -> None:
        self._session = direct_session()
        self._session.mount("https://", _Verifying(tls, most))

    async def request(
        self, method: str, url: str, *, timeout_s: float, **options: Any
    ) -> requests.Response:
        options |= {"timeout": timeout_s, "allow_redirects": False}
        return await _on_daemon_thread(lambda: self._session.request(method, url, **options))


def describe_failure(error: BaseException) -> str:
    """The innermost cause, which `requests` wraps in several lines about connection pools."""
    if isinstance(error, requests.Timeout):
        return "timed out"
    if failure := tls_failure(error):
        return describe_tls_failure(failure)
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return getattr(error, "strerror", None) or "the connection broke"


def tls_failure(error: BaseException | None) -> ssl.SSLError | None:
    """The cause, if the two ends could not agree. A connection that just broke is not that."""
    while error is not None:
        if isinstance(error, ssl.SSLError) and error.errno == ssl.SSL_ERROR_SSL:
            return error
        error = error.__cause__ or error.__context__
    return None


def describe_tls_failure(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS"
    return f"TLS failed: {(error.reason or 'no reason given').lower().replace('_', ' ')}"


async def _on_daemon_thread(work: Callable[[], T]) -> T:
    """Unlike with `asyncio.to_thread`, a stuck peer delays neither other calls nor our exit."""
    # The client shares this module, and every command would start more slowly for these.
    import asyncio
    from concurrent.futures import Future

    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            with contextlib.suppress(RuntimeError):  # the loop has closed
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
