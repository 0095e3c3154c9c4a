"""Workloads that keep time: intervals with deadlines for starting, backoff, and expiry."""

from datetime import UTC, datetime

from chaos.sim.cluster.world import expect
from chaos.sim.jobs.features.user import User, revised
from hasched.proto.scheduler_pb2 import Call

# An unreachable task keeps its job from expiring, until Mesos or the operator settles it.
EXPIRES_WITHIN_S = 800


async def intervals(user: User) -> None:
    """The schedule ends by itself. Its job is edited meanwhile, and launches are lost."""
    rng, world = user.rng, user.world
    now = int((await world.until("a leader", lambda: world.committed, 120)).now)
    schedule = {
        "every": rng.choice(["2s", "3s"]),
        "from": _time(now + rng.choice([-7, 2, 3])),
        "until": _time(now + 11),
        "overlap": rng.choice(["skip", "allow", "queue", "queue"]),
        "missed": rng.choice(["run-once", "run-all"]),
    }
    spec = user.job("periodic", seconds=rng.choice([0.2, 1, 2.5]), schedule=schedule)
    if (roll := rng.random()) < 0.8:
        schedule["start_deadline"] = rng.choice(["1s", "2s", "4s"])
        spec |= {"instances": rng.randint(1, 2), "retries": rng.randint(0, 1)}
    if roll < 0.1:
        spec["resources"] |= {"watts": 1}  # which no agent has, and no quota refuses
    elif roll < 0.3:
        spec["gang"] = True
    await user.apply(spec)
    async for roll in user.turns(1.5):
        if roll < 0.3:
            await user.apply(spec | {"labels": {"edit": str(roll)}})
        else:
            rng.choice([user.lose_next, user.disturb_next])(Call.ACCEPT)
    async for status in user.watch("periodic"):
        if not status.next_run_at:
            return


def _time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


async def backoffs(user: User) -> None:
    """A batch job, a gang or a service fails a few times."""
    rng = user.rng
    backoff = {"first": rng.choice(["1s", "2s"]), "max": "5s", "factor": rng.choice([1, 1.5, 3])}
    if (roll := rng.random()) < 0.7:
        keys = {"failures": 2, "retries": 2, "instances": 2, "gang": roll < 0.3}
        await user.apply(user.job("flaky", seconds=0.2, backoff=backoff, **keys))
        return
    await user.apply(spec := revised(user.job("flaky", backoff=backoff), "crash"))
    async for _ in user.turns(6):
        pass
    await user.apply(revised(spec))


async def expiry(user: User) -> None:
    """A job expires, and its file is applied again and again, which must not run it."""
    rng, world = user.rng, user.world
    keys = {"expire_after": rng.choice(["1s", "4s"]), "instances": rng.randint(1, 2)}
    await user.apply(spec := user.job("brief", seconds=rng.choice([0.2, 3]), **keys))
    async for _ in user.turns(4):
        await user.apply(spec)

    def has_expired() -> bool:
        return bool((view := world.committed) and "brief" in view.state.expired_jobs)

    expect(await user.wait(has_expired, EXPIRES_WITHIN_S), "the job to expire")
