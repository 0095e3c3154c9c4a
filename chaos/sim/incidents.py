"""Failures that other schedulers' users have met, as scripts for the simulator.

The seed still picks timings and limits. The judge sees each run as it sees any other, so a
script only needs to expect what goes beyond the promises.
"""

import asyncio
from typing import Any

from chaos.history import CallSent, EpochRaised, Step, TaskEnded, TaskStarted, UpdateSent
from chaos.sim import faults
from chaos.sim.masters import MESOS
from chaos.sim.nemesis import Nemesis
from chaos.sim.seat import Seat
from chaos.sim.seeds import Script
from chaos.sim.world import World, expect
from chaos.sim.zookeeper import ZOOKEEPER
from chaos.workload import BALLAST, job
from hasched.local.mesos.model import Host
from hasched.proto.scheduler_pb2 import Call
from hasched.store.zookeeper import Delete

INCIDENTS: dict[str, Script] = {}


def incident(script: Script) -> Script:
    INCIDENTS[script.__name__] = script
    return script


async def apply(world: World, name: str, **keys: Any) -> None:
    await world.clients.ask(Step(f"apply-{name}", "apply", name, job(name, **keys)))


async def settled_leader(world: World) -> Seat:
    def settled() -> Seat | None:
        seat = world.leading
        joined = all(s.replica and len(s.replica.roster.present()) == 2 for s in world.seats)
        return seat if joined and seat and seat.leader and seat.leader.beat.subscribed else None

    return await world.until("a subscribed leader and two standbys", settled)


async def next_leader(world: World, old: Seat) -> Seat:
    return await world.until(
        "a new leader", lambda: world.leading if world.leading is not old else None
    )


def starts(world: World, name: str) -> list[TaskStarted]:
    return [start for start in world.history.of(TaskStarted) if start.job == name]


async def started(world: World, name: str) -> tuple[str, Host]:
    (task, *_) = await world.until(
        f"{name} to run", lambda: [t for t in world.mesos.running.values() if t.started.job == name]
    )
    return task.started.task_id, world.mesos.datacenter.hosts[task.host]


async def runs_once(world: World, name: str) -> None:
    def succeeded() -> bool:
        ids = [start.task_id for start in starts(world, name)]
        return any(e.task_id in ids and e.how == "succeeded" for e in world.history.of(TaskEnded))

    await world.until(f"{name} to succeed", succeeded)
    expect(len(starts(world, name)) == 1, f"{name} to start once")


def launches(world: World) -> list[CallSent]:
    return [call for call in world.history.of(CallSent) if call.kind == "launch"]


async def reported(world: World, state: str) -> None:
    await world.until(state, lambda: any(u.state == state for u in world.history.of(UpdateSent)))


# Leadership.


@incident
async def leader_frozen_past_its_session(world: World, nemesis: Nemesis) -> None:
    old = await settled_leader(world)
    nemesis.freeze(old, lasts_s=14)
    await next_leader(world, old)
    await apply(world, "late", seconds=15)
    await runs_once(world, "late")
    expect(await settled_leader(world) is not old, "the old leader to return as a standby")
    expect(all(call.replica != old.name for call in launches(world)), "no launch from it")


@incident
async def leader_frozen_between_its_write_and_its_subscribe(world: World, nemesis: Nemesis) -> None:
    old = await settled_leader(world)

    def freeze(seat: Seat) -> float:
        nemesis.freeze(seat, lasts_s=4.5)
        return 4.5

    nemesis.at_call(Call.SUBSCRIBE, freeze)
    world.network.reset(old.name, MESOS)
    await next_leader(world, old)
    await apply(world, "late", seconds=4)
    await runs_once(world, "late")
    expect(all(call.replica != old.name for call in world.history.of(CallSent)), "no call from it")


@incident
async def subscribe_overtaken_by_a_takeover(world: World, nemesis: Nemesis) -> None:
    """The deposed leader gets the stream, and others' updates, before its next beat can warn it."""
    old = await settled_leader(world)

    def depose(_: Seat) -> float:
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
async def two_standbys_and_a_lost_reply(world: World, nemesis: Nemesis) -> None:
    old = await settled_leader(world)
    await apply(world, "web")
    before = len(world.history.of(EpochRaised))
    nemesis.at_write("epoch", lambda _: world.network.reset(None, ZOOKEEPER))
    nemesis.kill(old, lasts_s=5)
    await asyncio.sleep(5)
    expect(len(world.history.of(EpochRaised)) == before + 1, "the epoch to rise once")


@incident
async def leader_killed_inside_a_commit_and_a_snapshot(world: World, nemesis: Nemesis) -> None:
    for path in ("log/", "snapshots/"):
        await settled_leader(world)
        nemesis.at_write(path, lambda seat: nemesis.kill(seat, lasts_s=1))
        await apply(world, f"large-{path[:-1]}", seconds=1, labels={"ballast": BALLAST})
        await runs_once(world, f"large-{path[:-1]}")


