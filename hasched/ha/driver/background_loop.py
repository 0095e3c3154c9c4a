"""Runs a backend's event loop on a thread of its own, so that the program keeps its main thread."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from structlog.typing import FilteringBoundLogger

# How long a program that exits waits for a driver that it has just stopped.
EXIT_TIMEOUT_S = 10.0


class DriverThread(threading.Thread):
    """A thread of the driver's own. On it, `join` returns at once, as waiting would deadlock."""


def is_at_exit() -> bool:
    """Python marks the main thread as ended before it runs the `atexit` functions on it."""
    return not threading.current_thread().is_alive()


class BackgroundLoop:
    def __init__(
        self, main: Callable[[], Coroutine[Any, Any, None]], logger: FilteringBoundLogger
    ) -> None:
        self._main = main
        self._logger = logger
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ended = threading.Event()
        self._error: BaseException | None = None

    @property
    def has_started(self) -> bool:
        return self._loop is not None

    def start(self) -> None:
        self._loop = loop = asyncio.new_event_loop()
        DriverThread(target=self._run, args=(loop,), name="hasched-driver", daemon=True).start()

    def call_soon(self, callback: Callable[[], object]) -> None:
        if self._loop:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(callback)

    def finish_before_exit(self) -> None:
        """For a driver that has been told to stop, whose last calls may yet have to leave."""
        if not self.has_started or self._ended.is_set():
            return
        if is_at_exit():  # a function that is registered now would never run
            self._wait_at_exit()
        else:
            atexit.register(self._wait_at_exit)

    def join(self) -> None:
        """Raises the error that ended the loop, once."""
        if self.has_started and not isinstance(threading.current_thread(), DriverThread):
            self._ended.wait()
            error, self._error = self._error, None
            if error:
                raise error

    def _wait_at_exit(self) -> None:
        self._ended.wait(EXIT_TIMEOUT_S)

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._main())
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            # The program may never call `join`.
            self._logger.error("the driver has stopped", cause=f"{type(error).__name__}: {error}")
            self._error = error
        finally:
            self._ended.set()
            atexit.unregister(self._wait_at_exit)
