"""Stored times, as documents give them."""

import math
from datetime import UTC, datetime


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def moment_if_any(seconds: float) -> datetime | None:
    return moment(seconds) if 0 < seconds < math.inf else None