@incident
async def ensemble_down_past_the_session_timeout(world: World, nemesis: Nemesis) -> None:
    await apply(world, "web")
    await started(world, "web")
    faults.lose_quorum(nemesis, 25)
    await asyncio.sleep(25)
    await settled_leader(world)
    expect(len(starts(world, "web")) == 1, "the service to be left alone")


@incident
async def epoch_raised_behind_the_leader(world: World, nemesis: Nemesis) -> None:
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
async def reply_cut_at_every_write(world: World, nemesis: Nemesis) -> None:
    def cut(seat: Seat) -> None:
        world.network.reset(seat.name, ZOOKEEPER)
        world.landed("lose a reply", seat.name)
        nemesis.at_write("log/", cut)

    await settled_leader(world)
    nemesis.at_write("log/", cut)
    await apply(world, "once", seconds=1)
    await runs_once(world, "once")


@incident
async def zookeeper_stalls_after_each_election(world: World, nemesis: Nemesis) -> None:
    for _ in range(3):
        nemesis.at_write("epoch", lambda _: faults.lose_quorum(nemesis, 12))
        nemesis.kill(await settled_leader(world), lasts_s=1)
        await asyncio.sleep(12.5)
        await world.until("a leader soon after the healing", lambda: world.leading, 5)
    await apply(world, "after", seconds=1)
    await runs_once(world, "after")


@incident
async def append_arrives_after_its_compaction(world: World, nemesis: Nemesis) -> None:
    await settled_leader(world)
    faults.straggling_write(nemesis)
    for number in range(8):
        await apply(world, f"filler-{number}", seconds=0.1)
    await asyncio.sleep(6)


@incident
async def firewall_between_replicas(world: World, nemesis: Nemesis) -> None:
    """Each new leader in turn looks crashed to the others, and is not."""
    await apply(world, "web")
    for _ in range(5):
        leader = await settled_leader(world)
        for standby in world.seats:
            nemesis.block(standby.name, leader.name, 1)
            world.network.reset(standby.name, leader.name)
        await asyncio.sleep(1.5)
    expect(len(world.history.of(EpochRaised)) == 2, "one needless takeover, and no flapping")


# Launching and killing.


@incident
async def leader_killed_before_and_after_running(world: World, nemesis: Nemesis) -> None:
    await settled_leader(world)
    nemesis.at_call(Call.ACKNOWLEDGE, lambda seat: nemesis.kill(seat, lasts_s=1))
    await apply(world, "long", seconds=8)
    await reported(world, "TASK_RUNNING")
    nemesis.kill(await settled_leader(world), lasts_s=1)
    await runs_once(world, "long")


@incident
async def job_cancelled_while_its_launch_is_delayed(world: World, nemesis: Nemesis) -> None:
    await settled_leader(world)
    nemesis.at_call(Call.ACCEPT, lambda _: 3.0)
    world.landed("delay ACCEPT")
    await apply(world, "web")
    await world.until("the launch", lambda: launches(world))
    await world.clients.ask(Step("cancel", "delete", "web"))
    await asyncio.sleep(4.5)
    expect(not world.mesos.running, "the task to be killed promptly, if it started")
    await apply(world, "other", seconds=0)


@incident
async def questions_overtake_slow_launches(world: World, nemesis: Nemesis) -> None:
    """Each new stream brings a reconciliation, while the launch of the last is still on its way."""
    leader = await settled_leader(world)
    for _ in range(3):
        nemesis.at_call(Call.ACCEPT, lambda _: 2.0)
    await apply(world, "slow", seconds=1)
    for _ in range(8):
        await asyncio.sleep(world.rng.choice([1, 2.5]))
        world.network.reset(leader.name, MESOS, keep_requests=True)
        world.landed("cut connections", leader.name)
    await runs_once(world, "slow")


@incident
async def launch_dropped_and_leader_killed(world: World, nemesis: Nemesis) -> None:
    await settled_leader(world)
    nemesis.at_call(Call.ACCEPT, lambda seat: nemesis.kill(seat, lasts_s=1))
    await apply(world, "once", seconds=1, retries=0)
    await runs_once(world, "once")
    expect(starts(world, "once")[0].task_id.split("-")[-2] == "2", "a task ID of the new epoch")


@incident
async def master_killed_after_a_launch(world: World, nemesis: Nemesis) -> None:
    await apply(world, "long", seconds=10)
    _, host = await started(world, "long")
    host.partition()
    nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 6)
    if master := world.mesos.datacenter.leader:
        master.kill()
        nemesis.lasting("kill master", master.index, nemesis.on_mesos(master.start), 5)
    await runs_once(world, "long")


