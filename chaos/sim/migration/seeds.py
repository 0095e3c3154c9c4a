"""The run that one seed stands for: a migration, faults, perhaps Marathon again, then an update."""

import asyncio
import math
from collections import Counter
from typing import Any

from chaos.history import FaultLanded, History, Step
from chaos.judge.migration import MarathonStayed, MayStop, Migrated, Yielded, judge
from chaos.sim.cluster import faults
from chaos.sim.cluster.infrastructure import Trace
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.recovery import unreachable_tasks
from chaos.sim.jobs.world import JobWorld
from chaos.sim.migration import leftovers
from chaos.sim.migration.marathon import Marathon
from chaos.sim.runs import Outcome, play
from chaos.workload import job
from hasched.backup.restore import Restore
from hasched.scheduler import migration
from hasched.scheduler.model import requests
from hasched.scheduler.model.lifecycle import is_ready
from hasched.spec.job import parse_job

FAULTS_LAST_S = 12.0
CALM_AFTER_S = 20.0  # by then, no call is delayed and every process is back
MARATHON_STAYS_S = 5.0
SETTLE_S = 120.0

_HARMFUL = (faults.interrupt_agent, faults.break_host, faults.reboot_host)
_FAULTS = [each for each in faults.FAULTS if each not in _HARMFUL]
_HEALTH = {"tcp": True, "interval": "1s", "failures": 2}
_KEYS: dict[str, dict[str, Any]] = {
    "checked-by-leader": {"health": _HEALTH, "ready": {"tcp": True}},
    "checked-by-mesos": {"health": _HEALTH},
    "resident": {"volumes": [{"path": "data", "size": leftovers.VOLUME_MIB}]},
}
_LOGGED = {
    "stream taken by another subscriber": "no subscription to Mesos: Framework failed over",
    "task stopped by the leader's check": "stopping task: unhealthy",
    "volume grown": "growing volume",
}
BRANCHES = (*_LOGGED, "halt for a Marathon")


class MigratedWorld(JobWorld):
    """Its store is made by a migration, in place of `init`."""

    specs: dict[str, dict[str, Any]]
    instances: list[leftovers.Instance]

    async def start(self) -> None:
        self._draw_apps()
        marathon = Marathon(self, self.identity.framework_id, self.instances)
        wanted = sum(len(instance.task_ids) for instance in self.instances)
        await self.until("Marathon's tasks", lambda: len(self.mesos.running) == wanted)
        await self.until("Marathon's reservations", lambda: not marathon.waiting)
        await asyncio.sleep(self.rng.choice([0, 2]))  # so some are yet to be reported as running
        marathon.stop()
        await self._migrate()
        if self.rng.random() < 0.5:
            task = self.rng.choice(list(self.mesos.running.values()))
            self.history.add(MayStop(self.kernel.now, task.started.task_id))
            self.mesos.tasks.end(task, "failed")
        for machine in self.machines:
            machine.start()

    def note(self, who: str, what: str, details: dict[str, Any]) -> None:
        if details.get("reason") == "marathon_returned":
            self.history.add(Yielded(self.kernel.now))
        super().note(who, what, details)

    def _draw_apps(self) -> None:
        self.specs, self.instances = {}, []
        for name, keys in _KEYS.items():
            spec = job(name, instances=self.rng.randint(1, 3), ports={"main": "any"}, **keys)
            self.specs[name] = spec
            for _ in range(spec["instances"]):
                instance = leftovers.Instance(f"/apps/{name}", len(self.instances))
                instance.form = self.rng.choice(list(leftovers.FORMS))
                instance.env = {**spec["env"], "HASCHED_JOB": name}
                instance.has_mesos_check = name == "checked-by-mesos"
                if "volumes" in keys:
                    instance.volume, instance.is_idle = "data", self.rng.random() < 0.2
                self.instances.append(instance)

    async def _migrate(self) -> None:
        master, now = await self.until("a master", lambda: self.mesos.master), self.wall_clock
        commands = [requests.Apply(name, parse_job(spec)) for name, spec in self.specs.items()]
        state = migration.new_records(
            leftovers.migration(self.identity.framework_id), commands, now
        )
        jobs = {f"/apps/{name}": name for name in self.specs}
        problems = migration.adopt(state, jobs, *leftovers.listed(master, self.instances), now)
        expect(not problems, f"no problem, but found {problems}")
        for app_id, name in jobs.items():
            own = [instance for instance in self.instances if instance.app_id == app_id]
            task_ids = [task_id for instance in own for task_id in instance.task_ids]
            volumes = [each.fill_in("{app}#data#{uuid}") for each in own if each.volume]
            self.history.add(Migrated(self.kernel.now, name, len(own), task_ids, volumes))
        restore = Restore(self.store, self.identity, lambda step: step())
        await restore.claim()
        await restore.write(state)


