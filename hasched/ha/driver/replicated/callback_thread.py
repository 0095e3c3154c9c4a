"""The thread on which one epoch's steps and callbacks run, while the event loop sends heartbeats.

The loop may give the epoch up at any moment, and then uses the tables itself. A callback that is
stuck cannot be interrupted. So the thread holds a lock except while the framework's code runs, and
touches nothing more once it finds that it has been abandoned.
"""

import asyncio
import contextlib
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Protocol, TypeVar

from hasched.ha.driver.background_loop import DriverThread

T = TypeVar("T")

# A step commits after about this long, so that slow callbacks hold up no launch for many others.
STEP_S = 0.05


class Abandoned(BaseException):
    """Unwinds the step of an epoch that has ended."""


class Worker(Protocol):
    """Runs an epoch's steps apart from the event loop. The simulator's needs no thread."""

    def run_step(self, step: Callable[[], T]) -> Awaitable[T]: ...

    def in_user_code(self) -> contextlib.AbstractContextManager[None]: ...

    def is_step_overdue(self) -> bool: ...

    def user_code_s(self) -> float:
        """For how long the present callback has run. 0 if none is running."""

    def abandon(self) -> None:
        """Once this returns, the worker changes no record."""

    def finish(self, last: Callable[[], None]) -> None:
        """Runs `last` if the worker ever becomes free, and ends."""


class CallbackThread:
    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._is_abandoned = False
        self._step_began_at = 0.0
        self._user_code_since = math.inf
        DriverThread(target=self._serve, name="hasched-callbacks", daemon=True).start()

    def run_step(self, step: Callable[[], T]) -> Awaitable[T]:
        future: Future[T] = Future()
        self._work.put(partial(self._run_step, step, future))
        return asyncio.wrap_future(future)

    @contextlib.contextmanager
    def in_user_code(self) -> Iterator[None]:
        self._user_code_since = time.monotonic()
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
            self._user_code_since = math.inf
            if self._is_abandoned:
                raise Abandoned

    def is_step_overdue(self) -> bool:
        return time.monotonic() - self._step_began_at > STEP_S

    def user_code_s(self) -> float:
        return max(0.0, time.monotonic() - self._user_code_since)

    def abandon(self) -> None:
        with self._lock:
            self._is_abandoned = True

    def finish(self, last: Callable[[], None]) -> None:
        self._work.put(last)
        self._work.put(None)

    def _serve(self) -> None:
        while work := self._work.get():
            work()

    def _run_step(self, step: Callable[[], T], future: "Future[T]") -> None:
        with self._lock:
            if self._is_abandoned or not future.set_running_or_notify_cancel():
                return
            self._step_began_at = time.monotonic()
            try:
                result = step()
            except Abandoned:
                return
            except BaseException as error:
                future.set_exception(error)
                return
        with contextlib.suppress(RuntimeError):  # the loop has closed
            future.set_result(result)
