"""The server behind bin/systemctl, which starts and stops each host's processes by unit name."""

import socketserver
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple


class Unit(NamedTuple):
    """The methods of a Daemon that a unit needs."""

    start: Callable
    terminate: Callable
    alive: Callable


class Services(socketserver.UnixStreamServer):
    def __init__(self, socket_path):
        super().__init__(str(socket_path), _Request)
        self.units = {}  # by host and name
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def systemctl(self, host, *words):
        """Returns the exit status and the output."""
        *verb, name = words
        if words == ("daemon-reload",):
            return 0, ""
        if (unit := self.units.get((host, name))) is None:
            return 5, f"Unit {name}.service not found."
        match verb:
            case ["is-active"]:
                return (0, "active") if unit.alive() else (3, "inactive")
            case ["start"] | ["enable", "--now"]:
                unit.start()
            case ["stop"] | ["disable", "--now"]:
                unit.terminate()
            case ["restart"]:
                unit.terminate()
                unit.start()
            case ["kill", "-s", "KILL"]:
                unit.kill()
                unit.start()  # Restart=always
            case _:
                return 1, f"The stand-in does not know {verb}."
        return 0, ""


class _Request(BaseHTTPRequestHandler):
    def do_POST(self):
        words = self.rfile.read(int(self.headers["Content-Length"])).decode().split()
        status, output = self.server.systemctl(self.path.lstrip("/"), *words)
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{status} {output}".encode())
