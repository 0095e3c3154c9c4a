"""The workload of a job that cannot run until its file is corrected."""

import asyncio
from typing import Any

from chaos.sim.jobs.features.batch import leap, stop_when_idle
from chaos.sim.jobs.features.user import User, revised

MISTAKES: list[dict[str, Any]] = [
    {"resources": {"cpus": 400, "mem": 32}},
    {"constraints": ["rack in nowhere"]},
]


async def corrections(user: User) -> None:
    rng = user.rng
    kind = rng.choice(["service", "running service", "batch", "gang", "scheduled"])
    if "service" in kind:
        spec = user.job("mistaken", instances=2)
    else:
        spec = user.job("mistaken", seconds=0.3, instances=2, gang=kind == "gang")
    if kind == "scheduled":
        overlap = rng.choice(["skip", "skip", "queue"])
        spec["schedule"] = {"cron": "* * * * *", "overlap": overlap, "missed": "run-once"}
    if kind == "running service":
        await user.apply(spec)
        await user.has_tasks("mistaken", 2)
        await asyncio.sleep(1)
    if "service" in kind and rng.random() < 0.3:
        await user.apply(spec := revised(spec, "crash"))
    else:
        await user.apply((spec := revised(spec)) | rng.choice(MISTAKES))
    async for roll in user.turns(2):
        if kind == "scheduled" and roll < 0.8:
            leap(user)
        elif roll > 0.6:
            break
    await user.apply(revised(spec))
    if kind == "scheduled":
        await stop_when_idle(user, "mistaken")
