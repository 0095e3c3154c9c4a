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


class Handle(list[Any]):
    """A process, its callback and the arguments. It is several times cheaper than asyncio's."""

    __slots__ = ()

    def cancel(self) -> None:
        self[1] = None


class Kernel:
    def __init__(self) -> None:
        self.now = 0.0
        self.ready: deque[Handle] = deque()
        self._timers: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._serial = count()

    def at(self, when: float, action: Callable[[*Args], object], *args: *Args) -> None:
        heapq.heappush(self._timers, (when, next(self._serial), action, args))

    def after(self, delay_s: float, action: Callable[[*Args], object], *args: *Args) -> None:
        self.at(self.now + delay_s, action, *args)

    def run(self, done: Callable[[], bool]) -> None:
        """Runs until `done`, which is asked whenever no process has anything to do."""
        ready, timers, callbacks, current = self.ready, self._timers, 0, None
        try:
            while True:
                while ready:
                    process, callback, args = handle = ready.popleft()
                    if process.frozen:
                        process.backlog.append(handle)
                    elif callback is not None:
                        if process is not current:
                            events._set_running_loop(current := process)
                        try:
                            callback(*args)
                        except Exception as error:
                            process.call_exception_handler({"handle": handle, "exception": error})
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
    """As much of an event loop as tasks, timeouts and locks need. It ignores context variables."""

    def __init__(
        self, kernel: Kernel, name: str, on_error: Callable[[BaseException], None]
    ) -> None:
        self.name = name
        self.alive = True
        self.frozen = False
        self.backlog: list[Handle] = []
        self._kernel = kernel
        self._on_error = on_error
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def freeze(self) -> None:
        self.frozen = self.alive

    def thaw(self) -> None:
        self.frozen = False
        self._kernel.ready.extend(self.backlog)
        self.backlog.clear()

    def kill(self) -> None:
        """Cancels the process's tasks. They unwind, but can send nothing more."""
        self.alive = False
        self.thaw()
        for task in list(self._tasks):
            task.cancel()

    def time(self) -> float:
        return self._kernel.now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        self._kernel.ready.append(handle := Handle((self, callback, args)))
        return handle

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        self._kernel.at(when, self._kernel.ready.append, handle := Handle((self, callback, args)))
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

    get_debug = staticmethod(bool)  # False, and cheap: every future asks
