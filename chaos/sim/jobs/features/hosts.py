"""Workloads that decide where and when tasks may start: constraints, drains and pauses."""

import asyncio

from chaos.history import HostClosed, HostOpened
from chaos.sim.cluster.tasks import host_name
from chaos.sim.jobs.features.user import User, revised
from chaos.sim.jobs.world import JobWorld
from hasched.local.mesos.model import Host, ProcessState
from hasched.proto.mesos_pb2 import TimeInfo, Unavailability

CONSTRAINTS = ["rack in a", "rack not in a", "hostname unique", "rack unique", "rack max 2"]
REACTIVATE_EVERY_S = 1.0
TRIES_BEFORE_RECONNECTING = 120


async def constraints(user: User) -> None:
    rng = user.rng

    def keys() -> dict[str, object]:
        return {
            "constraints": [rng.choice(CONSTRAINTS)],
            "placement": rng.choice(["spread", "spread by rack", "pack"]),
            "priority": rng.choice([-1, 0, 5]),
        }

    service = user.job("picky", instances=2, **keys())
    if rng.random() < 0.3:
        limits = {"max_unavailable": rng.choice([0, 1]), "max_surge": rng.choice([1, 2])}
        service["update"] = service.get("update", {}) | limits | {"surge_in_place": True}
    await user.apply(service)
    await user.apply(user.job("choosy", seconds=0.5, instances=4, retries=1, **keys()))
    async for roll in user.turns(2.5):
        if roll < 0.4:
            await user.on_a_task("kill", "picky")
        elif roll < 0.7:
            await user.apply(service := revised(service))
        else:
            await user.ask("trigger", "choosy")


async def drains(user: User) -> None:
    """Some services have nowhere else to go: one fits a single host, or one fills every host."""
    rng, hosts = user.rng, [host_name(host.index) for host in user.world.mesos.datacenter.hosts]
    await _start_movers(user, "drained")
    if is_cornered := rng.random() < 0.6:
        rule, size = rng.choice([(f"hostname in {hosts[0]}", 1), ("hostname unique", len(hosts))])
        await user.apply(user.job("cornered", instances=size, constraints=[rule]))
    drained: list[str] = []
    async for roll in user.turns(2):
        if (host := rng.choice([hosts[0], *hosts])) in drained and roll > 0.15:
            drained.remove(host)
            await user.ask("undrain", host=host)
        else:
            drained += [host] * (host not in drained)
            await user.ask("drain", host=host, force=roll < 0.25)
    # One stays drained, unless some job may be unable to do without it.
    needs_all = is_cornered or {"gangs", "constraints"} & set(user.features)
    for host in drained if needs_all else drained[1:]:
        await user.ask("undrain", host=host)


async def maintenance(user: User) -> None:
    """Mesos's operator announces a window, or drains an agent with no warning."""
    world = user.world
    await _start_movers(user, "maintained")
    due: list[Host] = []
    async for roll in user.turns(2.5):
        host = user.nemesis.host()
        if due:
            due = await _schedule(world, due, [])
        elif roll < 0.6:
            due = await _schedule(world, due, [host])
        else:
            world.history.add(HostClosed(world.kernel.now, host_name(host.index), "agent drain"))
            host.drain()
            world.landed("drain agent", host.index)
            _reactivate(world, host)
    if due:
        await _schedule(world, due, [])


async def pauses(user: User) -> None:
    paused = False
    async for _ in user.turns(2):
        await user.ask("resume" if paused else "pause")
        paused = not paused
    await user.ask("resume")


async def _start_movers(user: User, name: str) -> None:
    surge = user.rng.choice([0, 1])
    update = {"max_unavailable": 1 - surge, "max_surge": surge}
    await user.apply(user.job(name, instances=3, update=update))


async def _schedule(world: JobWorld, old: list[Host], new: list[Host]) -> list[Host]:
    window = Unavailability(start=TimeInfo(nanoseconds=int((world.wall_clock + 60) * 1e9)))
    while True:
        datacenter = world.mesos.datacenter
        is_running = datacenter.leader and datacenter.leader.state is ProcessState.RUNNING
        if is_running and datacenter.schedule_maintenance({host.index: window for host in new}):
            break
        await asyncio.sleep(0.5)
    for host in old:
        world.history.add(HostOpened(world.kernel.now, host_name(host.index)))
    for host in new:
        world.history.add(HostClosed(world.kernel.now, host_name(host.index), "maintenance"))
        world.landed("maintenance window", host.index)
    return new


def _reactivate(world: JobWorld, host: Host, tries: int = 0) -> None:
    """Retries, since Mesos refuses to reactivate an agent that still has a task.

    If an acknowledgement crosses the agent's return, the master keeps the ended task until the
    agent registers again. No scheduler can end that, so the operator does.
    """

    def again() -> None:
        (present := world.mesos.datacenter.hosts[host.index]).reactivate()
        if tries == TRIES_BEFORE_RECONNECTING and present.is_draining:
            present.reset_connection()
        _reactivate(world, host, tries + 1)

    world.kernel.after(REACTIVATE_EVERY_S, again)
