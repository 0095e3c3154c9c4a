"""Makes HTTP requests inside a cluster, and describes their failures.

Every request goes through a `direct_session`; async code calls `request`. The two long-lived,
latency-critical connections are the exception: see `ha/http_connection.py`.
"""

import contextlib
import ipaddress
import ssl
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from hasched.errors import InvalidInput


class _SharedContext(ssl.SSLContext):
    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        """Does nothing. urllib3 calls it for each connection, and it is not thread-safe."""


class TlsAdapter(HTTPAdapter):
    """Uses `tls` as it is. By default, `requests` adds its own authorities to a context."""

    def __init__(self, tls: ssl.SSLContext, pool_size: int = 10, **pool_options: Any) -> None:
        super().__init__(pool_maxsize=pool_size)
        self._pool_options = {"ssl_context": tls, "cert_reqs": tls.verify_mode, **pool_options}

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **options)
        return host, self._pool_options

    def cert_verify(self, *args: Any, **options: Any) -> None:
        pass


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Follows no redirect: the caller decides where a credential may go."""


def direct_session(tls: ssl.SSLContext | None = None, pool_size: int = 10) -> requests.Session:
    """A session that ignores proxy variables and .netrc, and follows no redirect."""
    session = _Session()
    session.trust_env = False
    if tls:
        session.mount("https://", TlsAdapter(tls, pool_size))
    return session


async def request(
    method: str,
    url: str,
    *,
    timeout_s: float,
    tls: ssl.SSLContext | None = None,
    session: requests.Session | None = None,
    **options: Any,
) -> requests.Response:
    """Sends one request, on a new connection unless `session` is given.

    It runs on a daemon thread, so that a stuck server delays neither other requests nor our exit.
    """
    # Imported late, because every CLI command loads this module.
    import asyncio
    from concurrent.futures import Future

    future: Future[requests.Response] = Future()

    def send() -> None:
        if not future.set_running_or_notify_cancel():
            return
        with contextlib.suppress(RuntimeError):  # the loop has closed
            try:
                with contextlib.nullcontext(session) if session else direct_session(tls) as http:
                    response = http.request(method, url, timeout=timeout_s, **options)
                future.set_result(response)
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    return await asyncio.wrap_future(future)


def trusting(ca: Path | None, source: str = "") -> ssl.SSLContext:
    """A context that verifies servers against `ca` alone, or else against the system's roots.

    It is slow to build, so keep it. `source` names the setting that gave `ca`, for errors.
    """
    context = _SharedContext(ssl.PROTOCOL_TLS_CLIENT)
    # So that an intermediate authority can be trusted without its root.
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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_loopback_url(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def causes_of(error: BaseException | None) -> list[BaseException]:
    """An exception and its causes, outermost first. `requests` wraps an error several times."""
    return [error, *causes_of(error.__cause__ or error.__context__)] if error else []


def tls_failure(error: BaseException | None) -> ssl.SSLError | None:
    """The TLS error behind `error`, if the handshake failed. A broken connection is not one."""
    failures = (cause for cause in causes_of(error) if isinstance(cause, ssl.SSLError))
    return next((failure for failure in failures if failure.errno == ssl.SSL_ERROR_SSL), None)


def describe_failure(error: BaseException) -> str:
    """Why a request or a connection failed, in a few words."""
    if isinstance(error, requests.Timeout):
        return "timed out"
    if (failure := tls_failure(error)) is None:
        return getattr(causes_of(error)[-1], "strerror", None) or "the connection broke"
    if isinstance(failure, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {failure.verify_message.rstrip('.')}"
    if failure.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS"
    return f"TLS failed: {(failure.reason or 'no reason given').lower().replace('_', ' ')}"
