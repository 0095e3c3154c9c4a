"""The route that says what applying a job would do."""

from fastapi import APIRouter, Depends, Request

from hasched import documents
from hasched.api.routes.replica import (
    documented,
    job_body,
    reading,
    refuse_unknown_query,
    replica_of,
)
from hasched.spec.job import Job
from hasched.views.plan import plan

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])


@router.post("/{name}/plan", openapi_extra=documented(Job, required=True))
async def plan_job(request: Request, name: str, rerun: bool = False) -> documents.Plan:
    """What a PUT of the same body would do, or why it would be refused. It changes nothing."""
    spec = job_body(request, name)
    async with reading(request) as context:
        return plan(context, spec, replica_of(request).dependencies.wall_clock(), rerun=rerun)
