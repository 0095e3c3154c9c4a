"""`every`, `from`, `until` and `backoff`: what may be written, and the times that it gives."""

import math
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hasched.errors import InvalidJob
from hasched.spec.files import load_jobs
from hasched.spec.job import parse_job

BERLIN = {"timezone": "Europe/Berlin"}


def job(**keys):
    return parse_job({"name": "a", "kind": "batch", "command": "x", **keys})


def schedule(start=None, **keys):
    return job(schedule={"from": start, **keys}).schedule


def times(schedule, count=4):
    found, instant = [], -math.inf
    while len(found) < count and (instant := schedule.next_after(instant)) < math.inf:
        found.append(f"{datetime.fromtimestamp(instant, UTC):%m-%d %H:%M}")
    return ", ".join(found)


@pytest.mark.parametrize(
    ("keys", "start", "expected"),
    [
        ({"every": "90m"}, "2026-03-01T23:00", "03-01 23:00, 03-02 00:30, 03-02 02:00"),
        # Berlin's clocks skip from 02:00 to 03:00 on 29 March, and repeat that hour on 25 October.
        ({"every": "1d"} | BERLIN, "2026-03-28T02:30", "03-28 01:30, 03-29 01:00, 03-30 00:30"),
        ({"every": "24h"} | BERLIN, "2026-03-28T02:30", "03-28 01:30, 03-29 01:30, 03-30 01:30"),
        ({"every": "1d"} | BERLIN, "2026-10-24T00:30Z", "10-24 00:30, 10-25 00:30, 10-26 01:30"),
        ({"every": "1mo"}, "2026-01-31", "01-31 00:00, 02-28 00:00, 03-31 00:00"),
        ({"every": "1w12h"}, "2026-01-01T01:00+01:00", "01-01 00:00, 01-08 12:00, 01-16 00:00"),
        ({"every": "12h", "until": "2026-01-01"}, "2026-01-01", "01-01 00:00, 01-01 12:00"),
        (
            {"cron": "@hourly", "until": "2026-01-01T03:00"},
            "2026-01-01T02:00",
            "01-01 02:00, 01-01 03:00",
        ),
        (
            {"cron": "@daily"} | BERLIN,
            "2026-01-01T00:00:01",
            "01-01 23:00, 01-02 23:00, 01-03 23:00",
        ),
    ],
)
def test_the_instants(keys, start, expected):
    assert times(schedule(start, **keys), 3) == expected


def test_with_no_start_weeks_begin_on_monday_and_months_on_the_first():
    now = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()
    found = (schedule(every=every).next_after(now) for every in ("1w", "3mo", "8h"))
    assert [f"{datetime.fromtimestamp(at, UTC):%a %m-%d %H}" for at in found] == [
        "Mon 03-09 00",
        "Wed 04-01 00",
        "Wed 03-04 16",
    ]


@settings(deadline=None, max_examples=60)
@given(
    st.sampled_from(["7s", "90m", "1d", "3w", "1mo", "1y", "1mo1d1h", "100y"]),
    st.sampled_from(["UTC", "Europe/Berlin", "Pacific/Apia", "Australia/Lord_Howe"]),
    st.datetimes(datetime(2011, 12, 1), datetime(2012, 4, 30)),
    st.integers(0, 40),
    st.floats(0, 0.999),
)
def test_the_next_instant_does_not_depend_on_when_one_asks(every, zone, start, steps, share):
    found = schedule(start, every=every, timezone=zone)
    earlier, later = found.nth(steps), found.nth(steps + 1)
    if earlier < later:  # Samoa skipped a whole day
        assert found.next_after(earlier + math.floor(share * (later - earlier))) == later
    assert job(schedule=found.normal_form()).schedule == found


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (("2026-01-01T00:00", "90m"), ("2026-01-01T03:00", "1h30m"), True),
        (("2026-01-01T00:00", "90m"), ("2026-01-01T01:00", "90m"), False),
        (("2026-01-01T02:00", "1w"), ("2026-01-15T01:00Z", "7d"), True),
        (("2026-01-01T02:00", "1w"), ("2026-01-02T02:00", "1w"), False),
        (("2026-01-05", "3mo"), ("2026-07-05", "3mo"), True),
        (("2026-01-05", "3mo"), ("2026-02-05", "3mo"), False),
        (("2026-01-01", "1d"), ("2026-01-01", "24h"), False),
    ],
)
def test_schedules_that_began_at_different_times_can_be_in_step(one, other, is_same):
    first, second = (schedule(at, every=every, **BERLIN).rhythm for at, every in (one, other))
    assert (first == second) == is_same


def test_times_need_no_quotes_in_a_file(tmp_path):
    (file := tmp_path / "job.yaml").write_text(
        "{name: a, kind: batch, command: x, schedule: "
        "{every: 2 w, from: 2026-03-01 02:30:00.000 +01:00, until: 2026-12-31}}"
    )
    [loaded] = load_jobs(file)
    assert loaded.schedule == schedule(
        "2026-03-01T02:30+01:00", every="14d", until=date(2026, 12, 31)
    )


DAILY = {"cron": "@daily"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"schedule": {"timezone": "UTC"}}, "schedule.cron: give 'cron', as in"),
        ({"schedule": DAILY | {"every": "1h"}}, "'cron' or 'every', not both"),
        *(
            ({"schedule": {"every": e}}, "is not an interval")
            for e in ("PT1H", "1M", "1.5d", "1h1d")
        ),
        *(({"schedule": {"every": e}}, "at least 1s") for e in (0, "0d", "500ms", "1.5s")),
        ({"schedule": {"every": "101y"}}, "at most 100y"),
        ({"schedule": DAILY | {"from": "tomorrow"}}, "schedule.from: 'tomorrow' is not a time"),
        ({"schedule": DAILY | {"from": "2026-02-30"}}, "not a time that exists"),
        ({"schedule": DAILY | {"until": "9999-01-01"}}, "a year from 1900 to 2999"),
        (
            {"schedule": DAILY | {"from": "2026-01-02", "until": "2026-01-01"}},
            "no run would be due",
        ),
        ({"schedule": DAILY | {"from_": "2026-01-01"}}, "did you mean 'from'?"),
        ({"schedule": DAILY | {"epsilon": 60}}, "did you mean 'start_deadline'?"),
        ({"schedule": DAILY | {"start_deadline": 0}}, "less than 1s"),
        ({"schedule": DAILY | {"start_deadline": 60, "missed": "skip"}}, "remove 'missed: skip'"),
        ({"schedule": DAILY, "expire_after": "7d"}, "would never expire"),
        ({"kind": "service", "expire_after": "7d"}, "only a batch job"),
        ({"backoff": "30s"}, "as in 'backoff: {first: 30s, max: 10m}'"),
        ({"backoff": {"first": "2m", "max": "1m"}}, "backoff.max: this is shorter than 'first'"),
        ({"backoff": {"factor": 0.5}}, "a factor from 1 to 100"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InvalidJob) as refusal:
        job(**keys)
    [problem] = refusal.value.problems
    assert message in problem


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [0.5, 1, 2, 60]),
        ({"first": "5m"}, [300] * 4),
        ({"first": 10, "max": "1h", "factor": 1.5}, [10, 15, 22.5, 3600]),
        ({"first": 10, "factor": 1}, [10] * 4),
        ({"first": 0}, [0] * 4),
    ],
)
def test_the_delays(keys, expected):
    backoff = job(backoff=keys).backoff
    assert [backoff.delay_after(failures) for failures in (0, 1, 2, 10**6)] == expected
