"""Keeps web pages away from the API, which runs commands for whoever can call it.

A page on another site can make a browser send requests to loopback, and its Origin gives it away.
If it also points its own name at loopback, the origins match, but Host gives it away.
"""

import ipaddress
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from hasched.api.problems import problem


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class OriginGuard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str]) -> None:
        self._app = app
        self._hosts = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(scope) if scope["type"] == "http" else None
        app = problem(HTTPStatus.FORBIDDEN, objection) if objection else self._app
        await app(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        dialled = (scope.get("server") or [None])[0]
        if "@" in host or not (is_loopback(name) or name in self._hosts or name == dialled):
            return f"this replica is not known as {host!r}; see `hasched serve --allowed-hosts`"
        for origin in headers.getlist("origin"):
            if origin.lower() not in (f"http://{host}", f"https://{host}"):
                return f"requests from pages of {origin!r} are refused"
        return None
