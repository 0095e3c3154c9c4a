"""Rewrites the cron syntax of other schedulers into the syntax that cronsim accepts.

A line that cronsim already accepts keeps its spelling. Stored jobs therefore do not change, and
earlier releases can read new ones.
"""

import re
from typing import NamedTuple

from hasched.spec.units import quote

MAX_CRON_LENGTH = 500

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_OTHER_NICKNAMES = {"@midnight": "@daily", "@annually": "@yearly"}
_ZONE_PREFIX = re.compile(r"\s*(?:CRON_)?TZ=([\"']?)(\S+)\1\s", re.IGNORECASE)
_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?")


class _Field(NamedTuple):
    unit: str
    cycle: str
    """The larger unit, at whose start the field's values wrap around."""
    values: range
    names: tuple[str, ...] = ()

    @property
    def highest(self) -> int:
        """Both 0 and 7 are Sunday."""
        return 7 if self is _WEEKDAY else self.values[-1]

    def number(self, word: str) -> int | None:
        """None for a word that is no value of this field."""
        short_names = [name[:3] for name in self.names]
        if word.upper() in short_names:
            return self.values[short_names.index(word.upper())]
        return int(word) if word.isdigit() and self.values[0] <= int(word) <= self.highest else None


_MONTH_NAMES = (
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
)
_DAY_NAMES = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_DAY = _Field("day", "month", range(1, 32))
_WEEKDAY = _Field("day", "week", range(7), tuple(_DAY_NAMES.split()))
_FIELDS = (
    _Field("minute", "hour", range(60)),
    _Field("hour", "day", range(24)),
    _DAY,
    _Field("month", "year", range(1, 13), tuple(_MONTH_NAMES.split())),
    _WEEKDAY,
)


def split_zone(line: str) -> tuple[str | None, str]:
    """The zone that a leading `CRON_TZ=` or `TZ=` names, and the rest of the line."""
    prefix = _ZONE_PREFIX.match(line)
    return (prefix[2], line[prefix.end() :]) if prefix else (None, line)


def read_line(line: str) -> str:
    """A nickname or five fields. Whether each field is valid is left to cronsim."""
    words = line.split()
    line = " ".join(words)
    if (nickname := _OTHER_NICKNAMES.get(line.lower(), line.lower())) in NICKNAMES:
        return nickname
    if len(line) <= MAX_CRON_LENGTH:
        if len(words) != len(_FIELDS) or not line.isascii():
            raise ValueError(
                f"{quote(line)} is not a cron line; give five fields (minute, hour, day of month, "
                f"month, day of week) or one of {', '.join(NICKNAMES)}, "
                "or an interval, as in 'schedule: {every: 5m}'"
            )
        line = " ".join(map(_read_field, words, _FIELDS))
    if len(line) > MAX_CRON_LENGTH:
        raise ValueError(f"a cron line has at most {MAX_CRON_LENGTH} characters")
    return line


def refuse_misleading_steps(line: str) -> None:
    """Refuses a step that is never taken, because its range or its cycle ends first."""
    for word, field in zip(NICKNAMES.get(line, line).split(), _FIELDS, strict=True):
        for term in word.split(","):
            if cause := _why_misleading(term, field):
                raise ValueError(f"{quote(term)} in {quote(line)} {cause}")


def _read_field(word: str, field: _Field) -> str:
    if word == "?" and field in (_DAY, _WEEKDAY):
        return "*"
    for name in field.names:
        word = re.sub(rf"\b({name[:3]}){name[3:]}\b", r"\1", word, flags=re.IGNORECASE)
    return ",".join(_without_wrapping(term, field) for term in word.split(","))


def _without_wrapping(term: str, field: _Field) -> str:
    """Spells out a range that passes the field's end, such as SAT-SUN or 22-2."""
    parts = _TERM.fullmatch(term)
    if not parts or not parts["last"] or not (step := int(parts["step"] or 1)):
        return term
    first, last = field.number(parts["first"]), field.number(parts["last"])
    if first is None or last is None or first <= last:
        return term
    if field is _DAY and step > 1:
        raise ValueError(f"{quote(term)} steps past the month's end, which varies; list the days")
    lowest, count = field.values[0], len(field.values)
    numbers = [(n - lowest) % count + lowest for n in range(first, last + count + 1, step)]
    if len(numbers) == 1 and step > 1:
        raise ValueError(f"{quote(term)} {_step_too_long(field, step)}")
    if parts["first"].isalpha():
        return ",".join(field.names[number - lowest][:3] for number in numbers)
    return ",".join(map(str, numbers))


def _why_misleading(term: str, field: _Field) -> str | None:
    parts = _TERM.fullmatch(term)
    if not parts or not parts["step"]:
        return None
    step = int(parts["step"])
    first = field.number(parts["first"]) if parts["first"] else field.values[0]
    last = field.number(parts["last"]) if parts["last"] else field.highest
    if first is None or last is None:
        return "has a step, which the last day of the month cannot take"
    if step in (1, len(field.values)) or first + step <= last:
        return None
    if parts["last"]:
        return _step_too_long(field, step)
    return (
        f"would not fire every {step} {field.unit}s: a step starts again each {field.cycle}, "
        f"so this is the same as '{first}'; write that, or use a smaller step"
    )


def _step_too_long(field: _Field, step: int) -> str:
    return f"would fire only at its range's start: the range is shorter than {step} {field.unit}s"
