"""The routes for the agents, and for how much of them is in use."""

import asyncio
from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Request

from hasched import documents
from hasched.api.access.rights import ADMIN
from hasched.api.routes.replica import (
    MAX_PAGE,
    Limit,
    caller_of,
    leader_of,
    page,
    reading,
    replica_of,
)
from hasched.ha.mesos.access import ANONYMOUS, MesosAccess
from hasched.ha.mesos.http import HttpMasters
from hasched.server.agent_list import AgentListCache, Reading
from hasched.spec.names import namespace_of
from hasched.views import agents
from hasched.views.agent_list import Amounts, rounded
from hasched.views.jobs import job_state
from hasched.views.visibility import MayRead

router = APIRouter()

# The leader schedules between slices, each of which takes a few milliseconds.
AGENTS_PER_SLICE = 50
MATCHES_PER_SLICE = 2_000
JOBS_PER_SLICE = 200


@router.get("/agents")
async def list_agents(
    request: Request,
    q: Annotated[
        str, Query(description="Text in the host, the ID or a `name=value`, whatever its case.")
    ] = "",
    limit: Limit = MAX_PAGE,
    cursor: str | None = None,
) -> documents.AgentPage:
    """By host. The master's figures may be some seconds old."""
    agent_list, error = await agent_list_for(request)
    async with reading(request) as view:
        hosts = agents.known_hosts(view, agent_list)
    await asyncio.sleep(0)
    keys = [(host, agent_id) for agent_id, host in hosts.items()]
    if q:
        keys, candidates, text = [], keys, q.lower()
        for start in range(0, len(candidates), MATCHES_PER_SLICE):
            await asyncio.sleep(0)
            async with reading(request) as view:
                for key in candidates[start : start + MATCHES_PER_SLICE]:
                    pairs = agents.attributes_of(view, agent_list, key[1]).items()
                    if text in "\n".join([*key, *map("=".join, pairs)]).lower():
                        keys.append(key)
    chosen, more = page(keys, cursor, limit)
    may_list = caller_of(request).may_list
    rows: list[documents.AgentStatus] = []
    for start in range(0, len(chosen), AGENTS_PER_SLICE):
        await asyncio.sleep(0)
        async with reading(request) as view:
            for host, agent_id in chosen[start : start + AGENTS_PER_SLICE]:
                rows.append(agents.agent_status(view, agent_list, agent_id, host, may_list))
    return documents.AgentPage(agents=rows, next=more, total=len(keys), mesos_error=error)


@router.get("/cluster/totals")
async def get_totals(request: Request) -> documents.Totals:
    agent_list, _ = await agent_list_for(request)
    totals = await own_totals(request, caller_of(request).may_list)
    async with reading(request) as view:
        totals.agents = len(agents.known_hosts(view, agent_list))
    totals.total = rounded(agent_list.total) if agent_list else None
    return totals


async def agent_list_for(request: Request, *, latest: bool = False) -> Reading:
    leader_of(request)  # so that only the leader troubles the master
    cache: AgentListCache = request.app.state.agent_list
    return await cache.read(latest=latest)


def mesos_access(request: Request) -> MesosAccess:
    masters = replica_of(request).dependencies.masters
    return masters.access if isinstance(masters, HttpMasters) else ANONYMOUS


async def own_totals(request: Request, may_list: MayRead = ADMIN.may_read) -> documents.Totals:
    """What the records alone tell, apart from the agents."""
    jobs: Counter[str] = Counter()
    tasks: Counter[str] = Counter()
    used: Amounts = {}
    async with reading(request) as view:
        names = [name for name in view.state.jobs if may_list(namespace_of(name))]
    for start in range(0, len(names), JOBS_PER_SLICE):
        await asyncio.sleep(0)
        async with reading(request) as view:
            for name in names[start : start + JOBS_PER_SLICE]:
                if job := view.state.jobs.get(name):
                    jobs[job_state(view, job)] += 1
                    agents.add_use(view, job, tasks, used)
    return documents.Totals(jobs=jobs, tasks=tasks, agents=0, used=rounded(used), total=None)
