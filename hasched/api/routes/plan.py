"""The route that says what applying a job would do."""

from functools import partial

from fastapi import APIRouter, Depends, Request

from hasched import documents
from hasched.api.access.hidden_env import shown_plan, spec_to_plan
from hasched.api.routes.agents import agent_list_for
from hasched.api.routes.replica import (
    FullName,
    caller_of,
    documented,
    job_body,
    leader_of,
    reading,
    refuse_unknown_query,
    replica_of,
)
from hasched.spec.job import Job as Spec
from hasched.views.plan import plan

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])


@router.post("/{name}/plan", openapi_extra=documented(Spec, required=True))
async def plan_job(request: Request, name: FullName, rerun: bool = False) -> documents.Plan:
    """What a PUT of the same body would do, or why it would be refused. It changes nothing."""
    spec, scheduler = job_body(request, name), leader_of(request).controller.scheduler
    caller = caller_of(request)
    async with reading(request) as view:
        may_evict = bool(view.state.index.usage.preemptible_on)
    # An older list would show the room of tasks that have just started as free.
    agent_list = (await agent_list_for(request, latest=True)).agent_list if may_evict else None
    async with reading(request) as view:
        dry_run = partial(scheduler.dry_run, replica_of(request).dependencies.wall_clock())
        spec = spec_to_plan(caller, spec, view.state.current_spec(name))
        outline = plan(
            view.state,
            dry_run,
            spec,
            rerun=rerun,
            confined=caller.is_confined,
            agent_list=agent_list,
            may_read=caller.may_read,
        )
    return shown_plan(caller, spec, outline)
