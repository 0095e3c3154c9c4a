"""Every error under `/v2` leaves the API in Marathon's shape, which is `{"message": ...}`."""

import json
import re
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hasched.api.forwarding import FORWARDED
from hasched.api.problems import MEDIA_TYPE
from hasched.api.routes.answers import V1
from hasched.imports.marathon.field_types import Refused
from hasched.scheduler.model.app_changes import Locked
from hasched.scheduler.model.requests import Answer


def refusal(error: Exception) -> Answer:
    document: dict[str, Any] = {"message": str(error)}
    if isinstance(error, Refused):
        status: int = HTTPStatus.UNPROCESSABLE_ENTITY
        document["message"] = f"Object is not valid: {error}"
        document["details"] = [
            {"path": _pointer(field), "errors": [cause]} for field, cause in error.problems
        ]
    elif isinstance(error, Locked):
        status = HTTPStatus.CONFLICT
        document["deployments"] = [{"id": each} for each in error.deployment_ids]
    else:
        status, problem = V1.refusal(error)
        return Answer(status, _reworded(problem))
    return Answer(status, json.dumps(document).encode())


def answer_refusals(app: FastAPI) -> None:
    """For those that a route raises itself, and the scheduler has not worded."""

    async def explain(request: Request, error: Exception) -> Response:
        status, body = refusal(error)
        return Response(body, status, media_type="application/json")

    app.add_exception_handler(Refused, explain)


def _pointer(field: str) -> str:
    """Marathon's spelling, as in `/container/volumes(0)/mode`."""
    return "/" + re.sub(r"\[(\d+)\]", r"(\1)", field).replace(".", "/")


def _reworded(problem: bytes) -> bytes:
    return json.dumps({"message": json.loads(problem)["detail"]}).encode()


class MarathonErrors:
    """Middleware that rewords problem documents. A replica that forwards needs them as they are."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith("/v2/") or FORWARDED in Headers(scope=scope):
            await self._app(scope, receive, send)
            return
        start: Message = {}

        async def reword(message: Message) -> None:
            if "status" in message and Headers(scope=message).get("Content-Type") == MEDIA_TYPE:
                start.update(message)
            elif start:
                body = message["body"] and _reworded(message["body"])
                headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
                MutableHeaders(scope=start).update(headers)
                await send(start)
                await send({**message, "body": body})
            else:
                await send(message)

        await self._app(scope, receive, reword)
