"""The workload of a cluster that is at its limits of jobs, records and request keys."""

from typing import Any

from chaos.history import Step
from chaos.sim.jobs.features.user import User


async def history(user: User) -> None:
    """One-off jobs keep coming, so earlier ones expire. Applying one again must not run it."""
    rng, world = user.rng, user.world
    world.restart_with(
        jobs=rng.choice([6, 8]),
        finished_job_retention_s=1.0,
        ended_runs_per_job=1,
        receipts=2,
        receipt_bytes=2_000,
        auto_key_retention_s=2.0,
        ended_attempts=rng.choice([2, 8]),
    )
    first = Step("history-first", "apply", "first", user.job("first", seconds=0.1))
    await world.clients.ask(first)
    files: list[dict[str, Any]] = []
    turn = 0
    async for roll in user.turns(0.7):
        if roll < 0.7 or not files:
            files.append(user.job(f"once-{len(files)}", seconds=0.1, instances=rng.randint(1, 2)))
        spec = files[-1] if roll < 0.7 else rng.choice(files)
        # Such a key is soon evicted, which only a request that is safe to repeat can afford.
        await world.clients.ask(Step(f"auto-{(turn := turn + 1)}", "apply", spec["name"], spec))
    await world.clients.ask(first)  # a key of the user's own outlasts all of that
