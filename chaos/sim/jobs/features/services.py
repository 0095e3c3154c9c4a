"""Workloads of services: rollouts, dependencies and volumes."""

from typing import Any

from chaos.sim.jobs.features.user import User, revised
from hasched.proto.scheduler_pb2 import Call

HEALTH = {"tcp": True, "interval": "0.5s", "grace": "1s", "failures": 3}
LIMITS = [(1, 0), (2, 0), (0, 1), (0, 2), (1, 1)]
MENDS_BEFORE_MORE_TIME = 10


def _update(user: User, **keys: Any) -> dict[str, Any]:
    unavailable, surge = user.rng.choice(LIMITS)
    return {"max_unavailable": unavailable, "max_surge": surge, **keys}


def _fail_health_checks(user: User, name: str) -> None:
    """Makes a task fail a health check or two, or so many that Mesos kills it."""
    mesos = user.world.mesos
    if tasks := mesos.live_tasks(name):
        task, lasts_s = mesos.running[user.rng.choice(tasks)], user.rng.choice([0.7, 3])
        task.sick_until = max(task.sick_until, user.world.kernel.now + lasts_s)
        user.world.landed("sicken task", task.started.task_id, lasts_s)


async def rollouts(user: User) -> None:
    rng = user.rng
    update = _update(user, canary=rng.choice([0, 1]), deadline="3s", rollback=rng.random() < 0.6)
    spec = user.job("rolled", instances=rng.randint(2, 4), ports=["main"], update=update)
    flaws = ["", "", "", "crash", "crash after 0.7", "crash after 2"]
    if rng.random() < 0.6:
        spec["health"] = HEALTH
        flaws.append("sick")
    await user.apply(spec)
    async for roll in user.turns(1.5):
        if roll < 0.45:
            await user.apply(spec := revised(spec, rng.choice(flaws)))
        elif roll < 0.6:
            await user.ask("promote" if update["canary"] else "restart", "rolled")
        elif roll < 0.7:
            await user.ask("rollback", "rolled")
        elif roll < 0.8:
            await user.ask("restart", "rolled")
        elif roll < 0.9:
            await user.ask("scale", "rolled", instances=rng.randint(1, 4))
        else:
            _fail_health_checks(user, "rolled")

    mends = 0
    async for status in user.watch("rolled"):
        state = status.rollout.state if status.rollout else ""
        is_flawed = status.spec["env"].get("CHAOS_FLAW")
        if state == "awaiting_promotion":
            await user.ask("promote", "rolled")
        elif is_flawed and state in ("overdue", "complete"):
            if (mends := mends + 1) > MENDS_BEFORE_MORE_TIME:
                # A slow stop and `min_ready` together can outlast the deadline every time.
                spec = {**spec, "update": {**spec["update"], "deadline": "30s"}}
            await user.apply(spec := revised(spec))
        elif state == "complete":
            return


async def scaling(user: User) -> None:
    """A service is scaled in the middle of a rollout, most often of a version that crashes."""
    rng, size = user.rng, user.rng.randint(3, 6)
    min_ready, crash = rng.choice([("1s", 0.7)] * 6 + [("4s", 1.5)] * 3 + [(None, 6)])
    update = _update(user, min_ready=min_ready)
    spec = user.job("scaled", instances=size, update=update, stop_s=rng.choice([0, 0, 0.5]))
    if min_ready is None:
        del spec["update"]["min_ready"]
    await user.apply(spec)
    await user.has_tasks("scaled", size)
    async for roll in user.turns(1.5):
        if roll < 0.3 or spec["env"]["CHAOS_REVISION"] == "1":
            flaw = rng.choice(["", "crash", "crash", f"crash after {crash}"])
            await user.apply(spec := revised(spec, flaw))
        elif roll < 0.7:
            await user.ask("scale", "scaled", instances=rng.randint(1, size))
        else:
            await user.on_a_task("kill", "scaled")
    await user.apply({**revised(spec), "instances": rng.randint(1, 2)})


async def needs(user: User) -> None:
    rng = user.rng
    need = {"job": "db", "restart": rng.random() < 0.7}
    await user.apply(user.job("app", instances=2, needs=[need], update=_update(user)))
    await user.apply(user.job("report", seconds=0.5, needs=["db"]))
    db = user.job("db", instances=rng.randint(1, 2), ports=["main"], update=_update(user))
    await user.apply(db := {**db, "health": HEALTH} if rng.random() < 0.5 else db)
    async for roll in user.turns(2):
        if roll < 0.4:
            await user.on_a_task("kill", rng.choice(["db", "db", "app"]))
        elif roll < 0.55:
            await user.ask("scale", "db", instances=rng.randint(1, 2))
        elif roll < 0.7:
            await user.apply(db := revised(db))
        elif roll < 0.85:
            await user.ask("trigger", "report")
        else:
            _fail_health_checks(user, "db")


async def volumes(user: User) -> None:
    rng = user.rng
    disks = [{"path": "data", "size": 64}]
    spec = user.job("store", instances=rng.randint(1, 3), volumes=disks, replace_after="never")
    if rng.random() < 0.5:
        user.disturb_next(Call.ACCEPT)
    exists = await user.apply(spec)
    async for roll in user.turns(1.2):
        if rng.random() < 0.3:
            user.disturb_next(
                rng.choice([Call.ACCEPT, Call.ACCEPT, Call.ACKNOWLEDGE_OPERATION_STATUS])
            )
        if not exists and roll < 0.8:
            exists = await user.apply(spec := revised(spec))
        elif roll < 0.2:
            await user.ask("restart", "store")
        elif roll < 0.35:
            await user.on_a_task("kill", "store")
        elif roll < 0.55:
            await user.ask("scale", "store", instances=rng.randint(0, 3))
        elif roll < 0.7:
            # A task that needs more than is reserved takes the rest from the same agent.
            spec = {**revised(spec), "resources": {"cpus": rng.choice([0.1, 0.2]), "mem": 32}}
            await user.apply(spec)
        else:
            if roll > 0.85:
                user.lose_next(Call.ACCEPT)  # most often the one that releases a volume
            await user.ask("purge" if roll > 0.82 else "delete", "store")
            exists = False
    if rng.random() < 0.5:
        await user.ask("purge", "store")
