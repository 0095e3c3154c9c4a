"""A schedule's `every`, `from` and `until`, as people write them."""

import calendar
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Annotated, Self

from hasched.spec import field_types as types
from hasched.spec import units, values
from hasched.spec.units import format_duration, quote

DAY_SECONDS = 86_400
FIRST_YEAR, LAST_YEAR = 1900, 2999
_AVERAGE_MONTH_SECONDS = 2_629_746

_CALENDAR_PART = r"([0-9]{1,9}) ?(y|mo|w|d) ?"
_INTERVAL = re.compile(rf"(?P<calendar>(?:{_CALENDAR_PART}){{0,4}})(?P<elapsed>[^d]*)")
_TIME = (
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[Tt ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?: ?(?:[Zz]|[-+][0-9:]{2,5}))?)?"
)


@dataclass(frozen=True)
class Interval:
    """Months and days are steps in a calendar, which keep the time of day. Seconds elapse."""

    months: int = 0
    days: int = 0
    seconds: int = 0

    @classmethod
    def parse(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        counts = dict.fromkeys(("y", "mo", "w", "d"), 0)
        advice = "write it as in 90m, 12h, 1d, 2w, 1mo or 1y"
        if not isinstance(value, str):
            seconds = values.duration(value)
        else:
            parts = _INTERVAL.fullmatch(text := values.line(value).strip())
            if not parts or not re.fullmatch(f"|{units.DURATION}|{units.NUMBER}", parts["elapsed"]):
                raise ValueError(f"{quote(text)} is not an interval; {advice}")
            for count, unit in re.findall(_CALENDAR_PART, parts["calendar"]):
                counts[unit] += int(count)
            seconds = units.parse_duration(parts["elapsed"] or "0")
        every = cls(12 * counts["y"] + counts["mo"], 7 * counts["w"] + counts["d"], int(seconds))
        if seconds != every.seconds or not every.average_seconds:
            raise ValueError("an interval is a whole number of seconds, and at least 1s")
        if every.average_seconds > 1_200 * _AVERAGE_MONTH_SECONDS:
            raise ValueError("an interval is at most 100y")
        return every

    @property
    def average_seconds(self) -> int:
        return self.months * _AVERAGE_MONTH_SECONDS + self.days * DAY_SECONDS + self.seconds

    def in_calendar(self, start: datetime, steps: int) -> datetime:
        """`start`, moved by the months and days. A month that is too short gives its last day."""
        year, month = divmod(12 * start.year + start.month - 1 + steps * self.months, 12)
        day = min(start.day, calendar.monthrange(year, month + 1)[1])
        return start.replace(year, month + 1, day) + timedelta(days=steps * self.days)

    def __str__(self) -> str:
        hours, rest = divmod(self.seconds, 3_600)  # 24h stays 24h, since 1d means something else
        parts = {"mo": self.months, "d": self.days, "h": hours}
        text = "".join(f"{count}{unit}" for unit, count in parts.items() if count)
        return text + format_duration(rest) if rest else text


def _time(value: object, time_of_day: str) -> str:
    """In its canonical spelling. `time_of_day` completes a date."""
    text = value.isoformat() if isinstance(value, date) else values.line(value).strip()
    advice = "write it as in 2026-03-01, 2026-03-01T02:30 or 2026-03-01T02:30:00Z"
    if not re.fullmatch(_TIME, text):
        raise ValueError(f"{quote(text)} is not a time; {advice}")
    clock = text[11:].upper().replace(" ", "") or time_of_day
    try:
        time = datetime.fromisoformat(f"{text[:10]}T{clock}")
    except ValueError:
        raise ValueError(f"{quote(text)} is not a time that exists; {advice}") from None
    if not FIRST_YEAR <= time.year <= LAST_YEAR:
        raise ValueError(f"expected a year from {FIRST_YEAR} to {LAST_YEAR}")
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


_EVERY_SCHEMA = types.either(
    {"type": "number", "minimum": 1},
    types.matching(rf"(?:{_CALENDAR_PART}){{0,4}}(?:{units.DURATION}|{units.NUMBER})?"),
)
Every = Annotated[Interval, types.Parse(Interval.parse, _EVERY_SCHEMA, examples=["90m", "1mo"])]
FirstTime = Annotated[str, types.Parse(lambda v: _time(v, "00:00:00"), types.matching(_TIME))]
LastTime = Annotated[str, types.Parse(lambda v: _time(v, "23:59:59"), types.matching(_TIME))]
