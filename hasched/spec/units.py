"""Parses numbers, durations and sizes as people write them.

Every parser raises ValueError with the cause. Arithmetic is decimal, so 1.1h is exact.
"""

import re
from decimal import Decimal

# A hundred years, well within the 292 that Mesos's int64 of nanoseconds can hold.
MAX_DURATION_SECONDS = 36_500 * 86_400

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_KIBIBYTES = {"k": 1, "m": 1024, "g": 1024**2, "t": 1024**3}

_DIGITS = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
# The JSON Schema uses these three patterns too.
NUMBER = rf"[-+]?{_DIGITS}(?:[eE][-+]?[0-9]{{1,3}})?"
DURATION = rf"(?:{_DIGITS} ?(?:ms|[dhms]) ?){{1,5}}"
SIZE = rf"({_DIGITS}) ?([kmgtKMGT])[iI]?[bB]?"

_NUMBER, _DURATION, _SIZE = map(re.compile, (NUMBER, DURATION, SIZE))
_DURATION_PART = re.compile(rf"({_DIGITS}) ?(ms|[dhms]) ?")


def quote(text: str) -> str:
    """A user's text as a message shows it: short, with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def parse_number(text: str) -> Decimal:
    """A plain decimal number. Unlike `float`, this takes no "nan" or "inf"."""
    if not _NUMBER.fullmatch(text.strip()):
        raise ValueError(f"{quote(text)} is not a number; write it as in 2 or 0.5")
    return Decimal(text.strip())


def parse_duration(text: str) -> float:
    """Seconds, to the millisecond, from "90s", "1m30s", "1.5h" or a bare number of seconds."""
    written = text.strip()
    if _NUMBER.fullmatch(written):
        milliseconds = Decimal(written) * 1000
    elif _DURATION.fullmatch(written):
        parts = _DURATION_PART.findall(written)
        milliseconds = sum((Decimal(n) * _MILLISECONDS[unit] for n, unit in parts), Decimal())
    else:
        raise ValueError(
            f"{quote(text)} is not a duration; write it as in 500ms, 90s, 1m30s, 2h or 7d"
        )
    if milliseconds < 0:
        raise ValueError("a duration cannot be negative")
    if milliseconds > MAX_DURATION_SECONDS * 1000:
        raise ValueError(f"a duration is at most {format_duration(MAX_DURATION_SECONDS)}")
    return round(milliseconds) / 1000


def format_duration(seconds: float) -> str:
    """The canonical spelling of a duration, such as "1m30s"."""
    milliseconds = round(seconds * 1000)
    text = ""
    for unit, length in _MILLISECONDS.items():
        count, milliseconds = divmod(milliseconds, length)
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def parse_size(text: str) -> Decimal:
    """MiB from "1GiB", "1G" or a bare number of MiB. As in Mesos, GB too means 1024 MiB."""
    written = text.strip().lower()
    if _NUMBER.fullmatch(written):
        return Decimal(written)
    match = _SIZE.fullmatch(written)
    if not match:
        raise ValueError(f"{quote(text)} is not a size; write it as in 256MiB, 1GiB or 1024")
    mebibytes = Decimal(match[1]) * _KIBIBYTES[match[2]] / 1024
    return Decimal(round(mebibytes * 1000)) / 1000
