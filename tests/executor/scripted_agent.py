"""An agent's executor API that does only what a test tells it to."""

import json
import queue
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hasched.envelope import Envelope, unwrap, wrap
from hasched.ha.mesos import recordio
from hasched.local.mesos.server.wire import formats, mesos_json
from hasched.local.processes import wait_for
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Call, Event

SUBSCRIBED = Event(
    type=Event.SUBSCRIBED,
    subscribed={
        "executor_info": {"executor_id": {"value": "e"}},
        "framework_info": {"user": "u", "name": "n", "capabilities": [{"type": 2}]},
        "agent_info": {"hostname": "h"},
    },
)


class ScriptedAgent:
    def __init__(self, tls=None):
        self.calls = []
        self.refused = []
        self.documents = []  # the calls that came as JSON
        self.authorizations = set()
        self.acknowledges = True
        # By type of call: a status to answer with, in place of taking it.
        self.refusals = {}
        self.down = False
        self.connections = []
        self.stream = queue.Queue()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.agent = self
        self.endpoint = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.crash()
        self._server.shutdown()
        self._server.server_close()

    def crash(self):
        """Breaks every connection, and each new one, until `down` is cleared."""
        self.down = True
        self.stream.put(None)
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def emit(self, kind, **body):
        self.stream.put(Event(type=kind, **({kind.lower(): body} if body else {})))

    def launch(self, task_id, behaviour, labels=None):
        task = {
            "name": task_id,
            "task_id": {"value": task_id},
            "agent_id": {"value": "a"},
            "data": behaviour.encode(),
            "labels": {"labels": [{"key": k, "value": v} for k, v in (labels or {}).items()]},
        }
        self.emit("LAUNCH", task=task)

    def kill(self, task_id, grace_s=600):
        policy = {"grace_period": {"nanoseconds": grace_s * 10**9}}
        self.emit("KILL", task_id={"value": task_id}, kill_policy=policy)

    def tell(self, *fields, **named):
        self.emit("MESSAGE", data=wrap(Envelope(*fields, **named)))

    def acknowledge(self, status):
        self.emit("ACKNOWLEDGED", task_id=status.task_id, uuid=status.uuid)

    def subscription(self, number):
        def all_so_far():
            return [call.subscribe for call in self.calls if call.type == Call.SUBSCRIBE]

        wait_for(lambda: len(all_so_far()) >= number, f"subscription {number}")
        return all_so_far()[number - 1]

    def updates(self, task_id):
        statuses = [call.update.status for call in self.calls if call.type == Call.UPDATE]
        return list({s.uuid: s for s in statuses if s.task_id.value == task_id}.values())

    def states(self, task_id):
        return [mesos.TaskState.Name(s.state).removeprefix("TASK_") for s in self.updates(task_id)]

    def until(self, task_id, state):
        wait_for(lambda: state in self.states(task_id), f"{task_id} to be {state}")
        return self.updates(task_id)[self.states(task_id).index(state)]

    def envelopes(self, task_id, number):
        found = [unwrap(call.message.data) for call in self.calls if call.type == Call.MESSAGE]
        return [each for each in found if (each.task_id, each.number) == (task_id, number)]

    def message(self, task_id, number, copies=1):
        wait_for(lambda: len(self.envelopes(task_id, number)) >= copies, f"message {number}")
        return self.envelopes(task_id, number)[0].data


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.agent.connections.append(self.connection)
        if not self.server.agent.down:
            with suppress(OSError):
                super().handle()

    def do_POST(self):
        agent = self.server.agent
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._form = self.headers["Content-Type"]
        if self._form == formats.JSON:
            agent.documents.append(json.loads(body))
        call = mesos_json.parse(body, Call) if self._form == formats.JSON else Call.FromString(body)
        agent.authorizations.add(self.headers["Authorization"])
        if status := agent.refusals.get(call.type):
            agent.refused.append(call)
            self._answer(status, b"Not today")
        elif call.type == Call.SUBSCRIBE:
            self._stream(agent, call)
        else:
            acknowledge = call.type == Call.UPDATE and agent.acknowledges
            agent.calls.append(call)
            if acknowledge:
                agent.acknowledge(call.update.status)
            self._answer(202, b"")

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, agent, call):
        agent.stream.put(None)
        agent.stream = stream = queue.Queue()
        stream.put(SUBSCRIBED)
        agent.calls.append(call)
        self.close_connection = True
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while (item := stream.get()) is not None:
            if isinstance(item, Event):
                item = recordio.encode(formats.encode(item, self._form))
            self.wfile.write(b"%x\r\n%b\r\n" % (len(item), item))

    def log_message(self, *_):
        pass
