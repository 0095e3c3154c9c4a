"""An agent's HTTP routes: the executor API, the files of its sandboxes, and a short /state."""

from collections.abc import Callable
from functools import partial

from hasched.local.mesos.model import Datacenter, ProcessState
from hasched.local.mesos.model.messages import AGENT_IP, VERSION
from hasched.local.mesos.server.tasks.agent_disk import AgentDisk
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.authentication import Authenticator
from hasched.local.mesos.server.wire.http import Connection, Request, Response, document, text
from hasched.local.mesos.server.wire.streams import Streams
from hasched.proto.executor_pb2 import Call


class AgentRoutes:
    def __init__(
        self,
        host: int,
        disk: AgentDisk,
        model: Callable[[], Datacenter],
        streams: Streams,
        authenticator: Authenticator | None,
    ) -> None:
        self._authenticator = authenticator
        self._host = host
        self._disk = disk
        self._model = model
        self._streams = streams

    def handle(self, request: Request, connection: Connection) -> Response:
        if self._model().hosts[self._host].state is not ProcessState.RUNNING:
            return text(503, "The agent is frozen or down")
        route = request.path.removeprefix("/slave(1)")
        if route == "/api/v1/executor":
            return self._call(request, connection)
        if route not in ("/files/read", "/state"):
            return text(404, "The stand-in's agents serve /api/v1/executor, /files/read and /state")
        if self._authenticator and isinstance(
            refusal := self._authenticator.authenticate(request, route), Response
        ):
            return refusal
        return self._state() if route == "/state" else self._disk.read(request)

    def _state(self) -> Response:
        """Any user may read this, so it leaves out the frameworks and their tasks."""
        info = self._model().hosts[self._host].info
        state = {"version": VERSION, "id": info.id, "hostname": info.hostname}
        return document(state | {"pid": f"slave(1)@{AGENT_IP}:{info.port}"})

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
