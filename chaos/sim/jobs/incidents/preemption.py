"""Incidents in which something comes between an eviction and the launch that it is for."""

import asyncio
from typing import Any

from chaos.history import AttemptStored, Step
from chaos.sim.cluster.mesos import AGENT_CPUS
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.rival import Rival
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.incidents.script import incident, settled_leader, started
from chaos.sim.jobs.world import Contest, JobWorld
from chaos.workload import job
from hasched.proto.scheduler_pb2 import Call

SPARE, WEB, GANG = "spare@lab", "web@shop", "mpi@shop"


async def _apply(world: JobWorld, full_name: str, cpus: int, **keys: Any) -> None:
    name, namespace = full_name.split("@")
    spec = job(name, namespace=namespace, resources={"cpus": cpus, "mem": 32}, **keys)
    await world.clients.ask(Step(f"apply-{name}", "apply", full_name, spec))


async def _lend_everything(world: JobWorld, stop_s: float) -> None:
    """`lab` fills the cluster with tasks of one cpu, and `shop` has a guarantee of two."""

    async def end() -> None:
        await world.clients.ask(Step("stop", "stop", SPARE))

    world.contest = Contest({SPARE, WEB, GANG}, end)
    for spec in ({"name": "lab"}, {"name": "shop", "guarantee": {"cpus": 2}}):
        await world.clients.ask(Step(f"define-{spec['name']}", "define", "", spec))
    cpus = AGENT_CPUS * len(world.mesos.datacenter.hosts)
    await _apply(world, SPARE, 1, seconds=100_000, stop_s=stop_s, instances=cpus, preemptible=True)
    await world.until("a full cluster", lambda: len(world.mesos.running) == cpus)
    await settled_leader(world)


def _evicted(world: JobWorld) -> set[str]:
    return {record.task_id for record in world.history.of(AttemptStored) if record.preempted_by}


@incident
async def leader_killed_between_an_eviction_and_its_launch(
    world: JobWorld, nemesis: Nemesis
) -> None:
    """One leader dies before its KILL, the next during the grace, and a third at the launch."""
    await _lend_everything(world, stop_s=6)
    nemesis.at_call(Call.KILL, lambda machine: nemesis.kill(machine, lasts_s=1))
    await _apply(world, WEB, 2)
    await world.until("an eviction", lambda: _evicted(world))
    await asyncio.sleep(world.rng.uniform(1.5, 4))
    nemesis.kill(await settled_leader(world), lasts_s=1)
    nemesis.at_call(Call.ACCEPT, lambda machine: nemesis.kill(machine, lasts_s=1))
    await started(world, WEB)
    expect(len(_evicted(world)) == 2, "two tasks to be evicted")


@incident
async def rival_takes_the_freed_room(world: JobWorld, nemesis: Nemesis) -> None:
    """The claim lapses, and a new leader keeps to the back-off before it evicts again."""
    await _lend_everything(world, stop_s=0)
    rival = Rival(world, offers=1)
    await _apply(world, WEB, 1)
    await world.until("the claim to lapse", lambda: world.logged["claim lapsed"])
    nemesis.kill(await settled_leader(world), lasts_s=1)
    await asyncio.sleep(10)
    expect(len(_evicted(world)) == 1, "no eviction during the back-off")
    await started(world, WEB)
    expect(len(_evicted(world)) == 2, "one more eviction after it")
    rival.leave()


@incident
async def gang_wins_back_its_guarantee_across_a_failover(world: JobWorld, nemesis: Nemesis) -> None:
    await _lend_everything(world, stop_s=2)
    await _apply(world, GANG, 1, seconds=1, instances=2, gang=True)
    await asyncio.sleep(world.rng.uniform(0.5, 3))
    nemesis.kill(await settled_leader(world), lasts_s=1)
