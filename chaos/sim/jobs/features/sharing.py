"""Workloads of namespaces that want more than the cluster has.

Their jobs contend until the faults have healed and demand has been steady for a while. Then the
users take back enough of it for every job to reach its goal.
"""

import asyncio
from typing import Any

from chaos.sim.cluster import faults
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.mesos import AGENT_CPUS
from chaos.sim.cluster.rival import Rival
from chaos.sim.cluster.tasks import host_name
from chaos.sim.jobs.features.user import User, name_of, revised
from chaos.sim.jobs.world import Contest
from hasched.proto.scheduler_pb2 import Call

FOR_EVER_S = 100_000
MEM_PER_CPU = 256
LIMITS = [(1, 0), (1, 0), (2, 0), (0, 1), (0, 1), (1, 1)]
RIVAL_STAYS_S = 14.0  # long enough for a claim to lapse

Spec = dict[str, Any]


async def borrowers(user: User) -> None:
    """Borrowers fill the cluster, so the other features' jobs must evict them for every task."""
    world, rng = user.world, user.rng
    cpus = AGENT_CPUS * len(world.mesos.datacenter.hosts)
    # A quota that Mesos keeps for the others' role must not be used up by the borrowers.
    own_role = {"roles": ["lab"]} if "gangs" in user.features or rng.random() < 0.3 else {}
    if own_role:
        world.roles += ("lab",)
        world.restart_with()
    size = rng.choice([2, 2, 4])
    keys = {"namespace": "lab", "preemptible": True, "resources": _resources(size)}
    spare = user.job("spare", seconds=FOR_EVER_S, instances=cpus // size, retries=20, **keys)
    world.contest = Contest({name_of(spare)}, lambda: _stop(user, [spare]))
    await user.ask("define", spec={"name": "lab", **own_role})
    await user.apply(spare)
    await user.ask("define", spec={"name": "default", "guarantee": {"cpus": cpus}})
    async for _ in user.turns(5):
        _disturb_next_eviction(user)


async def quotas(user: User) -> None:
    """Teams with jobs of the same names contend, while their quotas change."""
    site, rng = _Site(user), user.rng
    await site.open()
    await user.wait(lambda: len(user.world.mesos.running) > 1, timeout_s=2)
    rival = Rival(user.world, offers=rng.randint(1, 3)) if rng.random() < 0.15 else None
    if rng.random() < 0.2:
        await site.add_gang()
    for _ in range(rng.randint(1, 2)):
        await site.add_job()
    async for roll in user.turns(1.3):
        if rng.random() < 0.25:
            _disturb_next_eviction(user)
        if roll < 0.3:
            await site.add_job()
        elif roll < 0.7:
            await site.change_job()
        elif roll < 0.92:
            await site.redefine()
        else:
            await site.drain_or_undrain()
    if rival:
        await asyncio.sleep(rng.choice([0, RIVAL_STAYS_S]))
        rival.leave()


class _Site:
    def __init__(self, user: User) -> None:
        self._user, self._rng = user, user.rng
        self._hosts = len(user.world.mesos.datacenter.hosts)
        self._cpus = AGENT_CPUS * self._hosts
        self._names = self._rng.sample(["shop", "lab", "default"], self._rng.choice([2, 3]))
        self._has_roles = self._rng.random() < 0.4
        self._namespaces: dict[str, Spec] = {}
        self._drained = ""
        self.jobs: dict[str, Spec] = {}

    async def open(self) -> None:
        """The first team fills the cluster, or its limit, before the others come."""
        rng, world = self._rng, self._user.world
        if self._has_roles:
            world.roles += ("shop", "lab")
            world.restart_with()
        contenders: set[str] = set()
        self._contenders, world.contest = contenders, Contest(contenders, self._wind_down)
        first, *others = definitions = [self._definition(name) for name in self._names]
        first |= {"guarantee": {"cpus": rng.choice([1, 2, 4])}} if rng.random() < 0.5 else {}
        if rng.random() < 0.8:
            first.pop("limit", None)
        for other in others:
            other.setdefault("guarantee", {"cpus": 2})
        await asyncio.gather(*map(self._define, definitions))
        if rng.random() < 0.3:
            await self._apply(self._gang(first["name"]) | {"preemptible": True})
        await self._apply(self._spare(first["name"], self._cpus))

    async def add_job(self) -> None:
        rng, namespace = self._rng, self._rng.choice([*self._names, *self._names[1:]])
        kinds = [self._web, self._web, self._spare, self._gang, self._report, self._store]
        spec = rng.choice(kinds)(namespace)
        if name_of(spec) in self.jobs:
            await self.change_job()
        else:
            await self._apply(spec)

    async def add_gang(self) -> None:
        """One that fits its guarantee, and finds the cluster full."""
        await self._user.wait(lambda: len(self._user.world.mesos.running) >= self._hosts, 2)
        await asyncio.sleep(0.5)
        small = {"instances": 2, "resources": _resources(1)}
        await self._apply(self._gang(self._names[1]) | small)

    async def change_job(self) -> None:
        user, rng, roll = self._user, self._rng, self._rng.random()
        services = [name for name, spec in self.jobs.items() if spec["kind"] == "service"]
        if not self.jobs:
            return
        spec = self.jobs[name := rng.choice([*self.jobs, *services, *services])]
        if roll < 0.15:
            await user.on_a_task("kill", name)
        elif roll < 0.25 and "volumes" not in spec:
            await user.ask("stop", name)
            await user.ask("start", name)
            if spec["kind"] == "batch":
                await user.ask("trigger", name)
        elif spec["kind"] == "batch":
            await (user.ask("trigger", name) if spec["name"] == "report" else self.add_job())
        elif roll < 0.35:
            await user.ask("restart", name)
        elif roll < 0.6 or "volumes" in spec:
            await self._apply(revised(spec))
        elif roll < 0.75:
            await self._apply(revised(spec) | {"resources": _resources(rng.choice([0.5, 1, 2]))})
        elif roll < 0.82:
            await self._apply(revised(spec) | {"preemptible": not spec["preemptible"]})
        elif await user.ask("scale", name, instances=(instances := rng.randint(1, 4))):
            self.jobs[name] = spec | {"instances": instances}

    async def redefine(self) -> None:
        old = self._namespaces[name := self._rng.choice(self._names)]
        own = [spec for spec in self.jobs.values() if spec["namespace"] == name]
        services = [spec for spec in own if spec["kind"] == "service"]
        if (roll := self._rng.random()) < 0.35:
            await self._define(self._definition(name))
        elif roll < 0.7 and services:  # an update under a quota that is just full
            spec = self._rng.choice(services)
            cpus = {"cpus": spec["instances"] * spec["resources"]["cpus"]}
            await self._define(old | {"guarantee": cpus, "limit": cpus})
            await self._apply(revised(spec))
        else:  # jobs that name the second user or role can start no more tasks
            await self._define(old | {key: old[key][:1] for key in ("users", "roles")})
            for spec in [spec for spec in own if spec.keys() & {"user", "role"}][:1]:
                await self._user.on_a_task("kill", name_of(spec))

    async def drain_or_undrain(self) -> None:
        if self._drained:
            await self._user.ask("undrain", host=self._drained)
            self._drained = ""
        else:
            self._drained = host_name(self._rng.randrange(self._hosts))
            await self._user.ask("drain", host=self._drained, force=self._rng.random() < 0.2)

    async def _wind_down(self) -> None:
        """It keeps as many services as are sure to fit, so that their rollouts must complete."""
        room, unwanted = 2 * self._hosts - 1, []
        for spec in self.jobs.values():
            if spec["kind"] == "service" and spec["instances"] <= room:
                room -= spec["instances"]
            elif spec["name"] != "report":
                unwanted.append(spec)
        # A stopped service's volumes would keep their room.
        stores = [name_of(spec) for spec in unwanted if "volumes" in spec]
        await _stop(self._user, unwanted)
        await asyncio.gather(
            *(self._user.ask("purge", name) for name in stores),
            *(self._define(self._access(name)) for name in self._names),
        )
        if self._drained:
            await self.drain_or_undrain()

    def _access(self, name: str) -> Spec:
        roles = [name, "hasched"] if self._has_roles and name != "default" else ["hasched"]
        return {"name": name, "users": [f"{name}-user", "guest"], "roles": roles}

    def _definition(self, name: str) -> Spec:
        """Now and then the guarantees add up to more than there is."""
        rng, spec = self._rng, self._access(name) | {"weight": self._rng.choice([1, 1, 3])}
        cpus = rng.choice([2, 3, 4, self._cpus // 2, self._cpus // 2])
        resource, each = ("mem", MEM_PER_CPU) if rng.random() < 0.1 else ("cpus", 1)
        if rng.random() < 0.85:
            spec["guarantee"] = {resource: cpus * each}
        if rng.random() < 0.6:
            spec["limit"] = {resource: (cpus + rng.choice([0, 0, 2, 4])) * each}
        return spec

    async def _define(self, spec: Spec) -> None:
        if "limit" in spec:
            for name, amount in spec.get("guarantee", {}).items():
                spec["limit"] = spec["limit"] | {name: max(amount, spec["limit"].get(name, amount))}
        self._namespaces[spec["name"]] = spec
        await self._user.ask("define", spec=spec)

    async def _apply(self, spec: Spec) -> None:
        """One that could never fit its quota is refused."""
        if await self._user.apply(spec):
            self.jobs[name_of(spec)] = spec
            self._contenders.add(name_of(spec))

    def _job(self, name: str, namespace: str, cpus: float, **keys: Any) -> Spec:
        rng = self._rng
        usual: Spec = {
            "priority": rng.choice([-1, 0, 0, 5]),
            "stop_grace": rng.choice(["1s", "3s"]),
        }
        if rng.random() < 0.3:
            usual |= {"user": "guest"} if rng.random() < 0.5 else {"role": "hasched"}
        keys = usual | keys | {"namespace": namespace, "resources": _resources(cpus)}
        return self._user.job(name, **keys)

    def _spare(self, namespace: str, cpus: int = 0) -> Spec:
        rng, size = self._rng, self._rng.choice([1, 2, 2, 2, 3])
        keys = {"seconds": FOR_EVER_S, "retries": rng.choice([0, 20]), "preemptible": True}
        instances = cpus // size or rng.randint(1, 4)
        return self._job("spare", namespace, size, instances=instances, **keys)

    def _web(self, namespace: str) -> Spec:
        rng, (unavailable, surge) = self._rng, self._rng.choice(LIMITS)
        keys = {"instances": rng.randint(1, 3), "preemptible": rng.random() < 0.35}
        update = {"max_unavailable": unavailable, "max_surge": surge}
        ports = {"ports": ["main"]} if rng.random() < 0.3 else {}  # which bring a `stop_delay`
        return self._job("web", namespace, rng.choice([1, 1, 2]), update=update, **keys, **ports)

    def _gang(self, namespace: str) -> Spec:
        rng = self._rng
        keys = {"seconds": rng.choice([1, FOR_EVER_S]), "preemptible": rng.random() < 0.5}
        keys |= {"gang": True, "instances": rng.randint(2, 3), "retries": rng.choice([0, 3])}
        keys |= {"priority": 9} if rng.random() < 0.4 else {}
        return self._job("gang", namespace, rng.choice([1, 1, 2]), **keys)

    def _report(self, namespace: str) -> Spec:
        rng = self._rng
        keys = {"seconds": rng.choice([0.5, 2]), "preemptible": rng.random() < 0.5}
        return self._job(
            "report", namespace, rng.choice([1, 2]), instances=rng.randint(1, 2), **keys
        )

    def _store(self, namespace: str) -> Spec:
        keys = {"volumes": [{"path": "data", "size": 64}], "replace_after": "never"}
        return self._job("store", namespace, 1, instances=self._rng.randint(1, 2), **keys)


def _resources(cpus: float) -> dict[str, float]:
    return {"cpus": cpus, "mem": cpus * MEM_PER_CPU}


async def _stop(user: User, specs: list[Spec]) -> None:
    await asyncio.gather(*(user.ask("stop", name_of(spec)) for spec in specs))


def _disturb_next_eviction(user: User) -> None:
    """The leader goes as its KILL leaves, or while the room is being freed."""
    rng, nemesis = user.rng, user.nemesis

    def trigger(machine: Machine) -> float:
        if delay_s := rng.choice([0, 0, 0.05, 0.6, 2]):
            user.world.kernel.after(delay_s, strike)
        else:
            nemesis.kill(machine, "kill before KILL")
        return 0

    def strike() -> None:
        if user.has_time:
            rng.choice([faults.kill_replica, faults.hand_over])(nemesis)

    nemesis.at_call(Call.KILL, trigger)
