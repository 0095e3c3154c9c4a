"""Answers the leader's `ready` checks, in place of the network and the tasks' servers."""

import asyncio
import math
import random

from chaos.history import History, TaskProbed
from chaos.sim.cluster.kernel import Kernel
from chaos.sim.cluster.tasks import RunningTask
from hasched.server.readiness.probe import Outcome
from hasched.spec.sections.rollout import Ready

READY_AFTER_S = 0.4


class Probes:
    def __init__(
        self, kernel: Kernel, history: History, rng: random.Random, running: dict[str, RunningTask]
    ) -> None:
        self.unready_until: dict[str, float] = {}  # by task ID
        self.cut_off_until: dict[str, float] = {}  # by host; Mesos still reaches it
        self._kernel = kernel
        self._history = history
        self._rng = rng
        self._running = running

    async def __call__(self, host: str, port: int, check: Ready) -> Outcome:
        if self._kernel.now < self.cut_off_until.get(host, 0):
            await asyncio.sleep(check.timeout)
            return Outcome("the leader cannot connect (timed out)", is_conclusive=False)
        await asyncio.sleep(self._rng.random() * 0.02)
        address, now = f"{host}:{port}", self._kernel.now
        task = next((t for t in self._running.values() if t.started.address == address), None)
        passed = task is not None and now >= self._ready_at(task)
        self._history.add(TaskProbed(now, address, passed))
        return Outcome("" if passed else "status 503" if task else "nothing listens there")

    def _ready_at(self, task: RunningTask) -> float:
        if task.env.get("CHAOS_FLAW"):
            return math.inf
        return max(task.started.at + READY_AFTER_S, self.unready_until.get(task.started.task_id, 0))
