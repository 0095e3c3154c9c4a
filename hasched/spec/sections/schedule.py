"""The instants at which a batch job runs.

cronsim only lists the matching times of a calendar with no zone. Clock changes are handled here,
because cronsim's answer near one depends on where it started, and all leaders must agree.
"""

import difflib
import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator, model_validator

from hasched.spec import values
from hasched.spec.field_errors import FieldError, raise_errors
from hasched.spec.field_types import Duration, Schema, line_like, matching, one_of
from hasched.spec.sections.base import Section, is_stored, requires_any
from hasched.spec.sections.cron import NICKNAMES, read_line, refuse_misleading_steps, split_zone
from hasched.spec.sections.interval import DAY_SECONDS, Every, FirstTime, Interval, LastTime
from hasched.spec.units import quote

_EPOCH = datetime(1970, 1, 1)
# Where an interval with no `from` is counted from: a year's first midnight, and a Monday's.
_DEFAULT_START = "2001-01-01T00:00:00"
MIN_START_DEADLINE_S = 1.0
# A leap day falls on a given weekday at least once in 40 years.
_HORIZON = timedelta(days=50 * 366)
# The years 1019 and 8942: a search from between them stays within what datetime can hold.
_FIRST_INSTANT, _LAST_INSTANT = -3e10, 2.2e11

_Overlap = Literal["skip", "allow", "queue", "replace"]
_Missed = Literal["run-once", "skip", "run-all"]
_ZONE_PREFIX = r"(?:\w+=\S+\s+)?"
_CRON_SCHEMA = matching(rf"{_ZONE_PREFIX}@[A-Za-z]+", rf"{_ZONE_PREFIX}\S+(?:\s+\S+){{4}}")
_Cron = Annotated[str | None, WithJsonSchema(_CRON_SCHEMA | {"examples": ["30 2 * * *", "@daily"]})]


