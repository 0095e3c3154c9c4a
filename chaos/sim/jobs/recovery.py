"""The operator's tools from docs/recovery.md: a backup, a restore, and the lists that follow it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from chaos.sim.jobs.world import JobWorld
from hasched.backup.restore import Restore
from hasched.ha.log.layout import Identity
from hasched.ha.log.log import Log, Overtaken
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.local.mesos.server.routes import agent_list, task_list
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.http import Request
from hasched.proto import operator_pb2 as operator
from hasched.proto.store_pb2 import Batch
from hasched.scheduler import restoration
from hasched.scheduler.model import requests
from hasched.scheduler.model.state import State
from hasched.scheduler.view import View
from hasched.server.task_list import list_tasks

RETRY_S = 0.5


@dataclass(frozen=True)
class Backup:
    taken_at: float
    rows: Batch


async def load(world: JobWorld) -> Log[State]:
    while True:
        try:
            return await Log.load(world.store, State())
        except (NoAnswer, Overtaken):
            await asyncio.sleep(RETRY_S)


async def back_up(world: JobWorld) -> Backup:
    log = await load(world)
    return Backup(world.kernel.now, Batch(changes=log.state.export()))


async def lose_store_and_restore(world: JobWorld, backup: Backup, outage_s: float) -> None:
    state = State()
    state.apply(backup.rows)
    world.ensemble.lose_data()
    for machine in world.machines:
        machine.zookeeper.next_stale_tree = None
    world.recorder.restored(world.kernel.now, backup.taken_at, state.export())
    world.identity = Identity("5107e001", world.identity.framework_id)
    world.landed("lose the store", lasts_s=outage_s)
    await asyncio.sleep(outage_s)
    restoration.prepare(state, world.wall_clock, is_latest=False)
    restore = Restore(world.store, world.identity, _retry)
    await restore.claim()
    await restore.write(state)


async def _retry(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await step()
        except NoAnswer:
            await asyncio.sleep(RETRY_S)


def unsettled_strays(view: View) -> list[str]:
    """What `hasched strays` lists."""
    return list(view.state.strays)


def unreachable_tasks(view: View) -> list[str]:
    """The tasks that `hasched abandon` takes."""
    attempts, strays = view.state.attempts.values(), view.state.strays.values()
    return [
        *(a.id for a in attempts if a.state == UNREACHABLE),
        *(a.id for a in attempts if a.lingering and a.lingering_unreachable_at),
        *(stray.id for stray in strays if stray.unreachable_at),
    ]


async def adoption(world: JobWorld, task_id: str) -> requests.AdoptStrays:
    """The request that the API makes of `strays adopt`, with what the master says of the task."""
    master = await world.until("a master", lambda: world.mesos.master)

    async def ask(call: operator.Call) -> bytes:
        answer = task_list.answer if call.type == operator.Call.GET_TASKS else agent_list.answer
        return answer(master, Request(headers={"accept": formats.PROTOBUF})).body

    found = await list_tasks(ask, "http", world.identity.framework_id, [task_id])
    return requests.AdoptStrays({task_id: found.get(task_id)})
