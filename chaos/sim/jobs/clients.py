"""Sends a client's steps to whichever replica thinks that it leads, until one answers."""

import asyncio
import hashlib
import json
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from chaos.history import Answered, Asked, Step
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.world import World
from hasched.api.routes.answers import V1
from hasched.ha.application import NotLeading
from hasched.scheduler.model import requests
from hasched.scheduler.model.requests import Answer, Request
from hasched.server.application import Overloaded
from hasched.spec.job import parse_job
from hasched.spec.namespace import parse_namespace

TRY_TIMEOUT_S = 2.0
RETRY_S = 0.1


class Clients:
    def __init__(self, world: World) -> None:
        self._world = world
        self._commands: dict[str, requests.Command] = {}
        self.open_requests = 0

    def announce(self, step: Step, command: requests.Command | None = None) -> None:
        if step.key not in self._commands:
            self._commands[step.key] = command or _command(step)
            self._world.history.add(Asked(self._world.kernel.now, step))

    async def ask(self, step: Step) -> Answer:
        world = self._world
        self.announce(step)
        self.open_requests += 1
        try:
            while True:
                # A deposed leader that has yet to notice gets its share of requests.
                machines = [machine for machine in world.machines if machine.leader]
                if machines and (answer := await self.try_once(step, world.rng.choice(machines))):
                    return answer
                await asyncio.sleep(RETRY_S)
        finally:
            self.open_requests -= 1

    async def try_once(self, step: Step, machine: Machine) -> Answer | None:
        world, sent_at = self._world, self._world.kernel.now
        answers: asyncio.Queue[Answer | None] = asyncio.Queue()
        give_up = partial(answers.put_nowait, None)
        connection = world.network.connect(world.process, machine.name, give_up)

        async def serve() -> None:
            answer = None
            try:
                if leader := machine.leader:
                    answer = await leader.controller.submit(
                        Request(self._commands[step.key], step.key), V1
                    )
            except (NotLeading, Overloaded):
                pass
            connection.reply(answers.put_nowait, answer)

        connection.request(
            lambda: machine.process.create_task(serve()) if machine.replica else give_up()
        )
        timer = world.process.call_later(TRY_TIMEOUT_S, give_up)
        answer = await answers.get()
        timer.cancel()
        connection.close()
        status, body = answer or (None, b"")
        document = json.loads(body or "{}")
        # A repeat gets a large spec only while that version is kept.
        text = json.dumps(document | {"spec": None}).encode()
        digest = hashlib.blake2b(text, digest_size=8).hexdigest()
        run = document.get("number", 0) if step.action == "trigger" else 0
        stable = (document.get("rollout") or {}).get("stable_version") or 0
        world.history.add(
            Answered(world.kernel.now, step.key, sent_at, status, digest, run, stable)
        )
        return answer


def _command(step: Step) -> requests.Command:
    match step.action:
        case "apply":
            return requests.Apply(step.job, parse_job(step.spec))
        case "define":
            return requests.ApplyNamespace(
                step.spec["name"], parse_namespace(step.spec), force=True
            )
        case "scale":
            return requests.Scale(step.job, step.instances)
        case "stop":
            return requests.Stop(step.job)
        case "stop rank":
            return requests.Stop(step.job, rank=step.rank, force=step.force)
        case "start rank":
            return requests.Start(step.job, step.rank)
        case "start":
            return requests.Start(step.job)
        case "trigger":
            return requests.Trigger(step.job, step.backfill, step.params)
        case "retry":
            return requests.Retry(step.job, step.run)
        case "mark":
            return requests.MarkSucceeded(step.job, tuple(step.ranks), step.run)
        case "backfill":
            first, last = (datetime.fromtimestamp(step.times[at], UTC) for at in (0, -1))
            rerun: Literal["failed", "none"] = "failed" if step.force else "none"
            return requests.StartBackfill(step.job, first, last, step.instances, rerun)
        case "cancel":
            return requests.CancelBackfill(step.job)
        case "delete" | "purge":
            return requests.Delete(step.job, purge=step.action == "purge")
        case "restart":
            return requests.Restart(step.job)
        case "promote":
            return requests.Promote(step.job)
        case "rollback":
            return requests.RollBack(step.job)
        case "send":
            return requests.Send(step.task_id, step.key.encode())
        case "drain" | "undrain":
            return requests.SetDrained(step.host, step.action == "drain", force=step.force)
        case "pause" | "resume":
            return requests.SetPaused(step.action == "pause")
        case "teardown":
            return requests.TearDown()
        case "kill":
            return requests.KillTask(step.task_id)
        case "kill stray":
            return requests.KillStrays({step.task_id: step.host})
        case "adopt":
            raise ValueError("announce it first, with what the master says of the task")
        case "abandon":
            return requests.AbandonTask(step.task_id)
