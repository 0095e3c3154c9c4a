"""Incidents in which a launch or a kill is lost or late."""

import asyncio

from chaos.history import Step
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.masters import MESOS
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.incidents.script import (
    apply,
    incident,
    launches,
    reported,
    runs_once,
    settled_leader,
    started,
    starts,
)
from chaos.sim.jobs.world import JobWorld
from hasched.proto.scheduler_pb2 import Call


@incident
async def leader_killed_before_and_after_running(world: JobWorld, nemesis: Nemesis) -> None:
    await settled_leader(world)
    nemesis.at_call(Call.ACKNOWLEDGE, lambda machine: nemesis.kill(machine, lasts_s=1))
    await apply(world, "long", seconds=8)
    await reported(world, "TASK_RUNNING")
    nemesis.kill(await settled_leader(world), lasts_s=1)
    await runs_once(world, "long")


@incident
async def job_cancelled_while_its_launch_is_delayed(world: JobWorld, nemesis: Nemesis) -> None:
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
async def questions_overtake_slow_launches(world: JobWorld, nemesis: Nemesis) -> None:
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
async def launch_dropped_and_leader_killed(world: JobWorld, nemesis: Nemesis) -> None:
    await settled_leader(world)
    nemesis.at_call(Call.ACCEPT, lambda machine: nemesis.kill(machine, lasts_s=1))
    await apply(world, "once", seconds=1, retries=0)
    await runs_once(world, "once")
    expect(starts(world, "once")[0].task_id.split("-")[-2] == "2", "a task ID of the new epoch")


@incident
async def master_killed_after_a_launch(world: JobWorld, nemesis: Nemesis) -> None:
    await apply(world, "long", seconds=10)
    _, host = await started(world, "long")
    host.partition()
    nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 6)
    if master := world.mesos.datacenter.leader:
        master.kill()
        nemesis.lasting("kill master", master.index, nemesis.on_mesos(master.start), 5)
    await runs_once(world, "long")


@incident
async def offers_rescinded_at_once(world: JobWorld, nemesis: Nemesis) -> None:
    def rescind(_: Machine) -> float:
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
async def first_revive_and_first_kill_lost(world: JobWorld, nemesis: Nemesis) -> None:
    await settled_leader(world)
    await asyncio.sleep(2)
    for kind in (Call.REVIVE, Call.KILL):
        nemesis.at_call(kind, lambda machine: world.landed("lose a call", machine.name))
    await apply(world, "web")
    await world.until("a start soon", lambda: starts(world, "web"), 3)
    await world.clients.ask(Step("stop", "stop", "web"))
