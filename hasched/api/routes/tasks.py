"""The routes for single tasks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from hasched import documents, views
from hasched.api.access.hidden_env import may_show_live_downloads
from hasched.api.routes import strays as stray_routes
from hasched.api.routes.agents import mesos_access
from hasched.api.routes.replica import (
    Arguments,
    TaskId,
    arguments,
    caller_of,
    reading,
    refuse_unknown_query,
    submit,
)
from hasched.scheduler.model import requests
from hasched.scheduler.model.lookup import find_task_or_member
from hasched.server.sandbox import framework_of, read_output

router = APIRouter(prefix="/v1", tags=["tasks"], dependencies=[Depends(refuse_unknown_query)])
router.include_router(stray_routes.router)


@router.get("/tasks/{task_id}")
async def get_task(request: Request, task_id: TaskId) -> documents.TaskStatus:
    async with reading(request) as view:
        return views.task_status(
            find_task_or_member(view.state, task_id), caller_of(request).may_read
        )


@router.post("/tasks/{task_id}/kill", response_model=documents.TaskStatus)
async def kill_task(request: Request, task_id: TaskId) -> Response:
    """The rank is placed again once the task is over, with no retry used."""
    arguments(request, Arguments)
    return await submit(request, requests.KillTask(task_id))


@router.post("/tasks/{task_id}/abandon", response_model=documents.TaskStatus)
async def abandon_task(request: Request, task_id: TaskId) -> Response:
    """Declares an unreachable task lost. If it comes back, it is stopped."""
    arguments(request, Arguments)
    return await submit(request, requests.AbandonTask(task_id))


@router.get("/tasks/{task_id}/output")
async def get_output(
    request: Request,
    task_id: TaskId,
    stream: Literal["stdout", "stderr"] = "stdout",
    offset: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    tail: Annotated[
        int | None, Query(ge=0, lt=2**63, description="Start at most this many bytes from the end.")
    ] = None,
) -> documents.Output:
    """A piece of at most 64 KiB. Tasks in a shared executor all have that executor's output."""
    async with reading(request) as view:
        attempt = find_task_or_member(view.state, task_id)
        framework_id = framework_of(view, attempt)
        if stream == "stderr" and may_show_live_downloads(caller_of(request), view.state, attempt):
            return documents.Output(text="", next_offset=offset)
    return await read_output(attempt, framework_id, stream, offset, tail, mesos_access(request))
