"""The routes for pods. What follows `::` in a path is no part of the pod's ID."""

from fastapi import Request, Response

from hasched.api.marathon import exchange
from hasched.api.marathon.exchange import app_id, deploy, json_response, namespace, shown
from hasched.api.routes.replica import reading
from hasched.errors import InvalidInput, NotFound
from hasched.imports.marathon.definitions import checked_id
from hasched.scheduler.model import apps
from hasched.scheduler.model.app_changes import DeleteApp, PutApps
from hasched.scheduler.model.apps import App
from hasched.scheduler.view import View
from hasched.spec.units import quote
from hasched.views.marathon.apps import Document, definition_document
from hasched.views.marathon.pods import pod_status

router = exchange.new_router()


# Clients ask with HEAD whether there are pods at all.
@router.api_route("/pods", methods=["GET", "HEAD"])
@router.api_route("/pods/{path:path}", methods=["GET", "HEAD"])
async def get_pods(request: Request) -> Response:
    path, _, part = request.path_params.get("path", "").partition("::")

    def document(view: View, pod: App) -> Document | None:
        if not pod.is_pod:
            return None
        definition = shown(request, definition_document(pod))
        return pod_status(view, pod, definition) if part == "status" else definition

    if app_id(path) == "/" and part in ("", "status"):
        return json_response(await exchange.each_app(request, document))
    async with reading(request) as view:
        pod = apps.find_app(view.state, namespace(request), app_id(path), is_pod=True)
        match part.rstrip("/").split("/"):
            case [""] | ["status"]:
                return json_response(document(view, pod))
            case ["versions"]:
                versions = apps.versions_of(view.state, pod)
                return json_response([apps.timestamp(each.at_ms) for each in versions])
            case ["versions", version]:
                return json_response(document(view, apps.find_version(view.state, pod, version)))
    raise NotFound(f"a pod has no {quote(part)}")


@router.post("/pods")
@router.post("/pods/")
async def create_pod(request: Request) -> Response:
    given = exchange.body(request)
    given["id"] = checked_id(given.get("id"))
    return await deploy(request, PutApps((given,), "create", is_pod=True))


@router.put("/pods/{path:path}")
async def update_pod(request: Request, path: str) -> Response:
    """The body is the whole pod."""
    given = exchange.body(request)
    given["id"] = checked_id(given.get("id"))
    if given["id"] != app_id(path):
        raise InvalidInput(f"the path names {quote(app_id(path))}, and the body {given['id']!r}")
    return await deploy(request, PutApps((given,), "replace", is_pod=True))


@router.delete("/pods/{path:path}")
async def delete_pod(request: Request, path: str) -> Response:
    return await deploy(request, DeleteApp(app_id(path), is_pod=True))