def simulate(seed: int, trace: Trace | None = None) -> Outcome:
    return play(MigratedWorld(seed, trace=trace), [_inject_faults, _apply_again, _update], judge)


def branches_taken(history: History, logged: Counter[str]) -> list[str]:
    taken = [name for name, line in _LOGGED.items() if logged[line]]
    return taken + ["halt for a Marathon"] * bool(history.of(Yielded))


async def _inject_faults(world: MigratedWorld, nemesis: Nemesis) -> None:
    rng, began_at, marathon = world.rng, world.kernel.now, None
    back_at = began_at + rng.choice([math.inf, rng.uniform(0, FAULTS_LAST_S)])
    if rng.random() < 0.5:
        [sick] = world.instances[0].task_ids
        world.probes.unready_until[sick] = math.inf
        world.history.add(MayStop(began_at, sick))
    kinds = [faults.stop_between_commit_and_effect, *rng.sample(_FAULTS, rng.choice([2, 4]))]
    while world.kernel.now < began_at + FAULTS_LAST_S:
        rng.choice(kinds)(nemesis)
        await asyncio.sleep(rng.uniform(0, 2))
        if marathon is None and world.kernel.now >= back_at:
            marathon = Marathon(world, world.identity.framework_id)
    if not world.history.of(FaultLanded):
        nemesis.kill(nemesis.victim())
    nemesis.heal()
    if marathon:
        await asyncio.sleep(CALM_AFTER_S + MARATHON_STAYS_S)
        world.history.add(MarathonStayed(world.kernel.now, world.kernel.now - MARATHON_STAYS_S))
        view = await world.until("a leader", lambda: world.committed)
        has_yielded = bool(view.state.cluster.migration.yielded_to)
        marathon.stop()
        await world.clients.ask(Step("resume", "resume", ""))
        expect(has_yielded, "a halt while Marathon was back")


async def _apply_again(world: MigratedWorld, nemesis: Nemesis) -> None:
    for name, spec in world.specs.items():
        await world.clients.ask(Step(f"again-{name}", "apply", name, spec))
    await _settle(world, revision=1)


async def _update(world: MigratedWorld, nemesis: Nemesis) -> None:
    for task_id in world.mesos.running:
        world.history.add(MayStop(world.kernel.now, task_id))
    for name, spec in world.specs.items():
        spec = spec | {"env": spec["env"] | {"CHAOS_REVISION": "2"}}
        if "volumes" in spec and world.rng.random() < 0.5:
            spec["volumes"] = [{"path": "data", "size": 2 * leftovers.VOLUME_MIB}]
        await world.clients.ask(Step(f"update-{name}", "apply", name, spec))
    await _settle(world, revision=2)


async def _settle(world: MigratedWorld, revision: int) -> None:
    """Waits until every rank has a ready task of that revision, and none is sick."""
    running, deadline = world.mesos.running, world.kernel.now + SETTLE_S
    while True:
        view = await world.until("a leader", lambda: world.committed)
        ready = {task.id for task in view.state.attempts.values() if is_ready(task)}
        good = {task_id for task_id, task in running.items() if task.started.revision == revision}
        if (
            len(running)
            == len(world.instances)
            == len(good & ready - {*world.probes.unready_until})
        ):
            return
        expect(world.kernel.now < deadline, f"every task to be ready in revision {revision}")
        # Mesos cannot say what became of a launch that was lost with its master.
        for task_id in [each for each in unreachable_tasks(view) if each not in running]:
            await world.clients.ask(Step(f"abandon-{task_id}", "abandon", "", task_id=task_id))
        await asyncio.sleep(0.5)
