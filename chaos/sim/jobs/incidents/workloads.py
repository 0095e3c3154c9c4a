"""Incidents of schedules, rollouts and gangs."""

import asyncio
from typing import Any

from chaos.history import EntryStored, EpochRaised, RunStored, Step, TaskEnded
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.features.batch import large_gang
from chaos.sim.jobs.features.user import revised
from chaos.sim.jobs.incidents.script import apply, incident, settled_leader, started, starts
from chaos.sim.jobs.seeds import EXTRA_ATTRIBUTES
from chaos.sim.jobs.world import JobWorld
from chaos.workload import job
from hasched import views
from hasched.ha.log.log import FRAGMENT_BYTES
from hasched.proto.scheduler_pb2 import Call


async def _succeeds(world: JobWorld, name: str, run: int = 1) -> None:
    def has_succeeded() -> bool:
        runs = world.history.of(RunStored)
        return any((r.job, r.number) == (name, run) and r.ended and r.succeeded for r in runs)

    await world.until(f"{name} to succeed", has_succeeded)


@incident
async def leader_changed_around_cron_ticks(world: JobWorld, nemesis: Nemesis) -> None:
    schedule = {"cron": "* * * * *", "overlap": "skip", "missed": "run-once"}
    for name in ("active", "stopped"):
        await apply(world, name, seconds=0.2, schedule=schedule)
    await world.clients.ask(Step("stop", "stop", "stopped"))
    await _succeeds(world, "active")
    offsets_s = (-1, -0.05, 0, 0.05, 1)
    for run, offset_s in enumerate(offsets_s, 2):
        # The first change of leader brings the clock to a few seconds before the next instant.
        world.advance_clocks(60 * ((world.wall_clock + 30) // 60) + 55 - world.wall_clock)
        nemesis.kill(await settled_leader(world), lasts_s=0.5)
        await asyncio.sleep(60 - world.wall_clock % 60 - 2)
        leader = await settled_leader(world)
        await asyncio.sleep(60 - leader.wall_clock() % 60 + offset_s)
        nemesis.kill(leader, lasts_s=0.5)
        await _succeeds(world, "active", run)
    expect(len(starts(world, "active")) == 1 + len(offsets_s), "one start for each instant")
    expect(not starts(world, "stopped"), "the stopped job to stay stopped")


async def _five_instances(world: JobWorld, **keys: Any) -> dict[str, Any]:
    spec = job("web", instances=5, **keys)
    await world.clients.ask(Step("first", "apply", "web", spec))
    await world.until("five tasks", lambda: len(world.mesos.running) == 5)
    await asyncio.sleep(2)
    return spec


def _updated(world: JobWorld) -> int:
    return sum(task.started.revision == 2 for task in world.mesos.running.values())


@incident
async def leader_killed_at_each_step_of_a_rollout(world: JobWorld, nemesis: Nemesis) -> None:
    surge = world.rng.choice([0, 1])
    spec = await _five_instances(world, update={"max_unavailable": 1 - surge, "max_surge": surge})
    await world.clients.ask(Step("second", "apply", "web", revised(spec)))
    seen = world.mesos.live_tasks()
    while not _updated(world) == len(seen) == 5:
        await world.until("the next step", lambda: world.mesos.live_tasks() != seen)  # noqa: B023
        seen = world.mesos.live_tasks()
        expect(5 - (1 - surge) <= len(seen) <= 5 + surge, "the number of tasks to stay in bounds")
        nemesis.kill(world.leading or nemesis.victim(), lasts_s=0.3)


@incident
async def rollout_with_an_instance_on_a_dead_agent(world: JobWorld, nemesis: Nemesis) -> None:
    replace_after = world.rng.choice(["never", "2s"])
    update = {"max_unavailable": 1, "max_surge": 0}
    spec = await _five_instances(world, update=update, replace_after=replace_after)
    _, host = await started(world, "web")
    world.mesos.power_off(host.index)
    nemesis.lasting("power off", host.index, nemesis.on_mesos(host.start), 600)
    await asyncio.sleep(5)
    await world.clients.ask(Step("second", "apply", "web", revised(spec)))
    nemesis.kill(await settled_leader(world), lasts_s=1)
    if replace_after != "never":
        await world.until("the rollout to end", lambda: _updated(world) == 5)
        return
    await asyncio.sleep(8)
    view = await world.until("a leader", lambda: world.committed)
    reasons = {wait.reason for wait in views.waits(view, view.state.jobs["web"])}
    expect("unreachable" in reasons, f"the unreachable task to be named, and not only {reasons}")
    expect(not _updated(world), "no further task to be stopped meanwhile")


@incident
async def timeout_on_a_host_that_never_returns(world: JobWorld, nemesis: Nemesis) -> None:
    await apply(world, "limited", seconds=60, timeout="2s", stop_grace="1s")
    _, host = await started(world, "limited")
    world.mesos.power_off(host.index)
    world.landed("power off", host.index)


@incident
async def one_of_four_gang_members_fails(world: JobWorld, nemesis: Nemesis) -> None:
    await apply(world, "gang", seconds=2, instances=4, gang=True, retries=1)
    task_id, _ = await started(world, "gang")
    world.mesos.tasks.end(world.mesos.running[task_id], "failed")
    world.landed("fail a member", task_id)
    await _succeeds(world, "gang")
    ends = [end.how for end in world.history.of(TaskEnded)]
    expect(ends[-4:] == ["succeeded"] * 4, "all four to run again")
    expect(set(ends[1:-4]) <= {"signalled"}, "the other members to be stopped")


@incident
async def two_gangs_that_each_need_most_agents(world: JobWorld, nemesis: Nemesis) -> None:
    keys = large_gang(len(world.mesos.datacenter.hosts))
    for name in ("gang-a", "gang-b"):
        await apply(world, name, seconds=3, **keys)
    await apply(world, "small", seconds=1, instances=20, resources={"cpus": 1, "mem": 32})
    nemesis.kill(await settled_leader(world), lasts_s=1)
    for name in ("gang-a", "gang-b", "small"):
        await _succeeds(world, name)
    expect(
        len(starts(world, "gang-a") + starts(world, "gang-b")) == 2 * keys["instances"],
        "one try each",
    )


@incident
async def leader_killed_between_a_gangs_launches(world: JobWorld, nemesis: Nemesis) -> None:
    def first_launch(machine: Machine) -> float:
        machine.process.freeze()  # or the end of its stream could overtake the call
        world.kernel.after(0.1, nemesis.kill, machine, "kill between two launches", 1)
        return 0

    await settled_leader(world)
    keys = large_gang(len(world.mesos.datacenter.hosts))
    nemesis.at_call(Call.ACCEPT, first_launch)
    for _ in range(keys["instances"] - 1):
        nemesis.at_call(Call.ACCEPT, lambda _: None)
    await apply(world, "gang", seconds=1, retries=0, **keys)
    await _succeeds(world, "gang")
    expect(len(starts(world, "gang")) == 1 + keys["instances"], "one part, and then the whole")


# An attempt's record keeps each attribute that its job counts by, so these make it about 10 KB.
_BULKY = {f"{'a' * 55}{number}": "v" * 250 for number in range(32)}


@incident
async def gang_whose_records_total_two_megabytes(world: JobWorld, nemesis: Nemesis) -> None:
    """Such a gang starts, even if the leader dies in the middle of that commit."""
    size = 210
    keys = {"instances": size, "gang": True, "resources": {"cpus": 0.01, "mem": 32}}
    limits = [f"{name} max {size}" for name in _BULKY]
    await settled_leader(world)
    await apply(world, "huge", seconds=0.5, constraints=limits, **keys)
    placed_in = len(world.history.of(EntryStored))
    await started(world, "huge")
    entries = len(world.history.of(EntryStored)) - placed_in
    expect(entries * FRAGMENT_BYTES > 2_000_000, "2 MB to be written before the first start")
    await _succeeds(world, "huge")
    expect(len(world.history.of(EpochRaised)) == 1, "the leader to keep its session")

    def part_way(machine: Machine) -> None:
        log = world.ensemble.tree[world.store.log].children
        last = world.ensemble.tree[f"{world.store.log}/{max(log)}"]
        if len(last.data) > FRAGMENT_BYTES:
            nemesis.kill(machine, "kill inside a commit", 1)
        else:
            nemesis.at_write("log/", part_way)

    nemesis.at_write("log/", part_way)
    await world.clients.ask(Step("again", "trigger", "huge"))
    await _succeeds(world, "huge", 2)
    expect(len(starts(world, "huge")) == 2 * size, "each member to start once in each run")


EXTRA_ATTRIBUTES[gang_whose_records_total_two_megabytes] = "".join(
    f"{name}:{value};" for name, value in _BULKY.items()
)
