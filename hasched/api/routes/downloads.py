"""The route from which agents download a launch's files. Its URL is its only credential."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response

from hasched.api.problems import problem
from hasched.api.routes.replica import replica_of
from hasched.server.downloads import PATH

router = APIRouter(include_in_schema=False)


@router.get(PATH + "/{ticket}")
async def download(request: Request, ticket: str) -> Response:
    """Answered once, by the replica that launched the task, even if that no longer leads."""
    replica = replica_of(request)
    offered = replica.application.downloads.take(ticket, replica.dependencies.wall_clock())
    task = replica.log.state.attempts.get(offered.task_id) if offered else None
    # The output of a task that has failed to fetch shows the URLs that it did not use.
    if offered is None or task is None or task.ended_at:
        return problem(HTTPStatus.NOT_FOUND, "this download was fetched already, or has expired")
    headers = {"Cache-Control": "no-store"}
    return Response(offered.content, media_type="application/octet-stream", headers=headers)
