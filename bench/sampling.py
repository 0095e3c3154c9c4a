"""Takes samples on a background thread while a measurement runs."""

import http.client
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar
from urllib.parse import urlsplit

from bench.testbed import InvalidRun

T = TypeVar("T")

# A stall can seem shorter than it was by this much. Asking more often would itself be a load.
_PROBE_EVERY_S = 0.01


@contextmanager
def sampling(take: Callable[[], T], pause_s: float) -> Iterator[list[T]]:
    """Yields the list of samples. The last is taken as the block ends. Raises what `take` does."""
    samples: list[T] = []
    over = threading.Event()

    def repeat() -> None:
        samples.append(take())
        while not over.is_set():
            over.wait(pause_s)
            samples.append(take())

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield samples
        finally:
            over.set()
        repeating.result()


@contextmanager
def stalls(url: str) -> Iterator[list[float]]:
    """Times requests for /healthz. They wait whenever the replica's event loop is blocked."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:

        def ask() -> float:
            began = time.monotonic()
            connection.request("GET", "/healthz")
            with connection.getresponse() as response:
                response.read()
                if response.status != 200:
                    raise InvalidRun(f"/healthz answered {response.status}")
            return time.monotonic() - began

        with sampling(ask, _PROBE_EVERY_S) as samples:
            yield samples
