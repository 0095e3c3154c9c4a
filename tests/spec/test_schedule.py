import math
import subprocess
import sys
from datetime import datetime
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hasched.spec.sections.schedule import Schedule
from tests.spec.strategies import crons, zones

NEW_YORK, LORD_HOWE = "America/New_York", "Australia/Lord_Howe"
CHANGES = [
    (NEW_YORK, "2026-03-08T07:00Z"),
    (NEW_YORK, "2026-11-01T06:00Z"),
    (LORD_HOWE, "2026-04-04T15:00Z"),
    (LORD_HOWE, "2026-10-03T15:30Z"),
]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def instants(schedule, start, count):
    return [start := schedule.next_after(start) for _ in range(count)]


@pytest.mark.parametrize(
    ("zone", "cron", "times"),
    [
        (NEW_YORK, "30 1 * * *", "03-07T01:30-05 03-08T01:30-05 03-09T01:30-04"),
        (NEW_YORK, "30 2 * * *", "03-07T02:30-05 03-08T03:00-04 03-09T02:30-04"),
        (NEW_YORK, "30 1 * * *", "10-31T01:30-04 11-01T01:30-04 11-02T01:30-05"),
        (NEW_YORK, "30 2 * * *", "10-31T02:30-04 11-01T02:30-05 11-02T02:30-05"),
        (LORD_HOWE, "30 1 * * *", "04-04T01:30+11 04-05T01:30+11 04-06T01:30+10:30"),
        (LORD_HOWE, "30 2 * * *", "04-04T02:30+11 04-05T02:30+10:30 04-06T02:30+10:30"),
        (LORD_HOWE, "30 1 * * *", "10-03T01:30+10:30 10-04T01:30+10:30 10-05T01:30+11"),
        (LORD_HOWE, "30 2 * * *", "10-03T02:30+10:30 10-04T02:30+11 10-05T02:30+11"),
        (LORD_HOWE, "15 2 * * *", "10-03T02:15+10:30 10-04T02:30+11 10-05T02:15+11"),
        (NEW_YORK, "0,30 2,3 * * *", "03-07T03:30-05 03-08T03:00-04 03-08T03:30-04"),
        (NEW_YORK, "30 * * * *", "03-08T01:30-05 03-08T03:30-04"),
        (NEW_YORK, "*/30 * * * *", "11-01T01:30-04 11-01T01:00-05 11-01T01:30-05 11-01T02:00-05"),
        ("America/Santiago", "@daily", "09-05T00:00-04 09-06T01:00-03 09-07T00:00-03"),
        ("UTC", "@hourly", "05-05T05:00Z 05-05T06:00Z"),
        ("UTC", "@weekly", "05-03T00:00Z 05-10T00:00Z"),
        ("UTC", "@monthly", "05-01T00:00Z 06-01T00:00Z"),
    ],
)
def test_the_instants_in_2026(zone, cron, times):
    expected = [at(f"2026-{text}") for text in times.split()]
    schedule = Schedule(cron=cron, timezone=zone)
    assert instants(schedule, expected[0] - 0.5, len(expected)) == expected


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *", "*/20 * * * *", "45 * * * *"])
def test_every_start_near_a_clock_change_joins_the_same_sequence(zone, change, cron):
    schedule = Schedule(cron=cron, timezone=zone)
    first = int(at(change)) - 7_200
    sequence = instants(schedule, first, 20)
    assert all(earlier < later for earlier, later in pairwise(sequence))
    for start in range(first, first + 14_400, 150):
        assert schedule.next_after(start) == min(each for each in sequence if each > start)


@settings(deadline=None)
@given(crons, zones, st.floats(-4e9, 4e9), st.floats(0, 0.999))
def test_nothing_fires_before_the_next_instant(cron, zone, start, fraction):
    schedule = Schedule(cron=cron, timezone=zone)
    upcoming = schedule.next_after(start)
    assert start < upcoming < math.inf
    between = min(start + (upcoming - start) * fraction, math.nextafter(upcoming, -math.inf))
    assert schedule.next_after(between) == upcoming


def test_the_search_ends():
    only_in_the_gap = Schedule(cron="*/30 2 8-14 3 */7", timezone=NEW_YORK)
    assert only_in_the_gap.next_after(at("2026-01-01T00:00Z")) == math.inf
    yearly = Schedule(cron="@yearly")
    assert yearly.next_after(1e300) == yearly.next_after(math.inf) == math.inf
    assert yearly.next_after(-math.inf) < 0 < yearly.next_after(0) == at("1971-01-01T00:00Z")


def test_a_job_with_no_schedule_does_not_load_cronsim():
    program = (
        "import sys, hasched; hasched.Job(name='a', kind='batch', command='x');"
        "sys.exit('cronsim' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
