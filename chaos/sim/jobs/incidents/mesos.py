"""Incidents of Mesos's masters and agents."""

import asyncio

from chaos.history import Step
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.masters import MESOS
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.incidents.script import (
    apply,
    incident,
    reported,
    runs_once,
    settled_leader,
    started,
    starts,
)
from chaos.sim.jobs.world import JobWorld
from hasched.proto.scheduler_pb2 import Call


@incident
async def traffic_to_the_master_swallowed(world: JobWorld, nemesis: Nemesis) -> None:
    """Traffic is dropped on an open stream, and then before the next leader has one."""

    def swallow(machine: Machine) -> float:
        nemesis.block(machine.name, MESOS, 60)
        nemesis.block(MESOS, machine.name, 60)
        return 0

    swallow(first := await settled_leader(world))
    nemesis.at_call(Call.SUBSCRIBE, lambda machine: 0 if machine is first else swallow(machine))
    await apply(world, "once", seconds=1)
    await runs_once(world, "once")
    expect(world.kernel.now < 55, "a handover to a replica that reaches Mesos")


async def _disowned_service(world: JobWorld, nemesis: Nemesis) -> None:
    """The task runs, but the master never records it, and says that it is gone."""

    def partition(_: Machine) -> float:
        for host in world.mesos.datacenter.hosts:
            host.partition()
            nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 6)
        return 0

    await settled_leader(world)
    nemesis.at_call(Call.ACCEPT, partition)
    await apply(world, "web")
    await reported(world, "TASK_RUNNING")
    await asyncio.sleep(1)
    nemesis.kill(await settled_leader(world), lasts_s=1)
    await asyncio.sleep(10)
    expect(len(starts(world, "web")) == 1, "no second start")


@incident
async def launch_crosses_an_agents_return(world: JobWorld, nemesis: Nemesis) -> None:
    await _disowned_service(world, nemesis)
    await world.clients.ask(Step("stop", "stop", "web"))
    await world.until("its executor to be shut down", lambda: not world.mesos.running)


@incident
async def disowned_task_abandoned(world: JobWorld, nemesis: Nemesis) -> None:
    """The operator believes the master, and the task runs all the same."""
    await _disowned_service(world, nemesis)
    (task_id,) = world.mesos.live_tasks()
    await world.clients.ask(Step("abandon", "abandon", "web", task_id=task_id))
    await world.until("it to be stopped", lambda: task_id not in world.mesos.live_tasks())


@incident
async def deposed_master_says_gone(world: JobWorld, nemesis: Nemesis) -> None:
    """A frozen master thaws, accepts a SUBSCRIBE, and denies its successor's tasks."""
    await settled_leader(world)
    deposed = await world.until("a master", lambda: world.mesos.datacenter.leader)
    deposed.freeze()
    nemesis.lasting("freeze master", deposed.index, nemesis.on_mesos(deposed.thaw), 60)
    await world.until("another", lambda: world.mesos.datacenter.leader is not deposed)

    def switch(machine: Machine) -> float:
        world.kernel.after(0, nemesis.kill, machine, "kill after ACCEPT", 1)
        world.kernel.after(0, nemesis.on_mesos(deposed.thaw))
        for each in world.machines:
            each.masters.listed_first = deposed.index
        return 0

    await apply(world, "first", seconds=0)
    await runs_once(world, "first")
    nemesis.at_call(Call.ACCEPT, switch)
    await apply(world, "long", seconds=15)
    await runs_once(world, "long")
    expect(world.logged["subscribed to Mesos"] <= 5, "no return to the deposed master")


@incident
async def agent_partitioned_and_healed(world: JobWorld, nemesis: Nemesis) -> None:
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
async def slow_stop_on_a_partitioned_agent(world: JobWorld, nemesis: Nemesis) -> None:
    await apply(world, "slow", stop_s=3)
    task_id, host = await started(world, "slow")
    host.partition()
    nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 9)
    await world.clients.ask(Step("kill", "kill", "slow", task_id=task_id))
    await asyncio.sleep(8)
    expect(len(starts(world, "slow")) == 1, "no replacement while its fate is unknown")
    await world.until("the original to die", lambda: task_id not in world.mesos.live_tasks())
