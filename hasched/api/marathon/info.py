"""The routes that describe the scheduler itself: `/ping`, its settings, and its leader."""

from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from hasched.api.marathon.exchange import json_response
from hasched.api.routes.cluster import hand_over
from hasched.api.routes.replica import reading, replica_of
from hasched.errors import Unavailable
from hasched.imports.marathon.definitions import SERVICE_PORTS
from hasched.imports.marathon.field_types import refuse

# Clients choose their requests by it. `buildref` says what really answers.
MARATHON_VERSION = "1.11.0"

router = APIRouter(include_in_schema=False)


@router.api_route("/ping", methods=["GET", "HEAD"])
async def ping(request: Request) -> Response:
    """Clients use it to choose among replicas, so one that is cut off from the store fails it."""
    if trouble := replica_of(request).trouble:
        raise Unavailable(trouble)
    if request.headers.get("Accept", "").startswith("application/json"):
        return json_response("pong")
    return PlainTextResponse("pong")


@router.get("/v2/info")
async def get_info(request: Request) -> Response:
    """The leader answers. It shows no address of ZooKeeper or Mesos, as any token may read it."""
    replica = replica_of(request)
    framework, me = replica.application.framework, replica.dependencies.me
    async with reading(request) as view:
        framework_id, url = view.framework_id, urlsplit(me.url)
    return json_response(
        {
            "name": "marathon",
            "version": MARATHON_VERSION,
            "buildref": f"hasched-{me.version}",
            "elected": True,
            "leader": url.netloc,
            "frameworkId": framework_id,
            "marathon_config": {
                "checkpoint": True,
                "failover_timeout": int(framework.failover_timeout_s),
                "features": [],
                "framework_name": framework.name,
                "ha": True,
                "hostname": url.hostname,
                "local_port_min": SERVICE_PORTS[0],
                "local_port_max": SERVICE_PORTS[-1],
                "mesos_role": framework.roles[0],
                "mesos_user": framework.user,
                "webui_url": framework.url,
            },
            "zookeeper_config": {},
            "http_config": {f"{url.scheme}_port": url.port},
        }
    )


@router.get("/v2/leader")
async def get_leader(request: Request) -> Response:
    return json_response({"leader": urlsplit(replica_of(request).dependencies.me.url).netloc})


@router.delete("/v2/leader")
async def abdicate(request: Request) -> Response:
    for name in {"backup", "restore"} & request.query_params.keys():
        raise refuse(name, f"use `hasched state {name}`")
    if isinstance(outcome := await hand_over(request), Response):
        return outcome
    return json_response({"message": "Leadership abdicated"})
