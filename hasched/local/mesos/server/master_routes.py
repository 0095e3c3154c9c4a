"""A master's HTTP routes: the scheduler API, and the few operator's routes that tests need."""

from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl

from hasched.local.mesos.model import Answer, Datacenter, Resources, Seat
from hasched.local.mesos.model.master import Master
from hasched.local.mesos.server import formats
from hasched.local.mesos.server.http import Connection, Request, Response, document, only, text
from hasched.local.ports import LOOPBACK
from hasched.mesos import recordio
from hasched.proto.scheduler_pb2 import Event

_ACCEPTED = Response(202)
_ROUTES = ("/api/v1/scheduler", "/frameworks", "/slaves", "/teardown")


class Streams:
    """The open subscriptions of all masters. Events gather until `flush`, to share a write."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Connection, str]] = {}
        self._records: dict[str, list[bytes]] = {}

    def add(self, stream_id: str, connection: Connection, form: str) -> None:
        self._open[stream_id] = (connection, form)

    def send(self, stream_id: str, event: Event) -> None:
        if stream := self._open.get(stream_id):
            record = recordio.encode(formats.encode(event, stream[1]))
            self._records.setdefault(stream_id, []).append(record)

    def end(self, stream_id: str) -> None:
        self.flush()
        if stream := self._open.pop(stream_id, None):
            stream[0].end_stream()

    def flush(self) -> None:
        for stream_id, records in self._records.items():
            self._open[stream_id][0].write_chunk(b"".join(records))
        self._records.clear()


class MasterRoutes:
    def __init__(self, seat: Seat, model: Callable[[], Datacenter], streams: Streams) -> None:
        self._seat = seat
        self._model = model
        self._streams = streams

    def handle(self, request: Request, connection: Connection) -> Response:
        model = self._model()
        route = request.path.removeprefix("/master")
        if route == "/health":
            return Response(200)
        if route not in _ROUTES:
            return text(404, f"The stand-in's masters serve only /health, {', '.join(_ROUTES)}")
        master = self._seat.master
        if master is None:
            return _turn_away(self._seat.refusal(), model, route)
        match route:
            case "/frameworks":
                return _frameworks(master)
            case "/slaves":
                return _agents(master)
            case "/teardown":
                return _teardown(master, request)
            case _:
                return self._call(master, request, connection)

    def _call(self, master: Master, request: Request, connection: Connection) -> Response:
        if request.method != "POST":
            return only("POST")
        form = request.headers.get("content-type")
        if form is None:
            return text(400, "The Content-Type header is missing")
        if form not in (formats.JSON, formats.PROTOBUF):
            return text(415, f"The Content-Type must be {formats.JSON} or {formats.PROTOBUF}")
        try:
            call = formats.decode_call(request.body, form)
        except ValueError as error:
            return text(400, f"This is not a call that the stand-in supports: {error}")
        if call.type != call.SUBSCRIBE:
            answer = master.call(call, request.headers.get("mesos-stream-id"))
            return _ACCEPTED if answer.status == 202 else text(answer.status, answer.text)
        form = formats.choose(request.headers.get("accept", "*/*"))
        if form is None:
            return text(406, f"The Accept header must allow {formats.JSON} or {formats.PROTOBUF}")
        answer = master.call(call, request.headers.get("mesos-stream-id"))
        if answer.stream_id is None:
            return text(answer.status, answer.text)
        self._streams.add(answer.stream_id, connection, form)
        headers = {"Content-Type": form, "Mesos-Stream-Id": answer.stream_id}
        return Response(200, headers=headers, on_hangup=partial(self._hung_up, answer.stream_id))

    def _hung_up(self, stream_id: str) -> None:
        self._streams.end(stream_id)
        self._model().close_stream(stream_id)


def _turn_away(refusal: Answer, model: Datacenter, route: str) -> Response:
    if refusal.leader is None:
        return text(refusal.status, refusal.text)
    location = f"//{LOOPBACK}:{model.masters[refusal.leader].port}/master{route}"
    return Response(refusal.status, headers={"Location": location})


def _frameworks(master: Master) -> Response:
    frameworks = [
        {
            "id": framework.id,
            "name": framework.profile.info.name,
            "connected": framework.stream_id is not None,
            "active": framework.stream_id is not None,
        }
        for framework in master.roster.frameworks.values()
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
        }
        for agent in master.roster.agents.values()
    ]
    return document({"slaves": agents})


def _by_role(reserved: Resources) -> dict[str, list[object]]:
    by_role: dict[str, list[object]] = {}
    for resource in reserved.to_proto():
        by_role.setdefault(resource.reservations[-1].role, []).append(formats.to_json(resource))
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
