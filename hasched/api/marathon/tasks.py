"""The routes for tasks, to list and to kill, and for the queue of those that are yet to start."""

import json
from dataclasses import replace
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from hasched.api.forwarding import DEPLOYMENT_ID
from hasched.api.marathon import exchange
from hasched.api.marathon.answers import DeploymentWording
from hasched.api.marathon.exchange import app_id, flag, json_response, namespace
from hasched.api.routes.replica import caller_of, json_body, reading
from hasched.errors import InvalidInput, NotFound
from hasched.scheduler.model import apps, requests
from hasched.scheduler.model.app_changes import Deployed
from hasched.scheduler.model.apps import App, app_of
from hasched.scheduler.model.requests import Answer, KillAppTasks, Result
from hasched.scheduler.view import View
from hasched.views.marathon.apps import definition_document
from hasched.views.marathon.pods import instance_status
from hasched.views.marathon.queue import queue_item
from hasched.views.marathon.tasks import Document, endpoint_lines, task_document, tasks_of

router = exchange.new_router()

_STATUSES = {"running": {"TASK_RUNNING"}, "staging": {"TASK_STAGING", "TASK_STARTING"}}


class _TaskWording(DeploymentWording):
    """Of killed tasks it stores only the IDs. The route words their records."""

    def answer(self, view: View, command: requests.Command, result: Result) -> Answer:
        document: Document = {}
        if isinstance(result, Deployed):
            document = {"deploymentId": result.id, "version": apps.timestamp(result.at_ms)}
        elif isinstance(result, requests.Killed):
            document = {"ids": result.task_ids}
        return Answer(int(HTTPStatus.OK), json.dumps(document).encode())


TASK_WORDING = _TaskWording()


@router.get("/tasks")
@router.get("/tasks/")
async def list_tasks(request: Request) -> Response:
    return await _listed(request, "/")


@router.get("/apps/{path:path}/tasks")
@router.get("/apps/{path:path}/tasks/")
async def list_app_tasks(request: Request, path: str) -> Response:
    """A path that ends in `*` stands for the apps of that group."""
    group_id = app_id(app_id(path).removesuffix("*"))
    async with reading(request) as view:
        if not app_id(path).endswith("/*"):
            app = apps.find_app(view.state, namespace(request), app_id(path))
            if _wants_text(request):
                return PlainTextResponse(_lines(request, view, app))
            return json_response({"tasks": _documents(request, view, app)})
        apps.check_group(view.state, namespace(request), group_id)
    return await _listed(request, group_id)


@router.post("/tasks/delete")
async def kill_tasks(request: Request) -> Response:
    task_ids = _ids(exchange.body(request).get("ids"))
    return await _kill(request, KillAppTasks(namespace(request), None, task_ids), "tasks")


@router.delete("/apps/{path:path}/tasks")
@router.delete("/apps/{path:path}/tasks/")
async def kill_app_tasks(request: Request, path: str) -> Response:
    host = request.query_params.get("host", "*")
    command = KillAppTasks(namespace(request), app_id(path), on_host=None if host == "*" else host)
    return await _kill(request, command, "tasks")


@router.delete("/apps/{path:path}/tasks/{task_id}")
async def kill_app_task(request: Request, path: str, task_id: str) -> Response:
    return await _kill(request, KillAppTasks(namespace(request), app_id(path), (task_id,)), "task")


@router.delete("/pods/{path:path}::instances")
@router.delete("/pods/{path:path}::instances/{task_id}")
async def kill_pod_instances(request: Request, path: str) -> Response:
    if flag(request, "scale"):
        raise InvalidInput("scale: a pod is scaled by an update of its definition")
    one = request.path_params.get("task_id")
    task_ids = (one,) if one else _ids(json_body(request))
    command = KillAppTasks(namespace(request), app_id(path), task_ids, is_pod=True)
    return await _kill(request, command, "task" if one else "tasks")


@router.get("/queue")
@router.get("/queue/")
async def list_queue(request: Request) -> Response:
    with_offers = "lastUnusedOffers" in request.query_params.getlist("embed")

    def document(view: View, app: App) -> Document | None:
        if item := queue_item(view, app, with_offers=with_offers):
            item["pod" if app.is_pod else "app"] = exchange.shown(request, definition_document(app))
        return item

    return json_response({"queue": await exchange.each_app(request, document)})


@router.delete("/queue/{path:path}/delay")
async def reset_delay(request: Request, path: str) -> Response:
    command = requests.ResetAppDelay(namespace(request), app_id(path))
    status, answer = await exchange.submit(request, command, TASK_WORDING)
    if status >= HTTPStatus.BAD_REQUEST:
        return Response(answer, status, media_type="application/json")
    return Response(status_code=HTTPStatus.NO_CONTENT)


async def _listed(request: Request, group_id: str) -> Response:
    if _wants_text(request):
        lines = await exchange.each_app(request, lambda v, app: _lines(request, v, app), group_id)
        return PlainTextResponse("".join(lines))
    lists = await exchange.each_app(request, lambda v, app: _documents(request, v, app), group_id)
    return json_response({"tasks": [task for tasks in lists for task in tasks]})


def _wants_text(request: Request) -> bool:
    accepted = request.headers.get("Accept", "").lower()
    return "text/plain" in accepted and "application/json" not in accepted


def _lines(request: Request, view: View, app: App) -> str:
    networks = set(request.query_params.get("containerNetworks", "").split(","))
    return "" if app.is_pod else endpoint_lines(view.state, app, networks)


def _documents(request: Request, view: View, app: App) -> list[Document]:
    """As in Marathon, a status that it does not know filters nothing."""
    asked = [*request.query_params.getlist("status"), *request.query_params.getlist("status[]")]
    states = {state for status in asked for state in _STATUSES.get(status.lower(), ())}
    tasks = [] if app.is_pod else tasks_of(view.state, app)
    documents = (task_document(view.state, app, task) for task in tasks)
    return [each for each in documents if not states or each["state"] in states]


def _ids(given: object) -> tuple[str, ...]:
    if not isinstance(given, list) or not all(isinstance(each, str) for each in given):
        raise InvalidInput("expected a list of IDs")
    return tuple(given)


async def _kill(request: Request, chosen: KillAppTasks, key: str) -> Response:
    """`key` is "task" if the answer is about one. A pod's answer has no key."""
    command = replace(
        chosen,
        scale=flag(request, "scale"),
        wipe=flag(request, "wipe"),
        force=flag(request, "force"),
        confined=caller_of(request).is_confined,
    )
    status, answer = await exchange.submit(request, command, TASK_WORDING)
    if status >= HTTPStatus.BAD_REQUEST:
        return Response(answer, status, media_type="application/json")
    stored = json.loads(answer)
    if command.scale:
        response = json_response(stored)
        response.headers[DEPLOYMENT_ID] = stored["deploymentId"]
        return response
    async with reading(request) as view:
        killed = list(filter(None, (_killed(view, task_id) for task_id in stored["ids"])))
    if key == "task" and not killed:
        raise NotFound("the task was killed, and its record is no longer kept")
    body = killed[0] if key == "task" else killed
    return json_response(body if command.is_pod else {key: body})


def _killed(view: View, task_id: str) -> Document | None:
    state, task = view.state, view.state.attempts.get(task_id)
    if not task or not (job := state.jobs.get(task.job)) or not (app := app_of(state, job)):
        return None
    return instance_status(view, app, task) if app.is_pod else task_document(state, app, task)
