"""Logs and counts the requests that are answered with 401 or 403."""

import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus

import prometheus_client
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.typing import FilteringBoundLogger

# For each token, and for all callers without one together, so that none can drown out another.
LINES_PER_PERIOD = 20
PERIOD_S = 60.0
MAX_TEXT = 200

_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class RefusalLog:
    """Middleware. It logs no header and no query, since either may hold a token."""

    def __init__(
        self,
        app: ASGIApp,
        logger: FilteringBoundLogger,
        registry: prometheus_client.CollectorRegistry,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._app = app
        self._logger = logger
        self._clock = clock
        self._period_began_at = clock()
        self._logged: Counter[str] = Counter()
        self._unlogged: Counter[str] = Counter()
        self._total = prometheus_client.Counter(
            "hasched_requests_refused", "Answers of 401 or 403.", ["code"], registry=registry
        )
        for status in _REFUSALS:
            self._total.labels(status.value)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] in _REFUSALS:
                self._note(scope, int(message["status"]))
            await send(message)

        await self._app(scope, receive, watch)

    def _note(self, scope: Scope, status: int) -> None:
        self._total.labels(status).inc()
        if (now := self._clock()) >= self._period_began_at + PERIOD_S:
            self._period_began_at = now
            self._logged.clear()
        by = scope.get("by", "")
        if self._logged[by] >= LINES_PER_PERIOD:
            self._unlogged[by] += 1
            return
        self._logged[by] += 1
        self._logger.warning(
            "request refused",
            status=status,
            by=by or None,
            method=scope["method"],
            path=scope["path"][:MAX_TEXT],
            client=(scope.get("client") or [None])[0],
            cause=scope.get("refusal", "")[:MAX_TEXT] or None,
            earlier_unlogged=self._unlogged.pop(by, None),
        )
