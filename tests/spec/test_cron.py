"""Cron lines are read as other crons read them, and those that mislead are refused."""

import json
from datetime import UTC, datetime

import pytest
from cronsim import CronSim

from hasched.errors import InvalidJob
from hasched.ha.log.table import edit
from hasched.ha.tasks.status import Report
from hasched.scheduler.model.state import key_of
from tests.scheduler.driver import Cluster, batch

THURSDAY = datetime(2026, 1, 1, tzinfo=UTC).timestamp()


def firings(schedule, count):
    instant = THURSDAY
    instants = [instant := schedule.next_after(instant) for _ in range(count)]
    return " ".join(f"{datetime.fromtimestamp(each, UTC):%m-%dT%H:%M}" for each in instants)


@pytest.mark.parametrize(
    ("line", "stored", "expected"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * SAT,SUN", "01-03T09:00 01-04T09:00 01-10T09:00"),
        ("0 9 * * 6-0", "0 9 * * 6,0", "01-03T09:00 01-04T09:00 01-10T09:00"),
        ("0 9 * * fri-mon/2", "0 9 * * FRI,SUN", "01-02T09:00 01-04T09:00 01-09T09:00"),
        ("0 9 * * 7-1,3", "0 9 * * 0,1,3", "01-04T09:00 01-05T09:00 01-07T09:00"),
        ("0 9 * * Saturday-Sunday", "0 9 * * SAT,SUN", "01-03T09:00 01-04T09:00"),
        ("0 9 ? * MON", "0 9 * * MON", "01-05T09:00 01-12T09:00"),
        ("0 9 15 * ?", "0 9 15 * *", "01-15T09:00 02-15T09:00"),
        ("0 22-2/2 * * *", "0 22,0,2 * * *", "01-01T02:00 01-01T22:00 01-02T00:00"),
        ("0 0 30-1 2,3 *", "0 0 30,31,1 2,3 *", "02-01T00:00 03-01T00:00 03-30T00:00"),
        ("0 0 1 december-FEB *", "0 0 1 DEC,JAN,FEB *", "02-01T00:00 12-01T00:00"),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "0 9 * * *", "01-02T00:00 01-03T00:00"),
        ('TZ="asia/tokyo"\n@midnight', "@daily", "01-01T15:00 01-02T15:00"),
        ("@annually", "@yearly", "01-01T00:00"),
    ],
)
def test_the_forms_of_other_crons_are_read_and_stored_in_the_plain_syntax(line, stored, expected):
    job = batch(schedule=line)
    assert firings(job.schedule, len(expected.split())) == expected
    written = job.normal_form()["schedule"]
    assert written["cron"] == stored
    assert batch(schedule=written).schedule == job.schedule
    if not stored.startswith("@"):
        CronSim(stored, datetime(2026, 1, 1))  # all that an earlier release asks of it


def test_a_zone_may_be_named_twice_but_not_two_zones():
    line = "CRON_TZ=Asia/Tokyo 0 9 * * *"
    assert batch(schedule={"cron": line, "timezone": "Asia/Tokyo"}) == batch(schedule=line)
    with pytest.raises(InvalidJob, match="name different zones"):
        batch(schedule={"cron": line, "timezone": "UTC"})
    with pytest.raises(InvalidJob, match="did you mean 'Asia/Tokyo'"):
        batch(schedule="CRON_TZ=Tokyo 0 9 * * *")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("*/90 * * * *", "not fire every 90 minutes: a step starts again each hour"),
        ("0-59/61 * * * *", "shorter than 61 minutes"),
        ("0,30/45 * * * *", "the same as '30'"),
        ("0 */25 * * *", "not fire every 25 hours"),
        ("0 9-17/12 * * *", "shorter than 12 hours"),
        ("0 23-1/5 * * *", "shorter than 5 hours"),
        ("0 0 */32 * *", "the same as '1'"),
        ("0 0 25-5/2 * *", "past the month's end"),
        ("0 0 L/2 * *", "the last day of the month"),
        ("0 0 1 */18 *", "not fire every 18 months"),
        ("0 0 * * */14", "not fire every 14 days"),
        ("? 0 * * *", "bad minute field"),
        ("0 22-2/0 * * *", "bad hour field"),
    ],
)
def test_a_line_that_does_not_do_what_it_seems_to_is_refused(line, cause):
    with pytest.raises(InvalidJob, match=cause):
        batch(schedule=line)


@pytest.mark.parametrize(
    "line",
    [
        "*/7 */5 */2 */5 */2",
        "*/30 */12 */15 */6 *",
        "*/45 */18 */30 */11 FRI/2",
        "*/60 */24 * */12 */7",
        "5/15 9-17/8 1/7 jan-jun/5 mon-fri/2",
        "0 0 L,LW * 5L,MON#2,6-7",
    ],
)
def test_an_ordinary_line_keeps_its_spelling(line):
    assert batch(schedule=line).schedule.cron == line


def test_a_stored_job_with_a_line_that_is_now_refused_fires_as_before():
    cluster = Cluster()
    cluster.apply(batch(schedule="0 * * * *"))
    version = edit(cluster.state.versions[key_of("work", 1)])
    spec = json.loads(version.spec_json)
    spec["schedule"]["cron"] = "*/90 * * * *"
    version.spec_json = json.dumps(spec)
    cluster.state.versions.put(key_of("work", 1), version)
    cluster.step()
    cluster.fail_over()
    began = cluster.now
    for _ in range(2):
        cluster.wait(3600)
        cluster.report(Report.FINISHED, *cluster.offer())
    assert [each.scheduled_at - began for each in cluster.launches()] == [3600, 7200]
