"""Workloads of batch jobs: gangs, schedules and pipelines."""

from itertools import count
from typing import Any

from chaos.sim import faults
from chaos.sim.features.user import User
from hasched.proto.scheduler_pb2 import Call

CHAIN = {"second": ["first"], "third": ["second"]}
DIAMOND = {"left": ["first"], "right": ["first"], "last": ["left", "right"]}


def large_gang(agents: int) -> dict[str, Any]:
    """An agent holds one member, so no two such gangs run at once."""
    return {"gang": True, "instances": agents // 2 + 1, "resources": {"cpus": 2.1, "mem": 32}}


async def gangs(user: User) -> None:
    rng, names = user.rng, ["gang-a", "gang-b"]
    are_large = rng.random() < 0.5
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
        if rng.random() < 0.4:
            spec["gang"], spec["env"]["CHAOS_LEADER"] = {"ends_with": 1}, "1"
        await user.apply(spec)
    async for roll in user.turns(3):
        name = rng.choice(names)
        if rng.random() < 0.3:
            user.upset_next(Call.ACCEPT)
        if roll < 0.4:
            await user.ask("trigger", name)
        elif roll < 0.8:
            await user.on_a_task("kill", name)
        else:
            await user.ask("stop", name)
            await user.ask("start", name)


async def schedules(user: User) -> None:
    """Minutes are too dear to sit out, so the clocks leap, to just before or after an instant."""
    rng, world = user.rng, user.world
    schedule = {
        "cron": "* * * * *",
        "overlap": rng.choice(["skip", "allow", "queue", "replace"]),
        "missed": rng.choice(["run-once", "skip", "run-all"]),
    }
    await user.apply(user.job("minutely", seconds=rng.choice([0.2, 1, 2.5]), schedule=schedule))
    async for roll in user.turns(1.2):
        if roll < 0.6:
            minutes = rng.choice([1, 1, 1, 3])
            world.advance_clocks(max(0, 60 * minutes - world.wall_clock % 60 + rng.uniform(-2, 1)))
            rng.choice([faults.hand_over, faults.hand_over, faults.kill_replica])(user.nemesis)
        elif roll < 0.75:
            await user.ask("trigger", "minutely", backfill=world.wall_clock // 60 * 60 - 60)
        else:
            await user.ask(rng.choice(["stop", "start", "start"]), "minutely")
    async for status in user.watch("minutely"):
        if status.state in ("scheduled", "stopped"):
            await user.ask("stop", "minutely")  # or there would be no rest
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
