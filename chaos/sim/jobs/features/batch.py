"""Workloads of batch jobs: gangs, schedules, pipelines, retries and timeouts."""

from functools import partial
from itertools import count
from typing import Any

from chaos.sim.cluster import faults
from chaos.sim.jobs.features.user import User, revised
from chaos.sim.jobs.world import JobWorld
from hasched.proto.scheduler_pb2 import Call

CHAIN = {"second": ["first"], "third": ["second"]}
DIAMOND = {"left": ["first"], "right": ["first"], "last": ["left", "right"]}
QUOTA_CPUS = 6
RERUN_DIAMOND = {"join": ["sound", "flawed"], "sound": ["head"], "flawed": ["head"], "head": []}


def large_gang(agents: int) -> dict[str, Any]:
    """An agent holds one member, so no two such gangs run at once."""
    return {"gang": True, "instances": agents // 2 + 1, "resources": {"cpus": 2.1, "mem": 32}}


async def gangs(user: User) -> None:
    rng, names = user.rng, ["gang-a", "gang-b"]
    are_large = (roll := rng.random()) < 0.5
    if has_quota := roll > 0.8:
        _keep_quota(user.world)
    for name in names:
        spec = user.job(
            name,
            seconds=rng.choice([0.3, 1, 4]),
            failures=rng.choice([0, 0, 1, 2]),
            retries=rng.choice([0, 1, 2]),
            instances=rng.randint(2, 4),
            gang=True,
        )
        if are_large:
            spec |= large_gang(len(user.world.mesos.datacenter.hosts))
        elif has_quota:
            spec |= {"instances": 3, "resources": {"cpus": 1, "mem": 32}}
        if rng.random() < 0.4:
            spec["gang"], spec["env"]["CHAOS_LEADER"] = {"ends_with": 1}, "1"
        await user.apply(spec)
    async for roll in user.turns(3):
        name = rng.choice(names)
        if rng.random() < 0.3:
            user.disturb_next(Call.ACCEPT)
        if roll < 0.4:
            await user.ask("trigger", name)
        elif roll < 0.8:
            await user.on_a_task("kill", name)
        else:
            await user.ask("stop", name)
            await user.ask("start", name)


def _keep_quota(world: JobWorld) -> None:
    """Under a quota, Mesos trims its offers. Each new master must be told of it."""
    told: list[object] = []

    def tell() -> None:
        if (master := world.mesos.master) and master not in told:
            told.append(master)
            master.allocator.set_quota("hasched", {"cpus": QUOTA_CPUS * 1000})
        world.kernel.after(1, tell)

    tell()


async def schedules(user: User) -> None:
    rng, world = user.rng, user.world
    schedule = {
        "cron": "* * * * *",
        "overlap": rng.choice(["skip", "allow", "queue", "replace"]),
        "missed": rng.choice(["run-once", "skip", "run-all"]),
    }
    await user.apply(user.job("minutely", seconds=rng.choice([0.2, 1, 2.5]), schedule=schedule))
    async for roll in user.turns(1.2):
        if roll < 0.6:
            leap(user, minutes=rng.choice([1, 1, 1, 3]))
        elif roll < 0.75:
            await user.ask("trigger", "minutely", backfill=world.wall_clock // 60 * 60 - 60)
        else:
            await user.ask(rng.choice(["stop", "start", "start"]), "minutely")
    await stop_when_idle(user, "minutely")


def leap(user: User, minutes: int = 1) -> None:
    """Advances the clocks to just before or after a cron instant, which is cheaper than waiting."""
    rng, world = user.rng, user.world
    world.advance_clocks(max(0, 60 * minutes - world.wall_clock % 60 + rng.uniform(-2, 1)))
    rng.choice([faults.hand_over, faults.hand_over, faults.kill_replica])(user.nemesis)


async def stop_when_idle(user: User, name: str) -> None:
    """Stops a scheduled job between runs, or the cluster would never settle."""
    async for status in user.watch(name):
        if status.state in ("scheduled", "stopped", "failed"):
            await user.ask("stop", name)
            return


async def pipelines(user: User) -> None:
    """Each later run of the first job is a backfill, whose time marks all that stems from it."""
    rng, times = user.rng, count(60, 60)
    followers = rng.choice([CHAIN, DIAMOND])
    for name, after in [*followers.items(), ("first", [])]:
        spec = user.job(name, seconds=rng.choice([0, 0.3, 1]), failures=int(rng.random() < 0.15))
        await user.apply(spec | {"after": after, "retries": rng.choice([0, 1])})
    async for roll in user.turns(2.5):
        if roll < 0.7:
            await user.ask("trigger", "first", backfill=next(times))
        else:
            await user.ask("stop", name := rng.choice(["first", *followers]))
            await user.ask("start", name)


async def reruns(user: User) -> None:
    """One branch of a diamond fails, is corrected, and is run again for the same time."""
    rng = user.rng
    specs = {
        name: user.job(name, seconds=rng.choice([0, 0.3, 1]), after=after)
        for name, after in RERUN_DIAMOND.items()
    }
    specs["flawed"] = revised(specs["flawed"], "crash")
    for spec in specs.values():
        await user.apply(spec)
    await user.ask("trigger", "head", backfill=60)
    await user.world.until("both runs to end", partial(_has_ended, user, "flawed", runs=2), 120)
    await user.apply(revised(specs["flawed"]))
    await user.ask("trigger", "flawed", backfill=rng.choice([None, None, 60]))


def _has_ended(user: User, job: str, runs: int) -> bool:
    view = user.world.committed
    index = view.state.index.of_job(job) if view else None
    return index is not None and len(index.runs) == runs and not index.open_runs


async def broken_hosts(user: User) -> None:
    """One host fails every task, and a run's retries must find the others."""
    faults.break_host(user.nemesis, user.rng.choice([4, 20]))
    await user.apply(user.job("retried", seconds=0.3, instances=6, retries=2))
    async for _ in user.turns(8):
        await user.ask("trigger", "retried")


async def timeouts(user: User) -> None:
    """Tasks overrun their time, or are on a host that is cut off when it is up."""
    rng = user.rng
    keys = {"timeout": "2s", "stop_grace": "1s", "retries": rng.choice([0, 1]), "instances": 2}
    await user.apply(user.job("limited", seconds=rng.choice([1.5, 60]), **keys))
    with user.injecting_faults():
        if rng.random() < 0.5 and await user.has_tasks("limited", 1):
            task_id = rng.choice(user.world.mesos.live_tasks("limited"))
            host = user.world.mesos.host_of(task_id)
            if rng.random() < 0.7:
                user.nemesis.partition(host, 8)
            else:
                faults.reboot_host(user.nemesis, host, lose_id=True)
    async for _ in user.turns(6):
        await user.ask("trigger", "limited")
