"""The routes that mend a batch job's runs, and that backfill a range of times."""

import re
from datetime import datetime, time
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field

from hasched import documents
from hasched.api.routes.jobs import YEARS, GivenParams
from hasched.api.routes.replica import (
    Arguments,
    FullName,
    arguments,
    documented,
    reading,
    refuse_unknown_query,
    submit,
)
from hasched.errors import InvalidInput
from hasched.scheduler.commands.backfill_commands import outline
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import find_job
from hasched.spec.units import quote
from hasched.spec.values import MAX_INSTANCES
from hasched.views.backfills import backfill_status

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])

MAX_RANKS_MARKED = 100_000
MAX_PARALLELISM = 50  # half of a job's unfinished runs, so that its schedule still has room

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = _DATE + r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:[0-5]\d)?)?"


class Retry(Arguments):
    run: int | None = Field(default=None, ge=1, description="Left out, it is the latest.")


class Mark(Arguments):
    ranks: list[Annotated[int, Field(ge=0, lt=MAX_INSTANCES)]] = Field(
        min_length=1, max_length=MAX_RANKS_MARKED
    )
    run: int | None = Field(
        default=None, ge=1, description="Left out, it is the held run, or else the latest."
    )


class Backfill(Arguments):
    first: str = Field(
        alias="from",
        description="A date or a time. With no zone, it is read in that of the job's chain.",
        json_schema_extra={"pattern": f"^{_TIME}$"},
    )
    last: str | None = Field(
        default=None,
        alias="to",
        description="The same, or now if left out. It is included, as is all of a date's day.",
        json_schema_extra={"pattern": f"^{_TIME}$"},
    )
    parallelism: int = Field(
        default=1, ge=1, le=MAX_PARALLELISM, description="How many times are under way at once."
    )
    rerun: Literal["none", "failed", "all"] = Field(
        default="none", description="Which of the times that have had a run are run again."
    )
    params: GivenParams = Field(default_factory=dict)


@router.post("/{name}/retry", response_model=documents.RunStatus, openapi_extra=documented(Retry))
async def retry_run(request: Request, name: FullName) -> Response:
    """Opens a failed or stopped run again, for the ranks that have not succeeded."""
    return await submit(request, requests.Retry(name, arguments(request, Retry).run))


@router.post(
    "/{name}/mark-succeeded",
    response_model=documents.RunStatus,
    openapi_extra=documented(Mark, required=True),
)
async def mark_succeeded(request: Request, name: FullName) -> Response:
    """Takes these ranks as succeeded, so that they do not run. None may have a live task."""
    body = arguments(request, Mark)
    return await submit(request, requests.MarkSucceeded(name, tuple(body.ranks), body.run))


@router.post(
    "/{name}/backfill",
    response_model=documents.BackfillStatus,
    openapi_extra=documented(Backfill, required=True),
)
async def start_backfill(request: Request, name: FullName) -> Response:
    """Gives each time of the job's schedule in a past range one run, oldest first."""
    return await submit(request, _backfill(request, name))


@router.post("/{name}/backfill/plan", openapi_extra=documented(Backfill, required=True))
async def plan_backfill(request: Request, name: FullName) -> documents.BackfillStatus:
    """What a backfill with the same body would begin with. It changes nothing."""
    command = _backfill(request, name)
    async with reading(request) as view:
        backfill = outline(view, find_job(view.state, name), command)
        return backfill_status(view.state, name, backfill)


@router.post("/{name}/backfill/cancel", response_model=documents.BackfillStatus)
async def cancel_backfill(request: Request, name: FullName) -> Response:
    """No further time starts. The runs that are under way go on."""
    arguments(request, Arguments)
    return await submit(request, requests.CancelBackfill(name))


def _backfill(request: Request, name: str) -> requests.StartBackfill:
    body = arguments(request, Backfill)
    first = _read_time("from", body.first)
    last = None if body.last is None else _read_time("to", body.last)
    if last and re.fullmatch(_DATE, body.last or ""):
        last = datetime.combine(last, time(23, 59, 59, fold=1))
    return requests.StartBackfill(name, first, last, body.parallelism, body.rerun, body.params)


def _read_time(key: str, text: str) -> datetime:
    if not re.fullmatch(_TIME, text.upper(), re.ASCII):
        raise InvalidInput(
            f"{key}: expected a date or a time, such as 2024-03-01 or 2024-03-01T02:30, "
            f"not {quote(text)}"
        )
    try:
        found = datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise InvalidInput(f"{key}: {quote(text)} is not a time: {error}") from None
    if found.year not in YEARS:
        raise InvalidInput(f"{key}: the year lies between {YEARS[0]} and {YEARS[-1]}")
    return found
