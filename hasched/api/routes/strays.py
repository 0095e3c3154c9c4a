"""The routes for strays: live tasks of this framework that have no record."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from hasched import documents
from hasched.api.routes.agents import agent_list_for
from hasched.api.routes.replica import (
    MAX_PAGE,
    Arguments,
    Limit,
    arguments,
    caller_of,
    documented,
    page,
    reading,
    replica_of,
    submit,
)
from hasched.errors import Conflict, Unavailable
from hasched.ha.mesos.interface import NoStream
from hasched.proto.records_pb2 import Stray
from hasched.scheduler.model import requests
from hasched.scheduler.model.task_ids import rank_of
from hasched.server.task_list import list_tasks
from hasched.spec.names import namespace_of

router = APIRouter()

# Adopting takes a request for each thousand strays, and one list of all tasks serves them all.
KEEP_TASK_LIST_S = 30.0


class Named(Arguments):
    tasks: list[Annotated[str, Field(min_length=1, max_length=255)]] = Field(
        min_length=1, max_length=MAX_PAGE, description="The strays' IDs."
    )


@router.get("/strays")
async def list_strays(
    request: Request, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.StrayPage:
    """Live tasks of this framework that hasched has no record of. It never touches them unasked."""
    async with reading(request) as view:
        if view.state.cluster.expects_strays and not view.state.cluster.halted:
            raise Unavailable("since the restore, Mesos has yet to say which tasks it runs")
        shown = filter(caller_of(request).lists, view.state.strays)
        keys, more = page(((task_id,) for task_id in shown), cursor, limit)
        strays = [_stray(view.state.strays[task_id]) for (task_id,) in keys]
    return documents.StrayPage(strays=strays, next=more)


@router.post(
    "/strays/adopt",
    response_model=documents.StrayResult,
    openapi_extra=documented(Named, required=True),
)
async def adopt_strays(request: Request) -> Response:
    """Makes each the task of its rank. A batch run that gains one is held until `start`."""
    named = arguments(request, Named).tasks
    found = await _listed_tasks(request, named)
    return await submit(request, requests.AdoptStrays({task: found.get(task) for task in named}))


@router.post(
    "/strays/kill",
    response_model=documents.StrayResult,
    openapi_extra=documented(Named, required=True),
)
async def kill_strays(request: Request) -> Response:
    """Each gets a record, so that the kill is repeated until it has ended."""
    named = arguments(request, Named).tasks
    agent_list, _ = await agent_list_for(request)
    async with reading(request) as view:
        strays = map(view.state.strays.get, named)
        agents = [agent_list.agents.get(s.agent_id) if agent_list and s else None for s in strays]
    hosts = {task: agent.host if agent else "" for task, agent in zip(named, agents, strict=True)}
    return await submit(request, requests.KillStrays(hosts))


def _stray(record: Stray) -> documents.Stray:
    stray = documents.Stray(id=record.id, agent_id=record.agent_id)
    stray.state = "unreachable" if record.unreachable_at else "running"
    if rank := rank_of(record.id):
        stray.job, stray.run, stray.rank = rank.job, rank.run or None, rank.rank
        stray.namespace = namespace_of(rank.job)
    return stray


async def _listed_tasks(request: Request, named: list[str]) -> dict[str, requests.ListedTask]:
    """The search outlives a request that gives up on it, so that the next try finds it done."""
    masters, state = replica_of(request).dependencies.masters, request.app.state
    async with reading(request) as view:
        framework_id, strays = view.framework_id, frozenset(view.state.strays)
    if not (needed := strays.intersection(named)):
        return {}

    async def search() -> dict[str, requests.ListedTask] | NoStream:
        try:
            scheme = (await masters.candidates())[0].partition(":")[0]
            return await list_tasks(masters.operator_call, scheme, framework_id, strays)
        except NoStream as failure:
            return failure
        finally:
            asyncio.get_running_loop().call_later(KEEP_TASK_LIST_S, setattr, state, "search", None)

    searched_for, searching = getattr(state, "search", None) or (frozenset(), None)
    if searching is None or not needed <= searched_for:
        searching = asyncio.create_task(search())
        state.search = strays, searching
    found: dict[str, requests.ListedTask] | NoStream = await asyncio.shield(searching)
    if isinstance(found, NoStream):
        state.search = None
        raise Conflict(f"cannot ask the master what the strays run: {found}")
    return found
