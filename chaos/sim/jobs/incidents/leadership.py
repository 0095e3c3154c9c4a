"""Incidents of the election, the fence and the log."""

import asyncio

from chaos.history import CallSent, EpochRaised, Step
from chaos.sim.cluster import faults
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.masters import MESOS
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import expect
from chaos.sim.cluster.zookeeper import ZOOKEEPER
from chaos.sim.jobs.incidents.script import (
    apply,
    incident,
    launches,
    next_leader,
    runs_once,
    settled_leader,
    started,
    starts,
)
from chaos.sim.jobs.world import JobWorld
from chaos.workload import LARGE_LABELS, job
from hasched.ha.zookeeper.interface import Delete
from hasched.proto.scheduler_pb2 import Call


@incident
async def leader_frozen_past_its_session(world: JobWorld, nemesis: Nemesis) -> None:
    old = await settled_leader(world)
    nemesis.freeze(old, lasts_s=14)
    await next_leader(world, old)
    await apply(world, "late", seconds=15)
    await runs_once(world, "late")
    expect(await settled_leader(world) is not old, "the old leader to return as a standby")
    expect(all(call.replica != old.name for call in launches(world)), "no launch from it")


@incident
async def leader_frozen_between_its_write_and_its_subscribe(
    world: JobWorld, nemesis: Nemesis
) -> None:
    old = await settled_leader(world)

    def freeze(machine: Machine) -> float:
        nemesis.freeze(machine, lasts_s=4.5)
        return 4.5

    nemesis.at_call(Call.SUBSCRIBE, freeze)
    world.network.reset(old.name, MESOS)
    await next_leader(world, old)
    await apply(world, "late", seconds=4)
    await runs_once(world, "late")
    expect(all(call.replica != old.name for call in world.history.of(CallSent)), "no call from it")


@incident
async def subscribe_overtaken_by_a_takeover(world: JobWorld, nemesis: Nemesis) -> None:
    """The deposed leader gets the stream, and others' updates, before its next heartbeat fails."""
    old = await settled_leader(world)

    def depose(_: Machine) -> float:
        queue = world.ensemble.tree[world.store.candidates].children
        nodes = [f"{world.store.candidates}/{node}" for node in queue]
        own = [path for path in nodes if world.ensemble.tree[path].owner is old.zookeeper.session]
        world.ensemble.transact(None, [Delete(path) for path in own])
        world.landed("depose before SUBSCRIBE arrives", old.name)
        return world.rng.uniform(0.1, 0.2)

    nemesis.at_call(Call.SUBSCRIBE, depose)
    world.network.reset(old.name, MESOS)
    new = await next_leader(world, old)
    step = Step("quick", "apply", "quick", job("quick", seconds=0.01, instances=40, parallelism=8))
    world.clients.announce(step)
    await world.clients.try_once(step, new)
    await world.clients.ask(step)


@incident
async def two_standbys_and_a_lost_reply(world: JobWorld, nemesis: Nemesis) -> None:
    old = await settled_leader(world)
    await apply(world, "web")
    before = len(world.history.of(EpochRaised))
    nemesis.at_write("epoch", lambda _: world.network.reset(None, ZOOKEEPER))
    nemesis.kill(old, lasts_s=5)
    await asyncio.sleep(5)
    expect(len(world.history.of(EpochRaised)) == before + 1, "the epoch to rise once")


@incident
async def leader_killed_inside_a_commit_and_a_snapshot(world: JobWorld, nemesis: Nemesis) -> None:
    for path in ("log/", "snapshots/"):
        await settled_leader(world)
        nemesis.at_write(path, lambda machine: nemesis.kill(machine, lasts_s=1))
        await apply(world, f"large-{path[:-1]}", seconds=1, labels=LARGE_LABELS)
        await runs_once(world, f"large-{path[:-1]}")


@incident
async def ensemble_down_past_the_session_timeout(world: JobWorld, nemesis: Nemesis) -> None:
    await apply(world, "web")
    await started(world, "web")
    faults.lose_quorum(nemesis, 25)
    await asyncio.sleep(25)
    await settled_leader(world)
    expect(len(starts(world, "web")) == 1, "the service to be left alone")


@incident
async def epoch_raised_behind_the_leader(world: JobWorld, nemesis: Nemesis) -> None:
    old = await settled_leader(world)
    step = Step("late", "apply", "late", job("late", seconds=1))
    world.clients.announce(step)
    faults.raise_epoch(nemesis)
    deposed = old.leader
    expect(await world.clients.try_once(step, old) is None, "no answer from the deposed leader")
    expect(old.leader is not deposed, "it to step down")
    await world.clients.ask(step)
    await runs_once(world, "late")


@incident
async def reply_cut_at_every_write(world: JobWorld, nemesis: Nemesis) -> None:
    def cut(machine: Machine) -> None:
        world.network.reset(machine.name, ZOOKEEPER)
        world.landed("lose a reply", machine.name)
        nemesis.at_write("log/", cut)

    await settled_leader(world)
    nemesis.at_write("log/", cut)
    await apply(world, "once", seconds=1)
    await runs_once(world, "once")


@incident
async def zookeeper_stalls_after_each_election(world: JobWorld, nemesis: Nemesis) -> None:
    for _ in range(3):
        nemesis.at_write("epoch", lambda _: faults.lose_quorum(nemesis, 12))
        nemesis.kill(await settled_leader(world), lasts_s=1)
        await asyncio.sleep(12.5)
        await world.until("a leader soon after the healing", lambda: world.leading, 5)
    await apply(world, "after", seconds=1)
    await runs_once(world, "after")


@incident
async def append_arrives_after_its_compaction(world: JobWorld, nemesis: Nemesis) -> None:
    await settled_leader(world)
    faults.straggling_write(nemesis)
    for number in range(8):
        await apply(world, f"filler-{number}", seconds=0.1)
    await asyncio.sleep(6)


@incident
async def firewall_between_replicas(world: JobWorld, nemesis: Nemesis) -> None:
    """Each new leader in turn looks crashed to the others, and is not."""
    await apply(world, "web")
    for _ in range(5):
        leader = await settled_leader(world)
        for standby in world.machines:
            nemesis.block(standby.name, leader.name, 1)
            world.network.reset(standby.name, leader.name)
        await asyncio.sleep(1.5)
    expect(len(world.history.of(EpochRaised)) == 2, "one needless takeover, and no flapping")
