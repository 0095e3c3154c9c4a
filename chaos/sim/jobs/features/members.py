"""The workload of a stateful service: its peers, its ports, stopped ranks and growing volumes."""

from chaos.sim.jobs.features.services import HEALTH
from chaos.sim.jobs.features.user import User, revised
from hasched.proto.scheduler_pb2 import Call

NAME = "ensemble"
MOST_RANKS = 4


async def members(user: User) -> None:
    rng, size = user.rng, 16
    spec = user.job(
        NAME,
        instances=rng.randint(2, 3),
        ports=["main"],
        volumes=[{"path": "data", "size": size}],
        update={"max_unavailable": rng.choice([1, 1, 2])},
        stop_delay=rng.choice(["0s", "0.5s"]),
        replace_after="never",
    )
    if rng.random() < 0.5:
        spec["health"] = HEALTH
    if rng.random() < 0.3:
        user.disturb_next(Call.ACCEPT)
    await user.apply(spec)
    async for roll in user.turns(1.2):
        if roll < 0.4:
            if rng.random() < 0.5:
                user.disturb_next(Call.ACCEPT)  # often the one that grows a volume
            size += rng.choice([0, 16, 16])
            changes = {"volumes": [{"path": "data", "size": size}]}
            ports = rng.choice([["main"], ["main", "extra"]])
            await user.apply(spec := revised(spec) | changes | {"ports": ports})
        elif roll < 0.5:
            await user.ask("restart", NAME)
        elif roll < 0.6:
            await user.on_a_task("kill", NAME)
        elif roll < 0.7:
            await user.ask("scale", NAME, instances=rng.randint(1, MOST_RANKS))
        elif roll < 0.88:
            await user.ask("stop rank", NAME, rank=rng.randrange(3), force=rng.random() < 0.3)
        else:
            await user.ask("start rank", NAME, rank=rng.randrange(3))
    await user.ask("start", NAME)
    if rng.random() < 0.3:
        await user.ask("purge", NAME)
