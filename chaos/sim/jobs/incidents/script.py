"""The decorator that registers an incident, and the waits that incidents share."""

from typing import Any

from chaos.history import CallSent, Step, TaskEnded, TaskStarted, UpdateSent
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.seeds import Script
from chaos.sim.jobs.world import JobWorld
from chaos.workload import job
from hasched.local.mesos.model import Host

INCIDENTS: dict[str, Script] = {}


def incident(script: Script) -> Script:
    INCIDENTS[script.__name__] = script
    return script


async def apply(world: JobWorld, name: str, **keys: Any) -> None:
    await world.clients.ask(Step(f"apply-{name}", "apply", name, job(name, **keys)))


async def settled_leader(world: JobWorld) -> Machine:
    def settled() -> Machine | None:
        machine = world.leading
        joined = all(
            s.replica and len(s.replica.peer_monitor.present()) == 2 for s in world.machines
        )
        return (
            machine
            if joined and machine and machine.leader and machine.leader.heartbeat.subscribed
            else None
        )

    return await world.until("a subscribed leader and two standbys", settled)


async def next_leader(world: JobWorld, old: Machine) -> Machine:
    return await world.until(
        "a new leader", lambda: world.leading if world.leading is not old else None
    )


def starts(world: JobWorld, name: str) -> list[TaskStarted]:
    return [start for start in world.history.of(TaskStarted) if start.job == name]


async def started(world: JobWorld, name: str) -> tuple[str, Host]:
    (task, *_) = await world.until(
        f"{name} to run", lambda: [t for t in world.mesos.running.values() if t.started.job == name]
    )
    return task.started.task_id, world.mesos.datacenter.hosts[task.host]


async def runs_once(world: JobWorld, name: str) -> None:
    def succeeded() -> bool:
        ids = [start.task_id for start in starts(world, name)]
        return any(e.task_id in ids and e.how == "succeeded" for e in world.history.of(TaskEnded))

    await world.until(f"{name} to succeed", succeeded)
    expect(len(starts(world, name)) == 1, f"{name} to start once")


def launches(world: JobWorld) -> list[CallSent]:
    return [call for call in world.history.of(CallSent) if call.kind == "launch"]


async def reported(world: JobWorld, state: str) -> None:
    await world.until(state, lambda: any(u.state == state for u in world.history.of(UpdateSent)))
