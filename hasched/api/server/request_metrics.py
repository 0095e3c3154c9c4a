"""Counts a replica's HTTP requests, for `/metrics`."""

import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hasched.server.metrics import Metrics


class RequestMetrics:
    """No label holds a value that a client chooses, so the number of series is bounded."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began_at = time.monotonic()

        async def count(message: Message) -> None:
            if message["type"] == "http.response.start":
                method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
                self._metrics.requests.labels(method, message["status"]).inc()
                self._metrics.request_seconds.observe(time.monotonic() - began_at)
            await send(message)

        await self._app(scope, receive, count)
