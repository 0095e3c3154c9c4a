"""Loopback servers that play a replica from a script, and the documents that they answer with."""

import base64
import json
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

HANG_UP = object()
TIME = "2020-01-01T00:00:00Z"
COUNTS = dict.fromkeys(
    ("waiting", "launching", "running", "stopping", "unreachable", "succeeded", "failed"), 0
) | {"wanted": 1}


@dataclass
class Answer:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    line: str
    headers: dict
    body: object


def problem(status, detail="because", headers=None, **more):
    body = {"title": "Problem", "status": status, "detail": detail, **more}
    return Answer(body, status, headers or {})


def job(**changes):
    return {
        "name": "web", "kind": "service", "version": 1, "state": "running", "run": None,
        "spec": {"instances": 1, "command": "serve"}, "counts": COUNTS, "deleting": False,
        "fault": None, "created_at": TIME, "updated_at": TIME,
    } | changes  # fmt: skip


def run(**changes):
    return {
        "job": "web", "number": 1, "version": 1, "state": "running", "counts": COUNTS,
        "started_at": TIME, "ended_at": None,
    } | changes  # fmt: skip


def task(**changes):
    return {
        "id": "t0", "job": "web", "run": None, "rank": 0, "attempt": 1, "version": 1,
        "state": "running", "host": "h1", "agent_id": "a1", "ports": {}, "reason": None,
        "stop_reason": None, "message": None, "exit_code": None, "launched_at": TIME,
        "started_at": TIME, "ended_at": None,
    } | changes  # fmt: skip


def output(*contents):
    """The answers for a task's output, whose file holds the next of `contents` at each request."""

    def read(data, query):
        start = max(0, len(data) - int(query["tail"])) if "tail" in query else int(query["offset"])
        end = len(data) if start <= len(data) else 0
        text = data[start:].decode(errors="replace")
        exact = None if text.encode() == data[start:] else base64.b64encode(data[start:]).decode()
        return {"text": text, "next_offset": end, "data_base64": exact}

    return [partial(read, each if isinstance(each, bytes) else each.encode()) for each in contents]


def message(**changes):
    return {
        "id": 1, "task": "t0", "direction": "to_executor", "state": "pending", "reliable": True,
        "text": "hi", "data_base64": "aGk=", "stored_at": TIME,
    } | changes  # fmt: skip


def cluster(**changes):
    return {
        "name": "r1", "role": "leader", "epoch": 1, "framework_id": "f1", "subscribed": True,
        "leader": "r1", "replicas": [], "zookeeper": True, "paused": False, "halted": None,
        "mesos_error": None, "strays": 0,
    } | changes  # fmt: skip


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line = f"{self.command} {self.path}"
        self.server.received.append(Received(line, self.headers, json.loads(content or "null")))
        script = self.server.script
        answers = script.get(self.path.partition("?")[0]) or script["*"]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer = answer(dict(parse_qsl(urlsplit(self.path).query)))
        if answer is HANG_UP:
            return
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = respond  # noqa: N815

    def log_message(self, *_):
        """Keeps the server out of the stderr that tests look at."""


class Replicas(ExitStack):
    """Starts replicas that behave in a given way, and closes them on exit."""

    def answering(self, *answers, routes=None):
        """Gives a path's answers in order, or else `answers`; the last one repeats."""
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.script = {"*": list(answers) or [problem(404)], **(routes or {})}
        server.received = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(server.shutdown)
        return server

    def dead(self):
        """The URL of a port that refuses connections, and that nobody else can take."""
        holder = self.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{holder.getsockname()[1]}"

    def frozen(self):
        """The URL of a port that accepts connections and never answers."""
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"
