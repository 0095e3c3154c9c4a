"""The workload of custom executors, which crash, and whose messages are lost and repeated."""

from typing import Any

from chaos.sim.jobs.features.user import User, revised
from hasched.proto.scheduler_pb2 import Call


def with_executor(spec: dict[str, Any], *, shared: bool) -> dict[str, Any]:
    executor = {"command": "executor", "shared": shared}
    return {key: value for key, value in spec.items() if key != "command"} | {"executor": executor}


async def executors(user: User) -> None:
    rng, mesos = user.rng, user.world.mesos
    mesos.message_loss = rng.choice([0, 0.2, 0.5])
    service = with_executor(user.job("actors", instances=3), shared=rng.random() < 0.5)
    if rng.random() < 0.3:
        user.disturb_next(Call.ACCEPT)
    await user.apply(service)
    batch = user.job("pieces", seconds=1, instances=3, parallelism=2, retries=1, failures=1)
    if has_batch := rng.random() < 0.5:
        await user.apply(with_executor(batch, shared=rng.random() < 0.7))
    async for roll in user.turns(0.6):
        if roll < 0.7:
            await user.on_a_task("send", "pieces" if has_batch and roll < 0.15 else "actors")
        elif roll < 0.78 and mesos.executors:
            executor = rng.choice(list(mesos.executors.values()))
            executor.die(1)
            user.world.landed("crash executor", executor.id)
        elif roll < 0.86:
            user.disturb_next(rng.choice([Call.MESSAGE, Call.SHUTDOWN, Call.ACCEPT, Call.ACCEPT]))
        elif roll < 0.92:
            await user.on_a_task("kill", "actors")
        elif roll < 0.96:
            await user.ask("scale", "actors", instances=rng.randint(0, 3))
        else:
            await user.apply(service := revised(service))
    mesos.message_loss = 0
