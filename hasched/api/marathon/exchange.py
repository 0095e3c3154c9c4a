"""What the routes of `/v2` share: reading a request as Marathon does, and answering it."""

import asyncio
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response

from hasched.api.access.hidden_env import refuse_hidden_definition, shown_definition
from hasched.api.forwarding import DEPLOYMENT_ID, Identified
from hasched.api.marathon.answers import DEPLOYMENT
from hasched.api.routes.replica import caller_of, json_body, leader_of, reading
from hasched.errors import InvalidInput
from hasched.imports.marathon.files import absolute_id
from hasched.scheduler.commands.dispatch import Wording
from hasched.scheduler.model import requests
from hasched.scheduler.model.app_changes import Change
from hasched.scheduler.model.apps import App, app_of
from hasched.scheduler.view import View
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.units import quote

# The leader schedules between slices of a list, each of which takes a few milliseconds.
APPS_PER_SLICE = 50

_T = TypeVar("_T")


def new_router() -> APIRouter:
    """Marathon's own documentation describes these routes, so the OpenAPI document does not."""
    return APIRouter(prefix="/v2", include_in_schema=False)


def namespace(request: Request) -> str:
    return caller_of(request).namespace or DEFAULT_NAMESPACE


def app_id(path: str) -> str:
    """Clients put an ID into a path with its leading slash or without."""
    return absolute_id(path, "/")


def flag(request: Request, name: str, *, default: bool = False) -> bool:
    text = request.query_params.get(name, str(default)).lower()
    if text not in ("true", "false"):
        raise InvalidInput(f"{name}: expected true or false, not {quote(text)}")
    return text == "true"


def embeds(request: Request, *prefixes: str) -> set[str]:
    """The values of `embed` that have one of these prefixes, without it."""
    asked = (each.rpartition(".") for each in request.query_params.getlist("embed"))
    names = {name for prefix, _, name in asked if prefix in prefixes}
    return names | ({"tasks", "lastTaskFailure"} if "failures" in names else set())


def body(request: Request) -> dict[str, Any]:
    return as_object(json_body(request))


def as_object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput("expected a JSON object")
    refuse_hidden_definition(value)
    return value


def json_response(document: object, status: int = HTTPStatus.OK) -> Response:
    text = json.dumps(document, separators=(",", ":"))
    return Response(text, status, media_type="application/json")


def shown(request: Request, document: dict[str, Any]) -> dict[str, Any]:
    """An app's or a pod's document, without the values that this token may not see."""
    return shown_definition(caller_of(request), namespace(request), document)


async def each_app(
    request: Request, read: Callable[[View, App], _T | None], group_id: str = "/"
) -> list[_T]:
    """What `read` makes of each app and pod, by name. The list is not of one moment."""
    async with reading(request) as view:
        names = sorted(view.state.index.apps.of_group.of((namespace(request), group_id)))
    found: list[_T | None] = []
    for start in range(0, len(names), APPS_PER_SLICE):
        await asyncio.sleep(0)
        async with reading(request) as view:
            jobs = filter(None, map(view.state.jobs.get, names[start : start + APPS_PER_SLICE]))
            present = (app_of(view.state, job) for job in jobs if not job.deleting)
            found += [read(view, app) for app in present if app]
    return [each for each in found if each is not None]


async def submit(request: Request, command: requests.Command, wording: Wording) -> requests.Answer:
    identified: Identified = request.scope["identified"]
    caller = caller_of(request)
    # Two tokens' namespaces differ with no sign of that in the request itself.
    fingerprint = identified.fingerprint + namespace(request).encode()
    asked = requests.Request(command, identified.key, fingerprint, caller.name, caller.confined_to)
    return await leader_of(request).controller.submit(asked, wording)


def deploy_command(request: Request, change: Change, *, force: bool) -> requests.Deploy:
    return requests.Deploy(namespace(request), change, force, caller_of(request).is_confined)


async def deploy(request: Request, change: Change, *, force_by_default: bool = False) -> Response:
    command = deploy_command(
        request, change, force=flag(request, "force", default=force_by_default)
    )
    status, answer = await submit(request, command, DEPLOYMENT)
    if status >= HTTPStatus.BAD_REQUEST:
        return Response(answer, status, media_type="application/json")
    document = json.loads(answer)
    headers = {DEPLOYMENT_ID: document["deploymentId"]}
    if location := document.pop("location", None):
        headers["Location"] = "/".join(request.url.path.split("/")[:3]) + location
    if status == HTTPStatus.ACCEPTED:
        return Response(status_code=status, headers=headers)
    response = json_response(document.get("definition", document), status)
    response.headers.update(headers)
    return response
