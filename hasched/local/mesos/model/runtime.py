"""What the model runs on: a clock, timers, seeded randomness, processes and network links."""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import count
from typing import TypeVarTuple
from uuid import UUID

from hasched.local.mesos.model.observer import Observer
from hasched.local.mesos.model.outputs import Output

Args = TypeVarTuple("Args")


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Every delay in the model, in seconds."""

    # These have the values that Mesos has by default.
    allocation_interval: float = 1
    heartbeat_interval: float = 15
    # An update is repeated after this long, then after twice as long, and so on up to the limit.
    update_resend: float = 10
    update_resend_limit: float = 600
    kill_grace: float = 3
    # How long a custom executor has to subscribe: at first, and after its agent's restart.
    executor_registration: float = 60
    executor_reregistration: float = 2
    # From SHUTDOWN to SIGKILL.
    executor_shutdown_grace: float = 5
    # How long an agent can miss pings before the master marks it unreachable.
    unreachable_after: float = 75
    # How long a new master waits for the agents of the last one.
    agent_return_timeout: float = 600
    # How long a master waits for an operation's framework before it acknowledges on its behalf.
    orphan_wait: float = 600
    # How long a dead or frozen master is still named as the leader.
    master_session: float = 10
    # How long a master that was deposed while frozen goes on acting as the leader.
    deposed_master_lingers: float = 10

    # These are shorter than in Mesos.
    master_recovery: float = 0.05
    # Each agent registers with a new master at a random moment within this time.
    agent_registration: float = 0.05
    # From a launch reaching its agent until the command starts.
    executor_start: float = 0
    # One way between a master and an agent.
    link_latency: float = 0


class Runtime:
    def __init__(self, now: float, seed: int, timings: Timings) -> None:
        self.now = now
        self.timings = timings
        self.random = random.Random(seed)
        self.outputs: list[Output] = []
        self.observer = Observer()
        self._serials = count(1)
        self._timers: list[tuple[float, int, Callable[..., object], tuple[object, ...]]] = []

    def serial(self) -> int:
        return next(self._serials)

    def uuid(self) -> UUID:
        return UUID(int=self.random.getrandbits(128), version=4)

    def at(self, when: float, action: Callable[[*Args], object], *args: *Args) -> None:
        """Actions due at the same time run in the order in which they were scheduled."""
        heapq.heappush(self._timers, (when, next(self._serials), action, args))

    def next_deadline(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def advance(self, now: float) -> None:
        now = max(now, self.now)
        while self._timers and self._timers[0][0] <= now:
            self.now, _, action, args = heapq.heappop(self._timers)
            action(*args)
        self.now = now


class ProcessState(Enum):
    RUNNING = "running"
    FROZEN = "frozen"
    DEAD = "dead"


class Process:
    """One run of a master or an agent. Its work waits while it is frozen, and dies with it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.state = ProcessState.RUNNING
        self._backlog: list[Callable[[], object]] = []

    def run(self, action: Callable[[*Args], object], *args: *Args) -> None:
        if self.state is ProcessState.RUNNING:
            action(*args)
        elif self.state is ProcessState.FROZEN:
            self._backlog.append(partial(action, *args))

    def after(self, delay: float, action: Callable[[*Args], object], *args: *Args) -> None:
        self._runtime.at(self._runtime.now + delay, partial(self.run, action, *args))

    def freeze(self) -> None:
        if self.state is ProcessState.RUNNING:
            self.state = ProcessState.FROZEN

    def thaw(self) -> None:
        if self.state is ProcessState.FROZEN:
            self.state = ProcessState.RUNNING
            backlog, self._backlog = self._backlog, []
            for action in backlog:
                self.run(action)

    def kill(self) -> None:
        self.state = ProcessState.DEAD
        self._backlog.clear()


class Link:
    """One direction of a TCP connection: always in order, and lossy only when it is reset."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.latency = runtime.timings.link_latency
        self.is_cut = False
        self._resets = 0
        self._last_arrival = runtime.now
        self._delayed: list[Callable[[], object]] = []

    def send(self, deliver: Callable[[], object]) -> None:
        self._last_arrival = max(self._last_arrival, self._runtime.now + self.latency)
        self._runtime.at(self._last_arrival, self._arrive, self._resets, deliver)

    def cut(self) -> None:
        self.is_cut = True

    def heal(self) -> None:
        self.is_cut = False
        delayed, self._delayed = self._delayed, []
        for deliver in delayed:
            deliver()

    def reset(self) -> None:
        """Drops every message in flight."""
        self._resets += 1
        self._delayed.clear()

    def _arrive(self, resets: int, deliver: Callable[[], object]) -> None:
        if resets != self._resets:
            return
        if self.is_cut:
            self._delayed.append(deliver)
        else:
            deliver()
