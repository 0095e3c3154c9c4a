"""The routes for jobs and their runs."""

import asyncio
import re
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import AfterValidator, Field

from hasched import documents, views
from hasched.api.access.hidden_env import HIDDEN, hide_params, refuse_hidden_values, shown_spec
from hasched.api.routes.replica import (
    MAX_PAGE,
    Arguments,
    FullName,
    Limit,
    arguments,
    caller_of,
    documented,
    job_body,
    page,
    page_candidates,
    reading,
    refuse_unknown_query,
    submit,
)
from hasched.errors import InvalidInput, NotFound
from hasched.proto import records_pb2 as records
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import find_job, find_run, timezone_of
from hasched.scheduler.view import View
from hasched.spec import values
from hasched.spec.job import Job as Spec
from hasched.spec.params import MAX_PARAMS
from hasched.spec.units import quote
from hasched.spec.values import MAX_INSTANCES
from hasched.views.backfills import backfill_status
from hasched.views.followers import followers
from hasched.views.jobs import job_state, version_status
from hasched.views.task_search import TaskFilter, TaskSearch
from hasched.views.why.hints import hint

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])

# The leader schedules between slices of a list, each of which takes a few milliseconds.
JOBS_PER_SLICE = 200

# In any zone, these lie after the moment that is stored as 0, which stands for no time.
YEARS = range(1971, 3000)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)

_VERSION_TAG = r'^"?([0-9]{1,18})"?$'
_ETAG = {"description": "The job's version.", "required": True, "schema": {"type": "string"}}

_T = TypeVar("_T")

IfMatch = Annotated[
    str | None,
    Header(
        alias="If-Match",
        description="Change the job only if it is at this version, as its `ETag` gave it.",
        json_schema_extra={"pattern": _VERSION_TAG},
    ),
]


def _checked_values(params: dict[str, str]) -> dict[str, str]:
    for name, value in params.items():
        if values.text(value) == HIDDEN:
            raise ValueError(f"{quote(name)} has a value that was not shown to a token that reads")
    return params


GivenParams = Annotated[
    dict[str, str],
    Field(max_length=MAX_PARAMS, description="Values for the job's `params`."),
    AfterValidator(_checked_values),
]


class Scale(Arguments):
    instances: int = Field(ge=0, le=MAX_INSTANCES)


class Stop(Arguments):
    run: int | None = Field(default=None, ge=1, description="Stop only this run.")
    rank: int | None = Field(
        default=None, ge=0, lt=MAX_INSTANCES, description="Stop only this rank of a service."
    )
    force: bool = Field(default=False, description="With `rank`: even beyond `max_unavailable`.")


class Start(Arguments):
    rank: int | None = Field(
        default=None, ge=0, lt=MAX_INSTANCES, description="Start only this stopped rank."
    )


class RollBack(Arguments):
    to: int | None = Field(default=None, ge=1, description="The version to go back to.")


class Trigger(Arguments):
    at: str | None = Field(
        default=None,
        description="The past time that the run is for, as HASCHED_SCHEDULED_AT.",
        json_schema_extra={"format": "date-time"},
    )
    params: GivenParams = Field(default_factory=dict)


@router.get("")
async def list_jobs(
    request: Request,
    q: Annotated[str, Query(description="Text in the name, whatever its case.")] = "",
    state: documents.JobState | None = None,
    kind: Literal["service", "batch"] | None = None,
    limit: Limit = MAX_PAGE,
    cursor: str | None = None,
) -> documents.JobPage:
    """By name."""

    def name_if_wanted(view: View, job: records.Job) -> str | None:
        is_of_kind = kind is None or job.batch == (kind == "batch")
        is_wanted = is_of_kind and (state is None or job_state(view, job) == state)
        return job.name if is_wanted else None

    def row(view: View, job: records.Job) -> documents.JobStatus:
        status = views.job_status(view, job)
        status.hint = hint(view, status, caller.may_read)
        status.spec = shown_spec(caller, status.namespace, status.spec)
        return status

    text, caller = q.lower(), caller_of(request)
    async with reading(request) as view:
        names = [name for name in view.state.jobs if text in name and caller.lists(name)]
    if state or kind:
        names = [name for name in await _view_each(request, names, name_if_wanted) if name]
    keys, more = page(((name,) for name in names), cursor, limit)
    jobs = await _view_each(request, [name for (name,) in keys], row)
    # One may have left that state between the two readings.
    jobs = [job for job in jobs if state in (None, job.state)]
    return documents.JobPage(jobs=jobs, next=more, total=len(names))


