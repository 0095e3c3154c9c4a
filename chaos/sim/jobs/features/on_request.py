"""Workloads of chains that run on request: parameters, retries, marks and backfills."""

import asyncio
from datetime import UTC, datetime
from itertools import count
from typing import Any

from chaos.sim.jobs.features.user import User
from hasched.proto.records_pb2 import Run
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.batch.retries import went_badly

PARAMS = {"CHAOS_PARAM": None}
VALUES = ("a", "b $(CHAOS_REVISION)")
DIAMOND = {"ship": ["parts", "check"], "parts": ["order"], "check": ["order"], "order": []}
CHAIN = {"store": ["fetch"], "fetch": []}


async def retries(user: User) -> None:
    """Two sets of parameters share each time, so that only they tell the runs apart."""
    rng, works = user.rng, ((60 * (1 + n // 2), VALUES[n % 2]) for n in count())
    for name, after in DIAMOND.items():
        keys: dict[str, Any] = {"after": after} if after else {"params": PARAMS}
        if name == "parts":
            keys |= {"instances": 4, "failures": rng.choice([1, 1, 2, 3])}
            keys |= rng.choice([{}, {"parallelism": 2}, {"retries": 1}])
        else:
            keys["failures"] = int(rng.random() < 0.15)
        await user.apply(user.job(name, seconds=rng.choice([0, 0.3]), **keys))

    async def trigger() -> None:
        time, value = next(works)
        await user.ask("trigger", "order", backfill=time, params={"CHAOS_PARAM": value})

    await trigger()
    async for roll in user.turns(1.2):
        broken = _broken_runs(user)
        if roll < 0.15:
            await trigger()
        elif roll < 0.25:
            await user.ask("stop", "parts")
            await user.ask("start", "parts")
        elif roll < 0.35:
            run = rng.choice([each.number for each in broken if each.job == "parts"] or [1])
            await user.ask("mark", "parts", run=run, ranks=rng.sample(range(4), rng.randint(1, 2)))
        elif broken:
            if rng.random() < 0.3:
                user.disturb_next(Call.ACCEPT)
            chosen = rng.choice(broken)
            await user.ask("retry", chosen.job, run=chosen.number)
    for each in _broken_runs(user):
        await user.ask("retry", each.job, run=each.number)


def _broken_runs(user: User) -> list[Run]:
    view = user.world.committed
    indexes = map(view.state.index.of_job, DIAMOND) if view else ()
    return [run for index in indexes for run in index.runs.values() if went_badly(run)]


async def backfills(user: User) -> None:
    """The one range is asked for again and again, and is sometimes cancelled in between."""
    rng, world = user.rng, user.world
    times = list(range(1, rng.randint(3, 7)))
    # The clocks begin at 0, so the schedule's instants have to be made to lie in the past.
    await asyncio.sleep(max(0, times[-1] + 1.5 - world.kernel.now))
    schedule = {
        "every": "1s",
        "until": datetime.fromtimestamp(times[-1], UTC).isoformat(),
        "overlap": rng.choice(["skip", "allow", "replace"]),
    }
    for name, after in CHAIN.items():
        keys: dict[str, Any] = {"after": after} if after else {"schedule": schedule}
        seconds, failures = rng.choice([0, 0.3, 1]), int(rng.random() < 0.2)
        await user.apply(user.job(name, seconds=seconds, failures=failures, **keys))
    request = {"times": times, "instances": rng.choice([1, 1, 2, 3])}
    await user.ask("backfill", "fetch", **request)
    async for roll in user.turns(2):
        if roll < 0.3:
            await user.ask("cancel", "fetch")
        await user.ask("backfill", "fetch", force=roll < 0.15 or roll > 0.7, **request)
