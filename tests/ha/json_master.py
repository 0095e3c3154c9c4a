"""A master that speaks JSON, records each call, and sends the events that a test gives it."""

import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hasched.ha.mesos import recordio
from hasched.local.processes import wait_for


class JsonMaster:
    def __init__(self):
        self.calls = []
        self.heartbeat_s = 600
        self.refused_types = set()  # these calls are answered 400
        self._stream = queue.Queue()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.master = self
        self.port = self._server.server_port
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.end_stream()
        self._server.shutdown()
        self._server.server_close()

    def emit(self, kind, body=None):
        self._stream.put({"type": kind} | ({} if body is None else {kind.lower(): body}))

    def end_stream(self):
        self._stream.put(None)

    def types(self):
        return [call["type"] for call in self.calls]

    def call(self, kind, number=1):
        """Waits for a call of this type."""
        wait_for(lambda: self.types().count(kind) >= number, f"{kind} number {number}")
        return [call for call in self.calls if call["type"] == kind][number - 1]

    def open_stream(self, subscribe):
        self.end_stream()
        self._stream = stream = queue.Queue()
        place = {"hostname": "127.0.0.1", "port": self.port}
        info = {"id": "m", **place, "version": "1.11.0", "address": place | {"ip": "127.0.0.1"}}
        subscribed = {
            "framework_id": subscribe.get("framework_id", {"value": "new"}),
            "heartbeat_interval_seconds": self.heartbeat_s,
            "master_info": info,
        }
        self.emit("SUBSCRIBED", subscribed)
        return stream


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self._answer(405)  # as a leading master does

    def do_POST(self):
        master = self.server.master
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_refused = call["type"] in master.refused_types
        stream = None if is_refused or call["type"] != "SUBSCRIBE" else master.open_stream(call)
        master.calls.append(call)
        if stream:
            self._serve(stream)
        else:
            self._answer(*((400, b"Not a valid call") if is_refused else (202,)))

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _serve(self, stream):
        self.close_connection = True
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Mesos-Stream-Id", "s")
        self.end_headers()
        while (event := stream.get()) is not None:
            record = recordio.encode(json.dumps(event).encode())
            self.wfile.write(b"%x\r\n%b\r\n" % (len(record), record))

    def log_message(self, *_):
        pass
