"""The workload of a service with a `ready` check and a `stop_delay`."""

from typing import Any

from chaos.sim.jobs.features.user import User, revised

NAME = "shop"
TIMING = {"interval": "0.5s", "timeout": "0.5s"}


async def traffic(user: User) -> None:
    rng, world = user.rng, user.world
    unavailable, surge = rng.choice([(1, 0), (0, 1), (1, 1)])
    kinds: list[dict[str, Any]] = [{"http": "/ready", "failures": count} for count in (1, 2)]
    kinds += [{"https": "/ready", "failures": 2}, {"command": "ready"}]
    spec = user.job(
        NAME,
        instances=rng.randint(2, 3),
        ports=["main"],
        ready=rng.choice(kinds) | TIMING,
        stop_delay=rng.choice(["1s", "2s", "3s"]),
        update={"max_unavailable": unavailable, "max_surge": surge},
    )
    await user.apply(spec)
    await user.has_tasks(NAME, 2)
    async for roll in user.turns(1.2):
        tasks = [world.mesos.running[task_id] for task_id in world.mesos.live_tasks(NAME)]
        until = world.kernel.now + (lasts_s := rng.choice([0.4, 1.5, 4]))
        if roll < 0.25:
            await user.apply(spec := revised(spec, rng.choice(["", "", "sick"])))
        elif roll < 0.4:
            await user.ask("scale", NAME, instances=rng.randint(1, 3))
        elif roll < 0.5:
            await user.on_a_task("kill", NAME)
        elif roll < 0.8 and tasks:
            task = rng.choice(tasks)
            world.probes.unready_until[task.started.task_id] = until
            task.sick_until = max(task.sick_until, until)  # which a command goes by
            world.landed("make task unready", task.started.task_id, lasts_s)
        elif tasks:
            world.probes.cut_off_until[host := rng.choice(tasks).started.host] = until
            world.landed("cut leader off from tasks", host, lasts_s)
    await user.apply(revised(spec))
