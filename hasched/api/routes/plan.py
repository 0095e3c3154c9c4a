"""The route that says what applying a job would do."""

from functools import partial

from fastapi import APIRouter, Depends, Request

from hasched import documents
from hasched.api.routes.replica import (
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
async def plan_job(request: Request, name: str, rerun: bool = False) -> documents.Plan:
    """What a PUT of the same body would do, or why it would be refused. It changes nothing."""
    spec, scheduler = job_body(request, name), leader_of(request).controller.scheduler
    async with reading(request) as view:
        dry_run = partial(scheduler.dry_run, replica_of(request).dependencies.wall_clock())
        return plan(view.state, dry_run, spec, rerun=rerun)
