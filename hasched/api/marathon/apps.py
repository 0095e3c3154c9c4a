"""The routes for apps and their versions."""

from http import HTTPStatus
from typing import Any, Literal

from fastapi import Request, Response

from hasched.api.marathon import exchange
from hasched.api.marathon.exchange import app_id, deploy, json_response, namespace, shown
from hasched.api.marathon.labels import label_selector
from hasched.api.routes.replica import json_body, reading
from hasched.errors import InvalidInput
from hasched.imports.marathon.definitions import checked_id
from hasched.scheduler.model import apps
from hasched.scheduler.model.app_changes import DeleteApp, PutApps, RestartApp
from hasched.scheduler.model.apps import App
from hasched.scheduler.view import View
from hasched.views.marathon.apps import Document, app_document, definition_document

router = exchange.new_router()

_IN_A_LIST = {"counts", "deployments"}
_OF_ONE = {*_IN_A_LIST, "tasks", "lastTaskFailure"}


@router.get("/apps")
@router.get("/apps/")
async def list_apps(request: Request) -> Response:
    query, embeds = request.query_params, exchange.embeds(request, "app", "apps") | _IN_A_LIST
    has_labels = label_selector(query.get("label", ""))

    def document(view: View, app: App) -> Document | None:
        if app.is_pod or query.get("id", "").lower() not in app.id:
            return None
        plain = definition_document(app)
        has_command = query.get("cmd", "").lower() in plain.get("cmd", "").lower()
        is_wanted = has_command and has_labels(plain["labels"])
        return shown(request, app_document(view, app, embeds)) if is_wanted else None

    return json_response({"apps": await exchange.each_app(request, document)})


@router.post("/apps")
@router.post("/apps/")
async def create_app(request: Request) -> Response:
    given = exchange.body(request)
    return await deploy(request, PutApps((given | {"id": checked_id(given.get("id"))},), "create"))


@router.api_route("/apps", methods=["PUT", "PATCH"])
@router.api_route("/apps/", methods=["PUT", "PATCH"])
async def update_apps(request: Request) -> Response:
    if not isinstance(listed := json_body(request), list):
        raise InvalidInput("expected a JSON list of apps")
    response = await deploy(
        request, PutApps(tuple(map(exchange.as_object, listed)), _mode(request))
    )
    if response.status_code == HTTPStatus.CREATED:
        response.status_code = HTTPStatus.OK
    return response


@router.post("/apps/{path:path}/restart")
async def restart_app(request: Request, path: str) -> Response:
    return await deploy(request, RestartApp(app_id(path)))


@router.get("/apps/{path:path}/versions")
async def list_app_versions(request: Request, path: str) -> Response:
    async with reading(request) as view:
        app = apps.find_app(view.state, namespace(request), app_id(path))
        versions = apps.versions_of(view.state, app)
    return json_response({"versions": [apps.timestamp(each.at_ms) for each in versions]})


@router.get("/apps/{path:path}/versions/{version}")
async def get_app_version(request: Request, path: str, version: str) -> Response:
    async with reading(request) as view:
        app = apps.find_app(view.state, namespace(request), app_id(path))
        found = apps.find_version(view.state, app, version)
    return json_response(shown(request, definition_document(found)))


@router.get("/apps/{path:path}")
async def get_app(request: Request, path: str) -> Response:
    """A path that ends in `*` stands for the apps of that group."""
    embeds = exchange.embeds(request, "app", "apps") | _OF_ONE
    if app_id(path).endswith("/*"):
        group_id = app_id(app_id(path).removesuffix("*"))
        return json_response({"*": await apps_of_group(request, group_id, embeds)})
    async with reading(request) as view:
        app = apps.find_app(view.state, namespace(request), app_id(path))
        document = app_document(view, app, embeds)
    return json_response({"app": shown(request, document)})


@router.api_route("/apps/{path:path}", methods=["PUT", "PATCH"])
async def update_app(request: Request, path: str) -> Response:
    """As in Marathon, the path's ID wins over the body's."""
    given = exchange.body(request) | {"id": app_id(path)}
    return await deploy(request, PutApps((given,), _mode(request)))


@router.delete("/apps/{path:path}")
async def delete_app(request: Request, path: str) -> Response:
    return await deploy(request, DeleteApp(app_id(path)), force_by_default=True)


async def apps_of_group(request: Request, group_id: str, embeds: set[str]) -> list[dict[str, Any]]:
    def document(view: View, app: App) -> Document | None:
        return None if app.is_pod else shown(request, app_document(view, app, embeds))

    async with reading(request) as view:
        apps.check_group(view.state, namespace(request), group_id)
    return await exchange.each_app(request, document, group_id)


def _mode(request: Request) -> Literal["replace", "merge", "patch"]:
    if request.method == "PATCH":
        return "patch"
    return "merge" if exchange.flag(request, "partialUpdate", default=True) else "replace"