class Schedule(Section):
    """A cron line or an interval, in a time zone."""

    shorthand_key = "cron"

    cron: _Cron = None
    """Minute, hour, day of month, month and day of week, or as in @daily."""
    every: Every | None = None
    """In place of cron: the time between runs, as in 90m, 1d or 1mo."""
    from_: FirstTime | None = Field(default=None, alias="from")
    """No run is for an earlier time. With every, the runs are counted from this time."""
    until: LastTime | None = None
    """No run is for a later time. A date includes all of its day."""
    timezone: Annotated[str, WithJsonSchema(line_like("^[A-Za-z][A-Za-z0-9/_+-]*$"))] = "UTC"
    """As in Europe/Berlin."""
    overlap: Annotated[_Overlap, one_of("skip", "allow", "queue", "replace")] = "skip"
    """What to do when an earlier run is still going."""
    missed: Annotated[_Missed, one_of("run-once", "skip", "run-all")] = "run-once"
    """What to do for times that passed with no run."""
    start_deadline: Duration | None = None
    """A run that has not started this long after its time is skipped."""

    @property
    def zone(self) -> tzinfo:
        return _zone(self.timezone)

    @property
    def instants(self) -> object:
        """Equal for two versions of a schedule that have the same instants."""
        return self.cron, self.every, self.from_, self.until, self.timezone

    @property
    def rhythm(self) -> object:
        """Equal for two schedules whose instants are the same once both have begun."""
        if (every := self.every) is None:
            return self.cron, self.timezone
        start = self._start()
        match every:
            case Interval(0, 0, seconds):
                return every, self._unix(self.from_ or _DEFAULT_START) % seconds
            case Interval(0, days, 0):
                return every, self.timezone, start.toordinal() % days, start.time()
            case Interval(months, 0, 0):
                month = (12 * start.year + start.month) % months
                return every, self.timezone, month, start.day, start.time()
        return every, self.timezone, start

    @property
    def ends_at(self) -> float:
        return self._unix(self.until) if self.until else math.inf

    def next_after(self, instant: float) -> float:
        """The first instant strictly later, in Unix seconds, or math.inf if there is none."""
        if instant >= _LAST_INSTANT:
            return math.inf
        now = math.floor(max(instant, self._unix(self.from_) - 1 if self.from_ else _FIRST_INSTANT))
        found = self._next_step(self.every, now) if self.every else self._next_match(now)
        return found if found <= self.ends_at else math.inf

    def nth(self, steps: int) -> float:
        """The instant that many intervals after `from`."""
        every = self.every or Interval()
        if steps and (every.months or every.days):
            [start] = _instants(every.in_calendar(self._start(), steps), self.zone, fixed=True)
        else:
            start = self._unix(self.from_ or _DEFAULT_START)
        return start + steps * every.seconds

    def _unix(self, text: str) -> float:
        time = datetime.fromisoformat(text)
        return time.timestamp() if time.tzinfo else _instants(time, self.zone, fixed=True)[0]

    def _start(self) -> datetime:
        """What the zone's clocks show at the time that intervals are counted from."""
        time = datetime.fromisoformat(self.from_ or _DEFAULT_START)
        return time.astimezone(self.zone).replace(tzinfo=None) if time.tzinfo else time

    def _next_step(self, every: Interval, now: int) -> float:
        steps = int((now - self.nth(0)) // every.average_seconds)  # off by one at most
        while self.nth(steps) > now:
            steps -= 1
        while (instant := self.nth(steps)) <= now:
            steps += 1
        return instant

    def _next_match(self, now: int) -> float:
        zone, line = self.zone, self.cron or ""
        fields = NICKNAMES.get(line, line)
        fixed = not any(field.startswith("*") for field in fields.split()[:2])
        # If clocks are about to go back, times that they have already shown lie ahead too.
        offset = min(_offset(now, zone), _offset(now + DAY_SECONDS, zone))
        best = math.inf
        for time in _times_after(fields, _EPOCH + timedelta(seconds=now) + offset):
            instants = _instants(time, zone, fixed)
            best = min([best, *(later for later in instants if later > now)])
            if instants and instants[0] >= best:
                break  # No later time comes sooner than this one's first instant.
        return best

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        if isinstance(line := keys.get("cron"), str):
            zone, rest = split_zone(line)
            if zone and str(keys.get("timezone", zone)).lower() == zone.lower():
                return keys | {"cron": rest, "timezone": zone}
        return keys

    @classmethod
    def _complete_schema(cls, schema: Schema) -> None:
        super()._complete_schema(schema)
        schema |= requires_any("cron", "every")

    @model_validator(mode="after")
    def _check_together(self, info: ValidationInfo) -> Self:
        errors = []
        if not (self.cron or self.every):
            errors.append(FieldError(("cron",), "give 'cron', as in \"30 2 * * *\", or 'every'"))
        elif self.cron and self.every:
            errors.append(FieldError(("every",), "a schedule has 'cron' or 'every', not both"))
        elif self.from_ and not is_stored(info) and self.next_after(-math.inf) == math.inf:
            errors.append(FieldError(("until",), "no run would be due between 'from' and this"))
        if self.start_deadline is not None and self.start_deadline < MIN_START_DEADLINE_S:
            errors.append(FieldError(("start_deadline",), "no run starts in less than 1s"))
        if self.start_deadline and self.missed == "skip":
            why = "'start_deadline' already says how late a run may be; remove 'missed: skip'"
            errors.append(FieldError(("missed",), why))
        raise_errors(errors)
        return self

    @field_validator("cron", mode="before")
    @classmethod
    def _read_cron(cls, value: object, info: ValidationInfo) -> str:
        zone, rest = split_zone(values.text(value))
        if zone is not None:
            raise ValueError("this line and 'timezone' name different zones; keep one")
        cron = read_line(rest)
        if cron not in NICKNAMES and not _ever_fires(cron):
            raise ValueError(f"{quote(cron)} never fires: there is no such date")
        if not is_stored(info):
            refuse_misleading_steps(cron)
        return cron

    @field_validator("timezone", mode="before")
    @classmethod
    def _read_timezone(cls, value: object) -> str:
        name, known = values.line(value), _zone_names()
        if spelling := known.get(name.lower()):
            _zone(spelling)  # Read now, so that `next_after` opens no file.
            return spelling
        word = name[:100].lower()
        near = [zone for zone in known if zone.endswith(f"/{word}")]
        near = near or difflib.get_close_matches(word, known, n=1)
        advice = f"did you mean {known[near[0]]!r}?" if near else "write it as in Europe/Berlin"
        raise ValueError(f"{quote(name)} is not a time zone; {advice}")


def _ever_fires(cron: str) -> bool:
    """Ignores the date and the zone, so that a stored job never becomes invalid."""
    from cronsim import CronSim, CronSimError

    minute, hour, day, month, weekday = cron.split()
    try:
        # The month is checked separately, or cronsim would call 30 February a bad day.
        CronSim(f"{minute} {hour} {day} * {weekday}", _EPOCH)
        CronSim(f"* * * {month} *", _EPOCH)
    except CronSimError as error:
        raise ValueError(f"{quote(cron)} has a {str(error).lower()} field") from None
    try:
        return any(_times_after(cron, _EPOCH))
    except CronSimError:
        return False


def _times_after(fields: str, start: datetime) -> Iterator[datetime]:
    from cronsim import CronSim

    for time in CronSim(fields, start):
        if time - start > _HORIZON:
            return
        yield time


def _instants(time: datetime, zone: tzinfo, fixed: bool) -> tuple[float, ...]:
    """When a matching time fires, earliest first.

    A fixed time fires once however the clocks change. Others fire whenever clocks show them.
    """
    by_old_offset = time.replace(tzinfo=zone, fold=0).timestamp()
    by_new_offset = time.replace(tzinfo=zone, fold=1).timestamp()
    if by_old_offset <= by_new_offset:
        return (by_old_offset,) if fixed else (by_old_offset, by_new_offset)
    if not fixed:
        return ()
    # Clocks skipped this time, at some second between the two readings.
    seconds = range(int(by_new_offset), int(by_old_offset) + 1)
    change = bisect_left(seconds, _offset(seconds[-1], zone), key=lambda s: _offset(s, zone))
    return (float(seconds[change]),)


def _offset(instant: int, zone: tzinfo) -> timedelta:
    moment = _EPOCH.replace(tzinfo=UTC) + timedelta(seconds=instant)
    return moment.astimezone(zone).utcoffset() or timedelta()


@cache
def _zone_names() -> dict[str, str]:
    from importlib.resources import files

    return {name.lower(): name for name in (files("tzdata") / "zones").read_text("utf-8").split()}


@cache
def _zone(name: str) -> tzinfo:
    """From the tzdata package and never from the system, whose copy differs between hosts."""
    from importlib.resources import files
    from zoneinfo import ZoneInfo

    with (files("tzdata") / "zoneinfo" / name).open("rb") as stream:
        return ZoneInfo.from_file(stream, name)