@router.put(
    "/{name}",
    response_model=documents.AppliedJob,
    response_description="The job existed.",
    responses={201: {"model": documents.AppliedJob, "description": "The job is new."}, 412: {}},
    openapi_extra=documented(Spec, required=True),
)
async def apply_job(
    request: Request,
    name: FullName,
    rerun: bool = False,
    if_match: IfMatch = None,
) -> Response:
    """Creates the job, or makes it match the body. `rerun` starts one more run of a batch job."""
    spec = job_body(request, name)
    refuse_hidden_values(spec)
    version = None
    if if_match is not None:
        if not (match := re.fullmatch(_VERSION_TAG, if_match)):
            raise InvalidInput('If-Match takes the version of a job, such as "3"')
        version = int(match[1])
    confined = caller_of(request).is_confined
    return await submit(request, requests.Apply(name, spec, version, rerun, confined))


@router.get("/{name}", responses={200: {"headers": {"ETag": _ETAG}}})
async def get_job(request: Request, response: Response, name: FullName) -> documents.JobStatus:
    async with reading(request) as view:
        job = find_job(view.state, name)
        status = views.job_status(view, job)
        status.waiting = views.waits(view, job, caller_of(request).may_read)
        if job.batch and (spec := view.state.current_spec(name)):
            status.timezone = str(timezone_of(view.state, spec))
        if job.backfills:
            latest = backfill_status(view.state, name, job.backfills[-1])
            status.backfill = hide_params(caller_of(request), latest)
    status.spec = shown_spec(caller_of(request), status.namespace, status.spec)
    response.headers["ETag"] = f'"{status.version}"'
    return status


@router.delete("/{name}", status_code=202, response_model=documents.JobStatus)
async def delete_job(
    request: Request, name: FullName, purge: bool = False, force: bool = False
) -> Response:
    """Stops the job's tasks, then forgets it. `purge` destroys its volumes, even afterwards.

    Without `force`, it is refused while another job names this one in `needs` or `after`.
    """
    return await submit(request, requests.Delete(name, purge, force))


@router.post(
    "/{name}/scale",
    response_model=documents.JobStatus,
    openapi_extra=documented(Scale, required=True),
)
async def scale_job(request: Request, name: FullName) -> Response:
    """Sets a service's size until it is next applied."""
    return await submit(request, requests.Scale(name, arguments(request, Scale).instances))


@router.post("/{name}/stop", response_model=documents.JobStatus, openapi_extra=documented(Stop))
async def stop_job(request: Request, name: FullName) -> Response:
    """Stops the job, one of its runs, or one rank of a service."""
    given = arguments(request, Stop)
    if given.run is not None and given.rank is not None:
        raise InvalidInput("give `run` for a batch job or `rank` for a service, not both")
    return await submit(request, requests.Stop(name, given.run, given.rank, given.force))


@router.post("/{name}/start", response_model=documents.JobStatus, openapi_extra=documented(Start))
async def start_job(request: Request, name: FullName) -> Response:
    """Lets a stopped service or rank run again, or a stopped batch job have new runs."""
    return await submit(request, requests.Start(name, arguments(request, Start).rank))


@router.post("/{name}/restart", response_model=documents.JobStatus)
async def restart_job(request: Request, name: FullName) -> Response:
    """Replaces a service's tasks, within its `update` limits."""
    arguments(request, Arguments)
    return await submit(request, requests.Restart(name))


@router.post("/{name}/promote", response_model=documents.JobStatus)
async def promote_job(request: Request, name: FullName) -> Response:
    """Lets the canaries' version go on to the other ranks."""
    arguments(request, Arguments)
    return await submit(request, requests.Promote(name))


@router.post(
    "/{name}/rollback", response_model=documents.JobStatus, openapi_extra=documented(RollBack)
)
async def roll_back_job(request: Request, name: FullName) -> Response:
    """Makes a new version from an earlier one: during a rollout the stable one, else the last."""
    to, confined = arguments(request, RollBack).to, caller_of(request).is_confined
    return await submit(request, requests.RollBack(name, to, confined))


