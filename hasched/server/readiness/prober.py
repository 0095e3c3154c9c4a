"""Repeats the `ready` checks of running tasks for one epoch, and reports what has changed.

The stored verdict is the only state that matters. It stands through a failover, and while the
leader cannot reach the task: whether an agent is reachable is for Mesos to say.

It also makes the health checks of migrated tasks that Mesos does not check.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from functools import partial

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.endpoints import endpoint
from hasched.scheduler.model.inputs import HealthChecked, ReadinessChanged
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.state import Records
from hasched.server.readiness.probe import REFUSED, Outcome, Probe
from hasched.spec.names import namespace_of
from hasched.spec.sections.rollout import MAX_READY_TIMEOUT_S, Check, Ready

# Past these limits, checks wait their turn. So one namespace's slow tasks cannot hold up another's.
MAX_PROBES_PER_S = 500
MAX_OPEN_PROBES = 256
MAX_OPEN_PROBES_PER_NAMESPACE = 64
# A task that has just started is tried more often, so that a rollout does not wait for an interval.
STARTING_S = 60.0
STARTING_INTERVAL_S = 0.5
# Another cause for the same verdict is worth a commit only now and then.
NEW_PROBLEM_EVERY_S = 10.0


class Prober:
    def __init__(
        self,
        state: Records,
        probe: Probe,
        report: Callable[[ReadinessChanged | HealthChecked], None],
    ) -> None:
        self._state = state
        self._probe = probe
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._checks: dict[str, asyncio.Task[None]] = {}  # by task ID
        self._health_checks: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_OPEN_PROBES)
        self._slots_of: defaultdict[str, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, MAX_OPEN_PROBES_PER_NAMESPACE)
        )
        self._last_turn_at = -math.inf
        self._reached: set[str] = set()  # the hosts where a migrated task has taken a connection

    def follow_records(self) -> None:
        """Call it after each commit."""
        index = self._state.index
        self._follow(index.with_ready_check, self._checks, self._keep_checking)
        self._follow(index.with_leader_check, self._health_checks, self._keep_checking_health)

    def close(self) -> None:
        for checks in (self._checks, self._health_checks):
            while checks:
                checks.popitem()[1].cancel()

    def _follow(
        self,
        wanted: Mapping[str, None],
        checks: dict[str, asyncio.Task[None]],
        keep_checking: Callable[[str], Coroutine[None, None, None]],
    ) -> None:
        if wanted.keys() == checks.keys():
            return
        for task_id in [each for each in checks if each not in wanted]:
            checks.pop(task_id).cancel()
        for task_id in [each for each in wanted if each not in checks]:
            checks[task_id] = self._loop.create_task(keep_checking(task_id))

    async def _keep_checking_health(self, task_id: str) -> None:
        """Reports each failure, since the count is stored. One that may be the leader's is none."""
        task = self._state.attempts.get(task_id)
        spec = task and self._state.index.of_job(task.job).readable(task.version)
        if not spec or (health := spec.health) is None or health.command:
            return
        target = {key: getattr(health, key) for key in Check.model_fields}
        check = Ready.model_construct(**target, timeout=min(health.timeout, MAX_READY_TIMEOUT_S))
        if task and task.failed_checks:  # so that failovers do not use up its failures sooner
            await asyncio.sleep(health.interval)
        while task:
            outcome = await self._take_turn(task, check)
            if (task := self._state.attempts.get(task_id)) is None:
                return
            if outcome.is_conclusive and (outcome.problem or task.health != Attempt.PASSING):
                self._report(HealthChecked(task_id, not outcome.problem))
            await asyncio.sleep(health.interval)

    async def _keep_checking(self, task_id: str) -> None:
        attempts, now = self._state.attempts, self._loop.time
        task = attempts.get(task_id)
        spec = task and self._state.index.of_job(task.job).readable(task.version)
        if not spec or (check := spec.ready) is None or check.command:
            return
        failures, reported_at, began_at = 0, -math.inf, now()
        while task:
            outcome = await self._take_turn(task, check)
            if (task := attempts.get(task_id)) is None:
                return
            failures = failures + outcome.is_conclusive if outcome.problem else 0
            if task.readiness == Attempt.PASSING:
                is_news = outcome.is_conclusive and failures >= check.failures
            elif outcome.problem:
                is_news = outcome.problem != task.readiness_problem
                is_news &= now() >= reported_at + NEW_PROBLEM_EVERY_S
            else:
                is_news = True
            if is_news:
                self._report(ReadinessChanged(task_id, outcome.problem))
                reported_at = now()
            is_starting = task.readiness == Attempt.AWAITED and now() < began_at + STARTING_S
            most_s = STARTING_INTERVAL_S if is_starting and outcome.problem else math.inf
            await asyncio.sleep(min(check.interval, most_s))

    async def _take_turn(self, task: Attempt, check: Ready) -> Outcome:
        port = next((port for port in task.ports if port.name == check.port), None)
        if isinstance(check.port, int):
            port = Attempt.Port(number=check.port, inside=check.port)
        if port is None:
            return Outcome("its port is not on record")
        async with self._slots_of[namespace_of(task.job)], self._slots:
            now = self._loop.time()
            self._last_turn_at = max(now, self._last_turn_at + 1 / MAX_PROBES_PER_S)
            await asyncio.sleep(self._last_turn_at - now)
            outcome = await self._probe(*endpoint(task, port), check)
        return self._of_migrated(task, outcome) if task.HasField("foreign") else outcome

    def _of_migrated(self, task: Attempt, outcome: Outcome) -> Outcome:
        """A firewall that let only Marathon in must not make every task fail at once."""
        if outcome.problem != REFUSED and outcome.is_conclusive:
            self._reached.add(task.host)
        elif is_ready(task) and task.host not in self._reached:
            return outcome._replace(is_conclusive=False)
        return outcome
