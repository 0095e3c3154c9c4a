"""The routes for jobs and their runs."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import Field

from hasched import documents
from hasched.api.access import (
    MAX_PAGE,
    Arguments,
    Limit,
    arguments,
    documented,
    json_body,
    page,
    page_candidates,
    reading,
    refuse_unknown_query,
    submit,
)
from hasched.core import requests, views
from hasched.core.index.jobs import is_at
from hasched.errors import InvalidInput, NotFound
from hasched.spec.job import MAX_INSTANCES, Job, parse_job

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])


class Scale(Arguments):
    instances: int = Field(ge=0, le=MAX_INSTANCES)


class Stop(Arguments):
    run: int | None = Field(default=None, ge=1, description="Stop only this run.")


@router.get("")
async def list_jobs(
    request: Request, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.JobPage:
    async with reading(request) as context:
        jobs = context.state.jobs
        keys, more = page(((name,) for name in jobs), cursor, limit)
        return documents.JobPage(
            jobs=[views.job_status(context, jobs[n]) for (n,) in keys], next=more
        )


@router.put(
    "/{name}", response_model=documents.AppliedJob, openapi_extra=documented(Job, required=True)
)
async def apply_job(
    request: Request,
    name: str,
    rerun: bool = False,
    if_match: Annotated[str | None, Header()] = None,
) -> Response:
    """Creates the job, or makes it match the body. `rerun` starts one more run of a batch job."""
    body = json_body(request)
    spec = parse_job({"name": name, **body} if isinstance(body, dict) else body)
    if spec.name != name:
        raise InvalidInput(f"the body names the job {spec.name!r}, but the path names {name!r}")
    version = None
    if if_match is not None:
        if not (match := re.fullmatch(r'"?([0-9]{1,18})"?', if_match)):
            raise InvalidInput('If-Match takes the version of a job, such as "3"')
        version = int(match[1])
    return await submit(request, requests.Apply(name, spec, version, rerun))


@router.get("/{name}")
async def get_job(request: Request, response: Response, name: str) -> documents.JobStatus:
    async with reading(request) as context:
        status = views.job_status(context, views.find_job(context.state, name))
    response.headers["ETag"] = f'"{status.version}"'
    return status


@router.delete("/{name}", status_code=202, response_model=documents.JobStatus)
async def delete_job(request: Request, name: str) -> Response:
    """Stops the job's tasks, then forgets it."""
    return await submit(request, requests.Delete(name))


@router.post(
    "/{name}/scale",
    response_model=documents.JobStatus,
    openapi_extra=documented(Scale, required=True),
)
async def scale_job(request: Request, name: str) -> Response:
    return await submit(request, requests.Scale(name, arguments(request, Scale).instances))


@router.post("/{name}/stop", response_model=documents.JobStatus, openapi_extra=documented(Stop))
async def stop_job(request: Request, name: str) -> Response:
    return await submit(request, requests.Stop(name, arguments(request, Stop).run))


@router.post("/{name}/start", response_model=documents.JobStatus)
async def start_job(request: Request, name: str) -> Response:
    arguments(request, Arguments)
    return await submit(request, requests.Start(name))


@router.post("/{name}/runs", status_code=201, response_model=documents.RunStatus)
@router.post("/{name}/trigger", status_code=201, response_model=documents.RunStatus)
async def start_run(request: Request, name: str) -> Response:
    arguments(request, Arguments)
    return await submit(request, requests.Trigger(name))


@router.get("/{name}/runs")
async def list_runs(
    request: Request, name: str, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.RunPage:
    async with reading(request) as context:
        state = context.state
        runs = state.index.jobs[views.find_job(state, name).name].runs
        keys, more = page(((number,) for number in runs), cursor, limit)
        return documents.RunPage(
            runs=[views.run_status(state, runs[n]) for (n,) in keys], next=more
        )


@router.get("/{name}/runs/{number}")
async def get_run(request: Request, name: str, number: int) -> documents.RunStatus:
    async with reading(request) as context:
        return views.run_status(context.state, views.find_run(context.state, name, number))


@router.get("/{name}/tasks")
async def list_tasks(
    request: Request,
    name: str,
    run: int | None = None,
    rank: int | None = None,
    live: bool = False,
    limit: Limit = MAX_PAGE,
    cursor: str | None = None,
) -> documents.TaskPage:
    """By run, rank and age. Ended tasks are kept up to a limit, and then the oldest go."""
    async with reading(request) as context:
        state = context.state
        job = views.find_job(state, name)
        if run is not None and not 1 <= run <= job.runs:
            raise NotFound(f"job {name!r} has no run {run}")
        index = state.index.jobs[job.name]
        places = index.live if live else index.live | index.lingering | index.ended
        if run is not None or rank is not None:
            places = {task: at for task, at in places.items() if is_at(at, run, rank)}
        near = page_candidates(places, cursor, limit)
        keys, more = page(
            ((places[t], state.attempts[t].launched_at, t) for t in near), cursor, limit
        )
        return documents.TaskPage(
            tasks=[views.task_status(state.attempts[key[-1]]) for key in keys], next=more
        )
