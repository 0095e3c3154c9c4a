"""A replica's log: one line for each event, as text or as JSON, on stderr."""

import json
import logging
import re
import sys
from typing import Literal

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, WrappedLogger

_PLAIN = re.compile(r"[!#-~]+")


def create_logger(style: Literal["text", "json"]) -> FilteringBoundLogger:
    logger: FilteringBoundLogger = structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.JSONRenderer() if style == "json" else _render_text,
        ],
    ).bind()
    return logger


def _render_text(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    """Values may come from users or tasks, so anything unusual in them is escaped."""
    head = f"{event.pop('timestamp')} {event.pop('level'):<7} {event.pop('event')}"
    values = {key: str(value) for key, value in event.items() if value not in (None, "")}
    pairs = (f"{k}={v if _PLAIN.fullmatch(v) else json.dumps(v)}" for k, v in values.items())
    return " ".join((head, *pairs))
