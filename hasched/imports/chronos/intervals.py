"""Chronos's schedules, which are ISO 8601 repeating intervals such as R/2024-03-01T02:00Z/P1D."""

import re
from datetime import UTC, datetime

from hasched.imports.chronos.starts import Start
from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.spec.sections.interval import DAY_SECONDS, LAST_YEAR, Interval
from hasched.spec.sections.schedule import Schedule
from hasched.spec.units import format_duration, quote

_SCHEDULE = re.compile(r"R([0-9]{0,15})/(.*)/(P.*)")
_COUNT = "[0-9]{1,9}"
_PERIOD = re.compile(
    rf"P(?:({_COUNT})Y)?(?:({_COUNT})M)?(?:({_COUNT})W)?(?:({_COUNT})D)?"
    rf"(?:T(?:({_COUNT})H)?(?:({_COUNT})M)?(?:({_COUNT})(?:[.,]0+)?S)?)?",
    re.IGNORECASE,
)
_SHORTEST_MONTH_SECONDS = 28 * DAY_SECONDS
_END_OF_TIME = datetime(LAST_YEAR, 1, 1, tzinfo=UTC).timestamp()


def read_start(job: Fields, now: float) -> Start:
    """A schedule that cannot be read is reported, and the job then runs only when triggered."""
    job.skip("scheduleTimeZone", "epsilon", "concurrent")
    written = job.text("schedule") if "schedule" in job else "R1//PT24H"
    try:
        if not (match := _SCHEDULE.fullmatch(written.strip())):
            raise ValueError(f"{quote(written)} is not as in R/2024-03-01T02:00:00Z/PT24H")
        repeats = int(match[1]) if match[1] else None
        if repeats == 0:
            job.note("schedule", "it has no repeat left, so the job runs only when triggered")
            return Start()
        if repeats == 1 and not match[2]:
            return Start(runs_at_once=True)
        every = parse_period(match[3])
        return Start(_instants(job, repeats, match[2], every, now) | _policies(job, every))
    except ValueError as error:
        job.lose("schedule", f"{error}; the job runs only when triggered")
        return Start()


def parse_period(written: str) -> Interval:
    if not (match := _PERIOD.fullmatch(written)):
        raise ValueError(f"{quote(written)} is not a period of whole seconds, such as PT15M or P1D")
    years, months, weeks, days, hours, minutes, seconds = map(int, match.groups("0"))
    return Interval(12 * years + months, 7 * weeks + days, 3_600 * hours + 60 * minutes + seconds)


def _instants(job: Fields, repeats: int | None, start: str, every: Interval, now: float) -> Keys:
    if not every.average_seconds:
        raise ValueError("its period is 0")
    keys: Keys = {"every": str(every)}
    if start:
        keys |= _beginning(job, start, every)
    else:
        keys["from"] = _as_text(now)
        job.note("schedule", "it names no start, so it counts from now; trigger the first run")
    try:
        schedule = Schedule.model_validate(keys)
    except ValueError:
        return keys  # `valid_keys` names the value
    if repeats and schedule.nth(0) + repeats * every.average_seconds < _END_OF_TIME:
        keys["until"] = _as_text(last := schedule.nth(repeats - 1))
        if last < now:
            job.note("schedule", "its last time has passed, so it runs only if you trigger it")
    return keys


def _beginning(job: Fields, written: str, every: Interval) -> Keys:
    try:
        start = datetime.fromisoformat(written).replace(microsecond=0)
    except ValueError:
        raise ValueError(f"{quote(written)} is not a time, as in 2024-03-01T02:00:00Z") from None
    if every.months and start.day > 28:
        advice = "Chronos stayed on an earlier day after a short month, and the job goes back"
        job.lose("schedule", f"{advice} to day {start.day}")
    if zone := job.text("scheduleTimeZone"):
        # Chronos keeps the time on the clock, and drops its offset.
        return {"from": start.replace(tzinfo=None).isoformat(), "timezone": _zone(job, zone)}
    if start.tzinfo is None:
        job.note("schedule", "it is read in UTC; set 'timezone' if Chronos's host had another")
    elif every.months and start.astimezone(UTC).day != start.day:
        job.lose("schedule", "months are counted in UTC, where it is another day; set 'timezone'")
    return {"from": start.isoformat().replace("+00:00", "Z")}


def _zone(job: Fields, written: str) -> str:
    """Java knows more names than the time zone database does."""
    if offset := re.fullmatch(r"GMT([-+])0?([0-9]{1,2})(?::?00)?", written):
        return (
            f"Etc/GMT{'-' if offset[1] == '+' else '+'}{offset[2]}"  # these have the sign reversed
        )
    zone = _JAVA_ZONES.get(written, written)
    try:
        Schedule.model_validate({"every": "1d", "timezone": zone})
    except ValueError:
        advice = "the job uses UTC, as Chronos does for a name that Java lacks"
        job.lose("scheduleTimeZone", f"{quote(written)} is not a time zone; {advice}")
        return "UTC"
    return zone


_JAVA_ZONES = {
    "AET": "Australia/Sydney",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "ECT": "Europe/Paris",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "PST": "America/Los_Angeles",
}


def _policies(job: Fields, every: Interval) -> Keys:
    """Only Chronos 2 has `epsilon`, and only Chronos 3 has `concurrent`."""
    if job.flag("concurrent"):
        return {"overlap": "allow"}
    if "epsilon" in job and "concurrent" not in job:
        try:
            epsilon = parse_period(job.text("epsilon")).average_seconds
            return {"start_deadline": format_duration(max(epsilon, 1))}
        except ValueError as error:
            job.lose("epsilon", str(error))
    # A run that is due waits for the one before it, until the next is due and takes its place.
    period = every.months * _SHORTEST_MONTH_SECONDS + every.days * DAY_SECONDS + every.seconds
    return {"overlap": "queue", "start_deadline": format_duration(period)}


def _as_text(instant: float) -> str:
    return f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"
