"""Workloads in which a task outlives its record: a restore, and a task given up for dead."""

import asyncio
from functools import partial
from itertools import chain
from typing import Any

from chaos.history import Action, StoreRestored, StraysSeen, UpdateSent
from chaos.sim.cluster import faults
from chaos.sim.jobs import recovery
from chaos.sim.jobs.features.user import User, revised
from chaos.sim.jobs.world import JobWorld
from hasched.local.mesos.model import ProcessState
from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.messages import TERMINAL

# A task that is told to stop is then still alive when its agent has become unreachable.
SLOW_STOP_S = 8
MAX_DELETION_S = 90


async def returns(user: User) -> None:
    """The operator abandons an unreachable task. It comes back, and may be cut off once more."""
    rng, world = user.rng, user.world
    spec = user.job("revenant", replace_after="never", stop_s=rng.choice([0.5, *[SLOW_STOP_S] * 3]))
    with user.injecting_faults():
        await user.apply(spec)
        if not await user.has_tasks("revenant", 1):
            return
        (task_id, *_) = world.mesos.live_tasks("revenant")
        host = world.mesos.host_of(task_id)
        user.nemesis.partition(host, 10)
        if not await user.wait(partial(_is_unreachable, world, task_id), 10):
            return
        await user.ask("abandon", "revenant", task_id=task_id)
        if rng.random() < 0.25:  # its record goes, so it comes back as a stray
            await user.ask("delete", "revenant")
            deadline = world.kernel.now + MAX_DELETION_S
            while not await user.apply(spec):
                if world.kernel.now > deadline:
                    return  # it waits for a replacement that is unreachable in its turn
                await asyncio.sleep(1)
        await asyncio.sleep(rng.uniform(0, 1))
        user.nemesis.on_mesos(host.heal)()
        await asyncio.sleep(rng.choice([0.1, 0.5, 2]))
        if rng.random() < 0.8:
            user.nemesis.partition(host, lasts_s := world.mesos.timings.unreachable_after + 1.5)
            for other in world.mesos.live_tasks("revenant"):
                if other != task_id:
                    world.mesos.tasks.end(world.mesos.running[other], "failed")
            await asyncio.sleep(lasts_s)


async def restores(user: User) -> None:
    """Work goes on after a backup, and the store is lost. The operator follows the runbook."""
    rng, world = user.rng, user.world
    files = {spec["name"]: spec for spec in _jobs(user)}
    with user.injecting_faults():
        early = rng.sample(list(files), rng.randint(1, len(files)))
        for name in early:
            await user.apply(files[name])
        await asyncio.sleep(rng.choice([0, 0.5, 2]))
        backup = await recovery.back_up(world)
        changed = [name for name in files if name not in early]
        for name in changed:
            await user.apply(files[name])
        for _ in range(rng.randint(1, 3)):
            changed.append(await _change_a_service(user, files))
            await asyncio.sleep(rng.expovariate(1))
        await user.has_tasks("single", files["single"]["instances"], timeout_s=2)
        is_hasty = rng.random() < 0.2 and await _cut_off_a_task(user, "single")
        master = world.mesos.master
        await recovery.lose_store_and_restore(world, backup, rng.choice([0.1, 1, 3]))

        listing = partial(_first_list, world, master) if is_hasty else None
        strays = await world.until("a list of strays", listing or partial(_full_list, world), 100)
        world.history.add(strays)
        for name in dict.fromkeys(changed):
            await user.apply(files[name])
        await _resume(user, strays.task_ids)
    await _settle(user, "adopt")
    await _settle(user, "kill stray")
    await _decide_held_run(user)


def _jobs(user: User) -> list[dict[str, Any]]:
    rng, surge = user.rng, user.rng.choice([0, 0, 1])
    update = {"max_unavailable": 1 - surge, "max_surge": surge}
    stop_s = rng.choice([0, SLOW_STOP_S])
    return [
        user.job("single", instances=1, replace_after="never", stop_s=stop_s),
        user.job("site", instances=rng.randint(1, 3), ports=["main"], update=update),
        user.job(
            "chores",
            seconds=rng.choice([0.5, 2, 8]),
            instances=rng.randint(1, 4),
            parallelism=2,
            retries=rng.choice([0, 1]),
        ),
    ]


