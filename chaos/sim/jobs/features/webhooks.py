"""The workload of an admin whose webhooks watch the other users' work, through any fault."""

import asyncio
import contextlib
from itertools import count
from typing import cast

from chaos.history import Healed, WebhookCaughtUp
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.features.user import User
from chaos.sim.jobs.world import SECRETS_KEY, JobWorld
from hasched.api.routes.answers import V1
from hasched.ha.application import NotLeading
from hasched.proto.webhooks_pb2 import Webhook
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.requests import AddWebhook, Request
from hasched.scheduler.model.state import State
from hasched.server.webhooks.sender import Target

CATCH_UP_S = 300
RETRY_S = 0.5

_KINDS = {"all": ["*"], "rare": ["job.*", "rollout.*", "run.failed"], "tasks": ["task.*"]}


async def webhooks(user: User) -> None:
    rng, world = user.rng, user.world
    names, keys = rng.sample(list(_KINDS), rng.randint(1, 2)), count()
    job = await user.wait(lambda: (v := world.committed) and min(v.state.jobs, default=""), 1)

    async def add(name: str, path: int = 0) -> None:
        jobs = [job] if job and name == "tasks" else []
        webhook = Webhook(name=name, kinds=_KINDS[name], jobs=jobs)
        # No HTTP client takes this scheme, so no mistake in the wiring can reach a network.
        webhook.target.CopyFrom(Target(f"sim://{name}/{path}").encrypt(name, SECRETS_KEY))
        await _ask(world, Request(AddWebhook(name, webhook), f"auto-webhook-{next(keys)}"))

    for name in names:
        await add(name)
    async for roll in user.turns(2):
        if roll < 0.4:
            world.receivers.down_until = world.kernel.now + rng.choice([0.3, 3])
        elif roll < 0.8:
            world.receivers.loses_answers_until = world.kernel.now + 1
        else:
            await add(rng.choice(names), rng.randrange(3))
    await user.wait(lambda: world.history.count(Healed), CATCH_UP_S)
    for name in names:
        await add(name)  # a restore may have undone it
        await _await_catching_up(user, name)


async def _await_catching_up(user: User, name: str) -> None:
    world = user.world
    view = await world.until("a leader", lambda: world.committed, CATCH_UP_S)
    state = cast(State, view.state)
    webhook, through = state.webhooks[name], state.committed_event_id

    def has_caught_up() -> bool:
        current = world.leading.leader if world.leading else None
        if current is None or name not in current.state.webhooks:
            return False
        return bool(current.controller.webhooks.progress_of(name).position >= through)

    expect(await user.wait(has_caught_up, CATCH_UP_S), f"the webhook {name} to catch up")
    world.history.add(
        WebhookCaughtUp(
            world.kernel.now,
            name,
            list(webhook.kinds),
            "".join(webhook.jobs),
            world.identity.store_id,
            webhook.starts_after,
            through,
            may_lose=world.limits.events < Limits().events,
        )
    )


async def _ask(world: JobWorld, request: Request) -> None:
    """Not through `Clients`, whose requests the judge takes to be about jobs."""
    statuses: list[int] = []

    async def submit(machine: Machine) -> None:
        with contextlib.suppress(NotLeading):
            if leader := machine.leader:
                repeat = Request(request.command, request.key)
                statuses.append((await leader.controller.submit(repeat, V1)).status)

    while not statuses:
        if machine := world.leading:
            machine.process.create_task(submit(machine))
        await asyncio.sleep(RETRY_S)
    expect(statuses[0] < 300, "the webhook to be added")
