"""Using `requests` from a replica: directly, off the event loop, and with readable failures."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import requests

T = TypeVar("T")


def direct_session() -> requests.Session:
    """Proxy variables and .netrc are meant for the outside world, not for the cluster."""
    session = requests.Session()
    session.trust_env = False
    return session


async def request(method: str, url: str, *, timeout_s: float, **options: Any) -> requests.Response:
    """One request on a connection of its own, with no redirect followed."""

    def send() -> requests.Response:
        with direct_session() as session:
            return session.request(method, url, timeout=timeout_s, allow_redirects=False, **options)

    return await _on_daemon_thread(send)


def describe_failure(error: BaseException) -> str:
    """The innermost cause, which `requests` wraps in several lines about connection pools."""
    if isinstance(error, requests.Timeout):
        return "timed out"
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return getattr(error, "strerror", None) or "the connection broke"


async def _on_daemon_thread(work: Callable[[], T]) -> T:
    """Unlike with `asyncio.to_thread`, a stuck peer delays neither other calls nor our exit."""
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
