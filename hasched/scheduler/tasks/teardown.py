"""Leaves Mesos, once every task that can be reached has stopped in its own good time."""

import math

from hasched.ha.tasks.calls import Teardown
from hasched.scheduler.context import Context

REPEAT_S = 2.0


class FrameworkTeardown:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._next_at = -math.inf

    @property
    def next_deadline(self) -> float:
        cluster = self._context.state.cluster
        return self._next_at if cluster.tearing_down and not cluster.halted else math.inf

    def review(self) -> None:
        context = self._context
        if self.next_deadline == math.inf:
            return
        runs = (run for job in context.state.index.jobs.values() for run in job.by_run.values())
        is_busy = any(state != "unreachable" for run in runs for state in run.live_states)
        if is_busy or context.work_queue.has_due or context.work_queue.is_sweeping:
            self._next_at = context.now + REPEAT_S / 20
        elif context.now >= self._next_at:
            context.effects.calls.append(Teardown())
            self._next_at = context.now + REPEAT_S
