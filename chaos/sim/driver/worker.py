"""The driver's callback thread, without a thread. Callbacks take virtual time."""

import asyncio
import contextlib
import math
import random
from collections.abc import Callable
from typing import TypeVar

from chaos.sim.cluster.kernel import Process
from hasched.ha.driver.replicated.callback_thread import STEP_S, Abandoned

T = TypeVar("T")


class SimulatedWorker:
    """A step runs at once. Its result is then held back for as long as its callbacks took."""

    def __init__(self, process: Process, rng: random.Random, early_commits: float) -> None:
        """`early_commits` is the chance that a step is cut short, as on a busy machine."""
        self._process = process
        self._rng = rng
        self._early_commits = early_commits
        self._callbacks_s: list[float] = []
        self._user_code_since = math.inf
        self._is_stuck = False

    def spend(self, seconds: float) -> None:
        """Called from a callback. With infinity, that callback never returns."""
        self._callbacks_s.append(seconds)
        if seconds == math.inf:
            self._is_stuck = True
            raise Abandoned

    async def run_step(self, step: Callable[[], T]) -> T:
        self._callbacks_s.clear()
        with contextlib.suppress(Abandoned):
            result = step()
        for seconds in self._callbacks_s:
            self._user_code_since = self._process.time()
            await (asyncio.sleep(seconds) if seconds < math.inf else asyncio.Event().wait())
        self._user_code_since = math.inf
        return result

    def in_user_code(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def is_step_overdue(self) -> bool:
        return sum(self._callbacks_s) > STEP_S or self._rng.random() < self._early_commits

    def user_code_s(self) -> float:
        return max(0.0, self._process.time() - self._user_code_since)

    def abandon(self) -> None:
        """No step is ever half done."""

    def finish(self, last: Callable[[], None]) -> None:
        if not self._is_stuck:
            last()