async def _change_a_service(user: User, files: dict[str, dict[str, Any]]) -> str:
    """Each change launches tasks that the backup lacks. Returns the service's name."""
    name, roll = user.rng.choice(["single", "site"]), user.rng.random()
    if roll < 0.3:
        await user.on_a_task("kill", name)
        return name
    spec = files[name]
    files[name] = revised(spec) if roll < 0.5 else {**spec, "instances": spec["instances"] + 1}
    await user.apply(files[name])
    return name


async def _cut_off_a_task(user: User, name: str) -> bool:
    """Returns once its agent is unreachable, which it stays until after the restore."""
    if tasks := user.world.mesos.live_tasks(name):
        user.nemesis.partition(user.world.mesos.host_of(tasks[-1]), 12)
    return bool(tasks and await user.wait(partial(_is_unreachable, user.world, tasks[-1]), 5))


def _first_list(world: JobWorld, first_master: Master | None) -> StraysSeen | None:
    """For an operator who waits for no agent. A master lists the tasks that it has lost sight of.

    Whatever the leader shows, those count as listed if that master has led throughout.
    """
    view, master = world.committed, world.mesos.master
    if not view or not master or view.state.cluster.expects_strays:
        return None
    restored_at = world.history.of(StoreRestored)[-1].at
    updates = (update for update in world.history.of(UpdateSent) if update.at < restored_at)
    lost = {update.task_id for update in updates if update.state == "TASK_UNREACHABLE"}
    tasks = chain.from_iterable(master.cluster.unreachable_tasks.values())
    listed = [task.id for task in tasks if master is first_master and task.id in lost]
    return StraysSeen(world.kernel.now, [*recovery.unsettled_strays(view), *listed])


def _full_list(world: JobWorld) -> StraysSeen | None:
    """The runbook's step 4 waits until every agent is active, and so has told of its tasks."""
    view, master, hosts = world.committed, world.mesos.master, world.mesos.datacenter.hosts
    if not view or not master or view.state.cluster.expects_strays:
        return None
    agents = [
        master.cluster.agents.get(host.agent_id)
        for host in hosts
        if host.state is ProcessState.RUNNING
    ]
    if sum(bool(agent and agent.connected) for agent in agents) < len(hosts):
        return None
    strays = recovery.unsettled_strays(view)
    tasks = (task for agent in master.cluster.agents.values() for task in agent.tasks.values())
    known = {each.id for task in view.state.attempts.values() for each in (task, *task.members)}
    if all(t.state in TERMINAL or t.id in strays or t.id in known for t in tasks):
        return StraysSeen(world.kernel.now, strays)
    return None


async def _resume(user: User, strays: list[str]) -> None:
    """Before or after the strays are dealt with. Then the agent of one may be cut off."""
    rng, world = user.rng, user.world
    if first := rng.choice([None, None, "adopt", "kill stray"]):
        await _settle(user, "adopt" if first == "adopt" else "kill stray")
    await user.ask("resume")
    running = [task_id for task_id in strays if task_id in world.mesos.running]
    if running and rng.random() < 0.8:
        unreachable_s = world.mesos.timings.unreachable_after
        # Most often one that nothing may replace.
        victim = rng.choice([*running, *(t for t in running * 3 if t.startswith("single"))])
        user.nemesis.partition(world.mesos.host_of(victim), unreachable_s + 3)
        await asyncio.sleep(rng.uniform(0, unreachable_s + 1))
        if rng.random() < 0.4:
            rng.choice([faults.hand_over, faults.kill_replica])(user.nemesis)
        await asyncio.sleep(unreachable_s + 1)


async def _settle(user: User, action: Action) -> None:
    view = await user.wait(lambda: user.world.committed, 10)
    for task_id in recovery.unsettled_strays(view) if view else ():
        await user.ask(action, task_id=task_id)


async def _decide_held_run(user: User) -> None:
    """As docs/runbooks/held-runs.md says: let it go on, or give it up."""
    if user.rng.random() < 0.3:
        await user.ask("stop", "chores")
    view = await user.wait(lambda: user.world.committed, 10)
    for task_id in recovery.unreachable_tasks(view) if view else ():
        if task_id not in user.world.mesos.running:
            await user.ask("abandon", task_id=task_id)
    await user.ask("start", "chores")


def _is_unreachable(world: JobWorld, task_id: str) -> bool:
    return bool((view := world.committed) and task_id in recovery.unreachable_tasks(view))