@incident
async def offers_rescinded_at_once(world: World, nemesis: Nemesis) -> None:
    def rescind(_: Seat) -> float:
        for host in world.mesos.datacenter.hosts:
            host.reset_connection()
        world.landed("rescind offers")
        return 0.1

    await settled_leader(world)
    for _ in range(5):
        nemesis.at_call(Call.ACCEPT, rescind)
    await apply(world, "once", seconds=1, retries=0)
    await runs_once(world, "once")
    expect(len(launches(world)) > 1, "some launches to be dropped")


@incident
async def first_revive_and_first_kill_lost(world: World, nemesis: Nemesis) -> None:
    await settled_leader(world)
    await asyncio.sleep(2)
    for kind in (Call.REVIVE, Call.KILL):
        nemesis.at_call(kind, lambda seat: world.landed("lose a call", seat.name))
    await apply(world, "web")
    await world.until("a start soon", lambda: starts(world, "web"), 3)
    await world.clients.ask(Step("stop", "stop", "web"))


# Mesos and its agents.


@incident
async def traffic_to_the_master_swallowed(world: World, nemesis: Nemesis) -> None:
    """First on an open stream, and then for the next leader, before it has one."""

    def swallow(seat: Seat) -> float:
        nemesis.block(seat.name, MESOS, 60)
        nemesis.block(MESOS, seat.name, 60)
        return 0

    swallow(first := await settled_leader(world))
    nemesis.at_call(Call.SUBSCRIBE, lambda seat: 0 if seat is first else swallow(seat))
    await apply(world, "once", seconds=1)
    await runs_once(world, "once")
    expect(world.kernel.now < 55, "a handover to a replica that reaches Mesos")


@incident
async def launch_crosses_an_agents_return(world: World, nemesis: Nemesis) -> None:
    """The task runs, but the master never records it, and says that it is gone."""

    def partition(_: Seat) -> float:
        for host in world.mesos.datacenter.hosts:
            host.partition()
            nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 6)
        return 0

    await settled_leader(world)
    nemesis.at_call(Call.ACCEPT, partition)
    await apply(world, "web")
    await started(world, "web")
    nemesis.kill(await settled_leader(world), lasts_s=1)
    await asyncio.sleep(10)
    expect(len(starts(world, "web")) == 1, "no second start")
    await world.clients.ask(Step("stop", "stop", "web"))
    await world.until("its executor to be shut down", lambda: not world.mesos.running)


@incident
async def deposed_master_says_gone(world: World, nemesis: Nemesis) -> None:
    """It thaws, takes a SUBSCRIBE, and knows nothing of what was launched through its successor."""
    await settled_leader(world)
    deposed = await world.until("a master", lambda: world.mesos.datacenter.leader)
    deposed.freeze()
    nemesis.lasting("freeze master", deposed.index, nemesis.on_mesos(deposed.thaw), 60)
    await world.until("another", lambda: world.mesos.datacenter.leader is not deposed)

    def switch(seat: Seat) -> float:
        world.kernel.after(0, nemesis.kill, seat, "kill after ACCEPT", 1)
        world.kernel.after(0, nemesis.on_mesos(deposed.thaw))
        for each in world.seats:
            each.masters.listed_first = deposed.index
        return 0

    await apply(world, "first", seconds=0)
    await runs_once(world, "first")
    nemesis.at_call(Call.ACCEPT, switch)
    await apply(world, "long", seconds=15)
    await runs_once(world, "long")


@incident
async def agent_partitioned_and_healed(world: World, nemesis: Nemesis) -> None:
    await apply(world, "kept")
    await apply(world, "replaced", replace_after="1s")
    hosts = [(await started(world, name))[1] for name in ("kept", "replaced")]
    for host in hosts[1:] if len(world.mesos.datacenter.hosts) == 2 else hosts:
        host.partition()
        nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 9)
    await asyncio.sleep(15)
    expect(len(starts(world, "kept")) == 1, "an unreplaced task to be kept")
    expect(len(starts(world, "replaced")) == 2, "a replacement")
    expect(len(world.mesos.live_tasks("replaced")) == 1, "exactly one of the pair to be stopped")


@incident
async def slow_stop_on_a_partitioned_agent(world: World, nemesis: Nemesis) -> None:
    await apply(world, "slow", stop_s=3)
    task_id, host = await started(world, "slow")
    host.partition()
    nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 9)
    await world.clients.ask(Step("kill", "kill", "slow", task_id=task_id))
    await asyncio.sleep(8)
    expect(len(starts(world, "slow")) == 1, "no replacement while its fate is unknown")
    await world.until("the original to die", lambda: task_id not in world.mesos.live_tasks())
