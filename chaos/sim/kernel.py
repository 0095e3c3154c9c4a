"""Virtual time, and an asyncio event loop for each simulated process."""

import asyncio
import heapq
from asyncio import events
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from itertools import count
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

# This many callbacks with no time passing is a loop that never waits.
MAX_CALLBACKS_PER_INSTANT = 200_000


class Spinning(Exception):
    pass


class Kernel:
    def __init__(self) -> None:
        self.now = 0.0
        self.ready: deque[tuple[Process, asyncio.Handle]] = deque()
        self._timers: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = count()

    def at(self, when: float, action: Callable[[*Args], object], *args: *Args) -> None:
        heapq.heappush(self._timers, (when, next(self._serial), action, args))

    def after(self, delay_s: float, action: Callable[[*Args], object], *args: *Args) -> None:
        self.at(self.now + delay_s, action, *args)

    def run(self, done: Callable[[], bool]) -> None:
        """Runs until `done`, which is asked whenever no process has anything to do."""
        ready, timers, callbacks = self.ready, self._timers, 0
        try:
            while True:
                while ready:
                    process, handle = ready.popleft()
                    if process.frozen:
                        process.backlog.append(handle)
                    elif not handle.cancelled():
                        events._set_running_loop(process)
                        handle._run()
                    if (callbacks := callbacks + 1) > MAX_CALLBACKS_PER_INSTANT:
                        raise Spinning(process.name)
                if done() or not timers:
                    return
                when, _, action, args = heapq.heappop(timers)
                if when > self.now:
                    self.now, callbacks = when, 0
                action(*args)
        finally:
            events._set_running_loop(None)


# The type checker would ask for sockets and subprocesses too, which a simulation must never get.
_EventLoop: Any = asyncio.AbstractEventLoop


class Process(_EventLoop):  # type: ignore[misc]
    """As much of an event loop as tasks, timeouts and locks need."""

    def __init__(
        self, kernel: Kernel, name: str, on_error: Callable[[BaseException], None]
    ) -> None:
        self.name = name
        self.alive = True
        self.frozen = False
        self.backlog: list[asyncio.Handle] = []
        self._kernel = kernel
        self._on_error = on_error
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def freeze(self) -> None:
        self.frozen = self.alive

    def thaw(self) -> None:
        self.frozen = False
        self._kernel.ready.extend((self, handle) for handle in self.backlog)
        self.backlog.clear()

    def kill(self) -> None:
        """Its tasks unwind, so that none is left to the collector, but nobody hears from them."""
        self.alive = False
        self.thaw()
        for task in list(self._tasks):
            task.cancel()

    def time(self) -> float:
        return self._kernel.now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        handle = asyncio.Handle(callback, args, self, context)
        self._kernel.ready.append((self, handle))
        return handle

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        self._kernel.at(when, self._kernel.ready.append, (self, handle))
        return handle

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        return self.call_at(self._kernel.now + delay, callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        if not self.alive:
            task.cancel()
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # A future's "never retrieved" comes whenever the collector runs, which no seed decides.
        if self.alive and "handle" in context:
            self._on_error(context["exception"])

    def get_debug(self) -> bool:
        return False

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        pass