@router.post(
    "/{name}/runs",
    status_code=201,
    response_model=documents.RunStatus,
    openapi_extra=documented(Trigger),
)
@router.post(
    "/{name}/trigger",
    name="trigger_job",
    status_code=201,
    response_model=documents.RunStatus,
    openapi_extra=documented(Trigger),
)
async def start_run(request: Request, name: FullName) -> Response:
    """Starts one more run of a batch job. After a run that went badly, it is for the same time."""
    body = arguments(request, Trigger)
    at = None if body.at is None else _instant(body.at)
    return await submit(request, requests.Trigger(name, at, body.params))


@router.get("/{name}/versions")
async def list_versions(
    request: Request, name: FullName, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.VersionPage:
    """Oldest first. The latest few are kept, and any that are in use."""
    async with reading(request) as view:
        state = view.state
        job = find_job(state, name)
        keys, more = page(((number,) for number in state.index.jobs[name].specs), cursor, limit)
        versions = [version_status(state, job, n) for (n,) in keys]
    for version in versions:
        version.spec = shown_spec(caller_of(request), version.namespace, version.spec)
    return documents.VersionPage(versions=versions, next=more)


@router.get("/{name}/runs")
async def list_runs(
    request: Request, name: FullName, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.RunPage:
    async with reading(request) as view:
        state = view.state
        runs = state.index.jobs[find_job(state, name).name].runs
        keys, more = page(((number,) for number in runs), cursor, limit)
        found = [views.run_status(state, runs[n]) for (n,) in keys]
    return documents.RunPage(runs=[hide_params(caller_of(request), r) for r in found], next=more)


@router.get("/{name}/runs/{number}")
async def get_run(request: Request, name: FullName, number: int) -> documents.RunStatus:
    async with reading(request) as view:
        run = find_run(view.state, name, number)
        status = views.run_status(view.state, run)
        status.followers = followers(view.state, run)
    return hide_params(caller_of(request), status)


@router.get("/{name}/tasks")
async def list_tasks(
    request: Request,
    name: FullName,
    run: int | None = None,
    rank: int | None = None,
    live: bool = False,
    state: documents.TaskState | None = None,
    host: str | None = None,
    q: Annotated[str, Query(description="Text in the ID or the host, whatever its case.")] = "",
    limit: Limit = MAX_PAGE,
    cursor: str | None = None,
) -> documents.TaskPage:
    """By run, rank and age. Ended tasks are kept up to a limit, and then the oldest go."""
    async with reading(request) as view:
        job = find_job(view.state, name)
        if run is not None and not 1 <= run <= job.runs:
            raise NotFound(f"job {name!r} has no run {run}")
        wanted = TaskFilter(run, rank, live, state, host, q)
        search = TaskSearch(view.state, name, wanted)
    for _ in search.slices():
        await asyncio.sleep(0)
    found = search.found
    near = {task: search.attempt(task) for task in page_candidates(found, cursor, limit)}
    keys, more = page(((found[t], near[t].launched_at, t) for t in near), cursor, limit)
    await asyncio.sleep(0)
    tasks = [views.task_status(near[key[-1]], caller_of(request).may_read) for key in keys]
    return documents.TaskPage(tasks=tasks, next=more, total=len(found))


async def _view_each(
    request: Request, names: list[str], read: Callable[[View, records.Job], _T]
) -> list[_T]:
    """Each view is of one moment, but the list is not: it lacks a job that has just gone."""
    seen: list[_T] = []
    for start in range(0, len(names), JOBS_PER_SLICE):
        await asyncio.sleep(0)
        async with reading(request) as view:
            jobs = map(view.state.jobs.get, names[start : start + JOBS_PER_SLICE])
            seen += [read(view, job) for job in jobs if job is not None]
    return seen


def _instant(text: str) -> float:
    if not _RFC_3339.fullmatch(text.upper()):
        raise InvalidInput(
            f"at: expected a time with its zone, such as 2024-03-01T02:30:00Z, not {quote(text)}"
        )
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise InvalidInput(f"at: {quote(text)} is not a time: {error}") from None
    if time.year not in YEARS:
        raise InvalidInput(f"at: the year lies between {YEARS[0]} and {YEARS[-1]}, not {time.year}")
    return time.timestamp()
