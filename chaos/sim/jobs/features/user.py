"""The simulated user with which each feature's workload is written."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

from chaos.history import Action, Step
from chaos.sim.cluster import faults
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.jobs.recovery import adoption
from chaos.sim.jobs.world import JobWorld
from chaos.workload import STOP_DELAYS, job
from hasched import views
from hasched.documents import JobStatus
from hasched.proto.scheduler_pb2 import Call
from hasched.spec.names import DEFAULT_NAMESPACE, full_name

T = TypeVar("T")

LOOK_EVERY_S = 0.5
_FAULTS_AT_A_CALL = (
    faults.kill_replica,
    faults.fail_master,
    faults.interrupt_agent,
    faults.reboot_host,
)


class User:
    """Owns its jobs and has one request open at a time. It leaves them a goal that can be met."""

    def __init__(
        self, world: JobWorld, nemesis: Nemesis, name: str, until: float, features: list[str]
    ) -> None:
        self.world = world
        self.nemesis = nemesis
        self.rng = world.rng
        self.features = features  # all that this seed has
        self._keys = (f"{name}-{number}" for number in count())
        self._until = until

    @property
    def has_time(self) -> bool:
        """Whether the faults still last."""
        return self.world.kernel.now < self._until

    async def turns(self, pause_s: float) -> AsyncIterator[float]:
        """Yields a random number after each pause, while the faults last."""
        while (left_s := self._until - self.world.kernel.now) > 0:
            await asyncio.sleep(min(sleep_s := self.rng.expovariate(1 / pause_s), left_s))
            if sleep_s >= left_s:
                return
            yield self.rng.random()

    @contextmanager
    def injecting_faults(self) -> Iterator[None]:
        """Delays the healing until the block ends."""
        self.world.users_injecting_faults += 1
        try:
            yield
        finally:
            self.world.users_injecting_faults -= 1

    async def wait(self, condition: Callable[[], T | None], timeout_s: float) -> T | None:
        """Waits for the condition. Other faults may prevent it, so a timeout is no failure."""
        deadline = self.world.kernel.now + timeout_s
        while not (found := condition()) and self.world.kernel.now < deadline:
            await asyncio.sleep(0.1)
        return found

    async def has_tasks(self, name: str, count: int, timeout_s: float = 5) -> bool:
        return bool(
            await self.wait(lambda: len(self.world.mesos.live_tasks(name)) >= count, timeout_s)
        )

    def job(self, name: str, **keys: Any) -> dict[str, Any]:
        usual: dict[str, Any] = {
            "stop_s": self.rng.choice([0, 0, 0.5, 2]),
            "replace_after": self.rng.choice(["never", "2s", "2s", "5s"]),
        }
        if "ports" in keys and keys.get("seconds") is None:
            usual["stop_delay"] = self.rng.choice(STOP_DELAYS)
        return job(name, "task", **usual | keys)

    async def ask(self, action: Action, name: str = "", **details: Any) -> bool:
        """Sends a request, and returns whether it succeeded."""
        step = Step(next(self._keys), action, name, **details)
        if action == "adopt":
            self.world.clients.announce(step, await adoption(self.world, step.task_id))
        answer = await self.world.clients.ask(step)
        self.world.note("user", action, {"job": name, "status": answer.status, "key": step.key})
        return answer.status < 300

    async def apply(self, spec: dict[str, Any]) -> bool:
        return await self.ask("apply", name_of(spec), spec=spec)

    async def on_a_task(self, action: Action, name: str) -> None:
        if tasks := self.world.mesos.live_tasks(name):
            await self.ask(action, name, task_id=self.rng.choice(tasks))

    def lose_next(self, kind: Call.Type.ValueType) -> None:
        self.nemesis.at_call(kind, lambda _: self.world.landed(f"lose {Call.Type.Name(kind)}"))

    def disturb_next(self, kind: Call.Type.ValueType) -> None:
        """Faults that strike at random seldom hit the one call that a feature depends on."""

        def trigger(_: Machine) -> float | None:
            if self.rng.random() < 0.4:
                delay_s = self.rng.choice([None, None, 0.3, 4])
                self.world.landed(f"{'delay' if delay_s else 'lose'} {Call.Type.Name(kind)}")
                return delay_s
            self.world.kernel.after(self.rng.choice([0, 0.003, 0.02]), strike)
            return 0

        def strike() -> None:
            if self.has_time:
                self.rng.choice(_FAULTS_AT_A_CALL)(self.nemesis)

        if self.has_time:
            self.nemesis.at_call(kind, trigger)

    async def watch(self, name: str) -> AsyncIterator[JobStatus]:
        """Yields the job's status at intervals."""
        while True:
            view = self.world.committed
            if view and (found := view.state.jobs.get(name)):
                yield views.job_status(view, found)
            await asyncio.sleep(LOOK_EVERY_S)


Feature = Callable[[User], Coroutine[Any, Any, None]]


def name_of(spec: dict[str, Any]) -> str:
    return full_name(spec.get("namespace", DEFAULT_NAMESPACE), spec["name"])


def revised(spec: dict[str, Any], flaw: str = "") -> dict[str, Any]:
    revision = str(int(spec["env"]["CHAOS_REVISION"]) + 1)
    return {**spec, "env": {**spec["env"], "CHAOS_REVISION": revision, "CHAOS_FLAW": flaw}}
