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
    now, attempts = replica.dependencies.wall_clock(), replica.log.state.attempts
    if (content := replica.application.downloads.take(ticket, now, attempts)) is None:
        return problem(HTTPStatus.NOT_FOUND, "this download was fetched already, or has expired")
    headers = {"Cache-Control": "no-store"}
    return Response(content, media_type="application/octet-stream", headers=headers)
