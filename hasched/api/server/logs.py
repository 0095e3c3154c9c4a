"""A replica's log: one line for each event, as text or as JSON, on stderr."""

import json
import logging
import re
import sys
from collections.abc import Callable
from typing import Literal

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, WrappedLogger

_PLAIN = re.compile(r"[!#-~]+")


def create_logger(style: Literal["text", "json"], epoch: Callable[[], int]) -> FilteringBoundLogger:
    """`epoch` gives the epoch of each line that does not name one."""

    def add_epoch(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        event["epoch"] = event.get("epoch") or epoch()
        return event

    logger: FilteringBoundLogger = structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        processors=[
            add_epoch,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.JSONRenderer() if style == "json" else _render_text,
        ],
    ).bind()
    return logger


class LibraryLogHandler(logging.Handler):
    """Sends the errors of uvicorn and asyncio to the replica's log."""

    def __init__(self, logger: FilteringBoundLogger) -> None:
        super().__init__(logging.ERROR)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.error("error in a library", library=record.name, cause=self.format(record))


def _render_text(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    """Values may come from users or tasks, so anything unusual in them is escaped."""
    head = f"{event.pop('timestamp')} {event.pop('level'):<7} {event.pop('event')}"
    values = {key: str(value) for key, value in event.items() if value not in (None, "")}
    pairs = (f"{k}={v if _PLAIN.fullmatch(v) else json.dumps(v)}" for k, v in values.items())
    return " ".join((head, *pairs))
