"""An agent's HTTP routes: the executor API, and the files of its sandboxes."""

from collections.abc import Callable
from functools import partial

from hasched.local.mesos.model import Datacenter, Life
from hasched.local.mesos.server import formats
from hasched.local.mesos.server.agent_disk import AgentDisk
from hasched.local.mesos.server.gate import Gate
from hasched.local.mesos.server.http import Connection, Request, Response, text
from hasched.local.mesos.server.streams import Streams
from hasched.proto.executor_pb2 import Call


class AgentRoutes:
    def __init__(
        self,
        host: int,
        disk: AgentDisk,
        model: Callable[[], Datacenter],
        streams: Streams,
        gate: Gate | None,
    ) -> None:
        self._gate = gate
        self._host = host
        self._disk = disk
        self._model = model
        self._streams = streams

    def handle(self, request: Request, connection: Connection) -> Response:
        if self._model().hosts[self._host].life is not Life.RUNNING:
            return text(503, "The agent is frozen or down")
        match request.path.removeprefix("/slave(1)"):
            case "/files/read":
                admitted = self._gate.admit(request, "/files/read") if self._gate else None
                return admitted if isinstance(admitted, Response) else self._disk.read(request)
            case "/api/v1/executor":
                return self._call(request, connection)
        return text(404, "The stand-in's agents serve only /files/read and /api/v1/executor")

    def _call(self, request: Request, connection: Connection) -> Response:
        call = formats.read_call(request, Call)
        if isinstance(call, Response):
            return call
        form = formats.choose(request.headers.get("accept", "*/*"))
        if call.type == Call.SUBSCRIBE and form is None:
            return formats.NOT_ACCEPTABLE
        answer = self._model().hosts[self._host].answer_executor(call)
        if answer.stream_id is None or form is None:
            return text(answer.status, answer.text)
        self._streams.add(answer.stream_id, connection, form)
        # As in Mesos, the agent takes no notice: what it sends from then on is lost.
        hung_up = partial(self._streams.end, answer.stream_id)
        return Response(200, headers={"Content-Type": form}, on_hangup=hung_up)
