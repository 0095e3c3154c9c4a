"""A master's HTTP routes: the scheduler API, and the few operator's routes that tests need."""

from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl

from hasched.local.mesos.model import Answer, Datacenter, MasterHost, Resources
from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.messages import VERSION
from hasched.local.mesos.server.routes import operator_routes
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.authentication import Authenticator
from hasched.local.mesos.server.wire.http import Connection, Request, Response, document, only, text
from hasched.local.mesos.server.wire.mesos_json import to_json
from hasched.local.mesos.server.wire.streams import Streams
from hasched.local.ports import LOOPBACK
from hasched.proto.scheduler_pb2 import Call

_ACCEPTED = Response(202)
_ROUTES = (
    "/redirect",
    "/api/v1/scheduler",
    "/frameworks",
    "/slaves",
    "/teardown",
    "/api/v1",
    "/maintenance/schedule",
)


class MasterRoutes:
    def __init__(
        self,
        master_host: MasterHost,
        model: Callable[[], Datacenter],
        streams: Streams,
        authenticator: Authenticator | None,
    ) -> None:
        self._master_host = master_host
        self._model = model
        self._streams = streams
        self._authenticator = authenticator

    def handle(self, request: Request, connection: Connection) -> Response:
        model = self._model()
        route = request.path.removeprefix("/master")
        if route == "/health":
            return Response(200)
        if route == "/version":
            return document({"version": VERSION})
        if route not in _ROUTES:
            routes = ", ".join(("/health", "/version", *_ROUTES))
            return text(404, f"The stand-in's masters serve only {routes}")
        # Authentication comes first, so a follower redirects only authenticated clients.
        principal = (
            self._authenticator.authenticate(request, route)
            if self._authenticator and route != "/redirect"
            else ""
        )
        if isinstance(principal, Response):
            return principal
        master = self._master_host.master
        if master is None:
            return _redirect_or_refuse(self._master_host.refusal(), model, route)
        match route:
            case "/redirect":
                return _redirect(self._master_host.port, route)
            case "/frameworks":
                return _frameworks(master)
            case "/slaves":
                return _agents(master)
            case "/teardown":
                return _teardown(master, request)
            case "/api/v1":
                return operator_routes.call(master, request)
            case "/maintenance/schedule":
                return operator_routes.schedule(master, request)
            case _:
                return self._call(master, request, connection, principal)

    def _call(
        self, master: Master, request: Request, connection: Connection, principal: str
    ) -> Response:
        call = formats.read_call(request, Call)
        if isinstance(call, Response):
            return call
        if principal and (refusal := _check_principal(call, principal, master)):
            return refusal
        if call.type != call.SUBSCRIBE:
            answer = master.call(call, request.headers.get("mesos-stream-id"))
            return _ACCEPTED if answer.status == 202 else text(answer.status, answer.text)
        form = formats.choose(request.headers.get("accept", "*/*"))
        if form is None:
            return formats.NOT_ACCEPTABLE
        answer = master.call(call, request.headers.get("mesos-stream-id"))
        if answer.stream_id is None:
            return text(answer.status, answer.text)
        self._streams.add(answer.stream_id, connection, form)
        headers = {"Content-Type": form, "Mesos-Stream-Id": answer.stream_id}
        return Response(200, headers=headers, on_hangup=partial(self._hung_up, answer.stream_id))

    def _hung_up(self, stream_id: str) -> None:
        self._streams.end(stream_id)
        self._model().close_stream(stream_id)


def _redirect_or_refuse(refusal: Answer, model: Datacenter, route: str) -> Response:
    if refusal.leader is None:
        return text(refusal.status, refusal.text)
    return _redirect(model.masters[refusal.leader].port, route)


def _redirect(port: int, route: str) -> Response:
    path = "" if route == "/redirect" else f"/master{route}"
    return Response(307, headers={"Location": f"//{LOOPBACK}:{port}{path}"})


def _check_principal(call: Call, principal: str, master: Master) -> Response | None:
    """A subscriber that names no principal is given the one that it authenticated as."""
    if call.type == Call.SUBSCRIBE:
        info = call.subscribe.framework_info
        if not info.HasField("principal"):
            info.principal = principal
    elif framework := master.cluster.frameworks.get(call.framework_id.value):
        info = framework.profile.info
    else:
        return None
    if info.principal == principal:
        return None
    return text(400, f"The framework's principal is {info.principal!r}, not {principal!r}")


def _frameworks(master: Master) -> Response:
    frameworks = [
        {
            "id": framework.id,
            "name": framework.profile.info.name,
            "connected": framework.stream_id is not None,
            "active": framework.stream_id is not None,
        }
        for framework in master.cluster.frameworks.values()
    ]
    return document({"frameworks": frameworks})


def _agents(master: Master) -> Response:
    agents = [
        {
            "id": agent.info.id,
            "hostname": agent.info.hostname,
            "port": agent.info.port,
            "active": master.allocator.is_active(agent),
            "reserved_resources_full": _by_role(agent.reserved),
            "offered_resources": {
                name: sum(offer.resources.total(name) for offer in agent.offers.values()) / 1000
                for name in ("cpus", "mem", "disk", "gpus")
            },
        }
        for agent in master.cluster.agents.values()
    ]
    return document({"slaves": agents})


def _by_role(reserved: Resources) -> dict[str, list[object]]:
    by_role: dict[str, list[object]] = {}
    for resource in reserved.to_proto():
        by_role.setdefault(resource.reservations[-1].role, []).append(to_json(resource))
    return by_role


def _teardown(master: Master, request: Request) -> Response:
    if request.method != "POST":
        return only("POST")
    framework_id = dict(parse_qsl(request.body.decode(errors="replace"))).get("frameworkId")
    if framework_id is None:
        return text(400, "The form field 'frameworkId' is missing")
    if not master.teardown(framework_id):
        return text(400, f"There is no framework with the ID {framework_id}")
    return Response(200)
