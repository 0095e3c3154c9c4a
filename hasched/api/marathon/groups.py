"""The routes for groups and their versions."""

import re

from fastapi import Request, Response

from hasched.api.marathon import exchange
from hasched.api.marathon.apps import apps_of_group
from hasched.api.marathon.exchange import app_id, deploy, json_response, namespace, shown
from hasched.api.routes.replica import leader_of, reading, replica_of
from hasched.errors import NotFound
from hasched.imports.marathon.field_types import refuse
from hasched.scheduler.model import apps
from hasched.scheduler.model.app_changes import DeleteGroup, Deployed, PutGroup
from hasched.scheduler.model.apps import App
from hasched.scheduler.view import View
from hasched.views.marathon.apps import Document, app_document, definition_document, group_document
from hasched.views.marathon.deployments import steps

router = exchange.new_router()

_READ = re.compile(r"(?s)(.*?)(?:/(apps|versions)|/versions/([^/]+))?")


@router.get("/groups")
@router.get("/groups/{path:path}")
async def get_group(request: Request) -> Response:
    """The path may go on with `/apps`, `/versions` or `/versions/VERSION`."""
    found = _READ.fullmatch(_path(request))
    group, listing, version = found.groups() if found else ("/", None, None)
    group_id, of_apps = app_id(group), exchange.embeds(request, "group.apps")
    if listing == "apps":
        return json_response(await apps_of_group(request, group_id, of_apps))
    async with reading(request) as view:
        apps.check_group(view.state, namespace(request), group_id)
    if listing == "versions":
        kept = await exchange.each_app(request, lambda v, a: apps.versions_of(v.state, a), group_id)
        times = sorted({each.at_ms for versions in kept for each in versions}, reverse=True)
        return json_response(list(map(apps.timestamp, times)))
    at_ms = apps.parse_timestamp(version) if version else None

    def member(view: View, app: App) -> tuple[App, Document] | None:
        if at_ms is not None:
            then = apps.version_at(view.state, app, at_ms)
            return (then, shown(request, definition_document(then))) if then else None
        return app, shown(request, app_document(view, app, set() if app.is_pod else of_apps))

    members = await exchange.each_app(request, member, group_id)
    if at_ms is not None and not any(app.at_ms == at_ms for app, _ in members):
        raise NotFound(f"Group '{group_id}' does not exist in version {apps.timestamp(at_ms)}")
    is_chosen = "embed" in request.query_params
    lists = exchange.embeds(request, "group") if is_chosen else {"apps", "pods", "groups"}
    return json_response(group_document(group_id, members, lists))


@router.post("/groups")
@router.post("/groups/{path:path}")
async def create_group(request: Request) -> Response:
    return await deploy(request, PutGroup(_path(request), exchange.body(request), must_be_new=True))


@router.put("/groups")
@router.put("/groups/{path:path}")
async def update_group(request: Request) -> Response:
    change = PutGroup(_path(request), exchange.body(request))
    if not exchange.flag(request, "dryRun"):
        return await deploy(request, change)
    command = exchange.deploy_command(request, change, force=True)
    scheduler, clock = leader_of(request).controller.scheduler, replica_of(request).dependencies
    async with reading(request):
        with scheduler.dry_run(clock.wall_clock(), command) as (_, result, _):
            changed = result.changed if isinstance(result, Deployed) else []
    return json_response({"steps": steps(changed)})


@router.patch("/groups/{path:path}")
async def patch_group(request: Request) -> Response:
    """Marathon patches only `enforceRole`, which is always false here."""
    for key, value in exchange.body(request).items():
        if key != "enforceRole":
            raise refuse(key[:200], "only enforceRole can be patched; use PUT")
        if value:
            raise refuse(key, "a group has no role; set each app's 'role'")
    async with reading(request) as view:
        apps.check_group(view.state, namespace(request), _path(request))
    return Response()


@router.delete("/groups")
@router.delete("/groups/{path:path}")
async def delete_group(request: Request) -> Response:
    return await deploy(request, DeleteGroup(_path(request)))


def _path(request: Request) -> str:
    return app_id(request.path_params.get("path", ""))
