"""Incidents of persistent volumes."""

import asyncio

from chaos.history import Step
from chaos.sim.cluster.kernel import Process
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.incidents.script import apply, incident, settled_leader, started, starts
from chaos.sim.jobs.world import JobWorld
from hasched.proto.mesos_pb2 import Offer
from hasched.proto.scheduler_pb2 import Call

VOLUMES = [{"path": "data", "size": 64}]


async def _nothing_reserved(world: JobWorld) -> None:
    await world.until("nothing to be reserved", lambda: not world.mesos.datacenter.reservations())


@incident
async def leader_killed_between_destroy_and_unreserve(world: JobWorld, nemesis: Nemesis) -> None:
    """One call holds both, so the second is lost on its way, as it can be to an agent."""
    await apply(world, "store", volumes=VOLUMES)
    await started(world, "store")
    await settled_leader(world)
    usual = world.interference.on_call

    def cut_short(process: Process, call: Call) -> float | None:
        operations = call.accept.operations
        if not operations or operations[-1].type != Offer.Operation.UNRESERVE:
            return usual(process, call)
        del operations[-1]
        world.interference.on_call = usual
        process.freeze()  # or the end of its stream could overtake the call
        world.kernel.after(0.1, nemesis.kill, world.machine(process.name), "kill after DESTROY", 1)
        return 0

    def is_half_released() -> bool:
        held = world.mesos.datacenter.reservations()
        return bool(held) and not any(amount.volume_id for amount in held)

    world.interference.on_call = cut_short
    await world.clients.ask(Step("purge", "purge", "store"))
    await world.until("a reservation with no volume", is_half_released)
    await _nothing_reserved(world)


@incident
async def reserve_dropped_and_job_deleted(world: JobWorld, nemesis: Nemesis) -> None:
    """The call is lost, or arrives once the job has gone."""
    await settled_leader(world)
    delay_s = world.rng.choice([None, 2, 6])
    sent: list[float] = []

    def hold(_: object) -> float | None:
        sent.append(world.kernel.now)
        world.landed("delay RESERVE" if delay_s else "lose RESERVE")
        return delay_s

    nemesis.at_call(Call.ACCEPT, hold)
    await apply(world, "store", volumes=VOLUMES)
    await world.until("the RESERVE", lambda: sent)
    await world.clients.ask(Step("delete", "purge" if delay_s else "delete", "store"))
    await asyncio.sleep(8)
    await _nothing_reserved(world)
    expect(not starts(world, "store"), "no task")
    await apply(world, "other", seconds=0)


@incident
async def stateful_task_restarted_behind_a_partition(world: JobWorld, nemesis: Nemesis) -> None:
    await apply(world, "store", volumes=VOLUMES)
    task_id, host = await started(world, "store")
    await asyncio.sleep(2)
    host.partition()
    nemesis.lasting("partition agent", host.index, nemesis.on_mesos(host.heal), 9)
    await world.clients.ask(Step("restart", "restart", "store"))
    await asyncio.sleep(8)
    expect(len(starts(world, "store")) == 1, "no second copy while the agent is away")
    (second,) = await world.until("the restart", lambda: starts(world, "store")[1:])
    expect(second.found == task_id, "it to find what the first task wrote")
