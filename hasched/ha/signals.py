"""Small asyncio signals: ways to wait for a change, with a timeout."""

import asyncio
import contextlib
import math


class Wakeup:
    """Wakes one waiter. A `set` while it is not waiting ends its next wait at once."""

    def __init__(self) -> None:
        self._is_set = asyncio.Event()

    def set(self) -> None:
        self._is_set.set()

    async def wait(self, timeout_s: float = math.inf) -> None:
        """Waits for `set` or the timeout. It always yields to the event loop."""
        if self._is_set.is_set() or timeout_s <= 0:
            await asyncio.sleep(0)
        elif timeout_s == math.inf:
            await self._is_set.wait()
        else:
            timer = asyncio.get_running_loop().call_later(timeout_s, self.set)
            try:
                await self._is_set.wait()
            finally:
                timer.cancel()
        self._is_set.clear()


class Broadcast:
    """Wakes all current waiters. An announcement is not kept for later ones."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next.clear()

    async def wait(self, timeout_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._next.wait()


class Flag:
    """Sets a shared Wakeup, and records that this was the reason."""

    def __init__(self, wakeup: Wakeup) -> None:
        self._wakeup = wakeup
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        self._wakeup.set()

    def take(self) -> bool:
        """Clears the flag, and returns whether it was set."""
        was_set, self.is_set = self.is_set, False
        return was_set
