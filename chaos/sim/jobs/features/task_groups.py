"""The workload of init steps, which fail, and sidecars, which crash and fall sick."""

from typing import Any

from chaos.sim.jobs.features.user import User, revised
from hasched.proto.scheduler_pb2 import Call

_SMALL = {"cpus": 0.05, "mem": 16}
_HEALTH = {"command": "check", "interval": "0.5s", "grace": "1s", "failures": 3}


def with_members(user: User, spec: dict[str, Any], *, step_failures: int = 0) -> dict[str, Any]:
    """Gives a job up to two steps and up to two sidecars, and one of them at least."""
    rng = user.rng

    def member(name: str, **env: object) -> dict[str, Any]:
        variables = {"CHAOS_MEMBER": name} | {key: str(value) for key, value in env.items()}
        return {"name": name, "command": name, "resources": _SMALL, "env": variables}

    steps, sidecars = rng.choice([(0, 1), (0, 2), (1, 0), (1, 1), (2, 1)])
    init = [member(f"step-{n}", CHAOS_STEP_SECONDS=rng.choice([0, 0.3, 1.5])) for n in range(steps)]
    if init:
        rng.choice(init)["env"]["CHAOS_STEP_FAILURES"] = str(step_failures)
    beside = [member(f"side-{n}", CHAOS_STOP_SECONDS=rng.choice([0, 1])) for n in range(sidecars)]
    if beside and rng.random() < 0.5:
        beside[0]["health"] = _HEALTH
    return spec | {key: each for key, each in (("init", init), ("sidecars", beside)) if each}


async def sidecars(user: User) -> None:
    rng, groups = user.rng, user.world.mesos.groups
    service = user.job("pods", instances=rng.randint(1, 3), ports=["main"])
    if (roll := rng.random()) < 0.3:
        service |= {"volumes": [{"path": "data", "size": 64}], "replace_after": "never"}
    elif roll < 0.6:
        service["health"] = _HEALTH
    if rng.random() < 0.3:
        user.disturb_next(Call.ACCEPT)
    await user.apply(service := with_members(user, service, step_failures=rng.choice([0, 0, 1])))
    batch = user.job("errands", seconds=rng.choice([0.2, 2]), instances=2, retries=2, failures=1)
    batch |= {"gang": True} if rng.random() < 0.3 else {}
    await user.apply(with_members(user, batch, step_failures=rng.choice([0, 1])))
    async for roll in user.turns(0.8):
        if rng.random() < 0.2:
            user.disturb_next(rng.choice([Call.ACCEPT, Call.ACCEPT, Call.KILL]))
        if roll < 0.65 and groups.sidecars:
            sidecar = rng.choice(groups.sidecars)
            if roll < 0.5:
                groups.end(sidecar, "failed" if roll < 0.4 else "succeeded")
            else:
                sidecar.sick_until = user.world.kernel.now + 3
            user.world.landed("crash sidecar" if roll < 0.5 else "sicken sidecar", sidecar.id)
        elif roll < 0.75:
            await user.on_a_task("kill", rng.choice(["pods", "errands"]))
        elif roll < 0.85:
            await user.ask("trigger", "errands")
        elif roll < 0.92:
            await user.ask("scale", "pods", instances=rng.randint(0, 3))
        else:
            await user.apply(service := revised(service))
