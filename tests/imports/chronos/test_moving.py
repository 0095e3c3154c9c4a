"""The day of the move, as the guide has it: stop the old schedule, apply, and backfill."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from hasched.spec.dependencies import in_apply_order
from tests.imports.chronos.importing import imported
from tests.scheduler.driver import Cluster

BERLIN = ZoneInfo("Europe/Berlin")
# Berlin's clocks go forward on the 28th.
START = datetime(2027, 3, 20, 6, 20, tzinfo=BERLIN)
END = datetime(2027, 4, 1, tzinfo=UTC).timestamp()
HOUR = 3_600

# Each old job, and its instants, worked out here from its own scheduler's rules.
DAILY = [(START + timedelta(days=n)).timestamp() for n in range(12)]
EVERY_17_HOURS = [START.timestamp() + 17 * HOUR * n for n in range(15)]
CHRONOS = {"name": "load", "command": "./load"}
CRON = {"cron": "20 6 * * *", "timezone": "Europe/Berlin"}
OLD_JOBS = [
    (CHRONOS | {"schedule": "R/2027-03-20T06:20Z/P1D", "scheduleTimeZone": "Europe/Berlin"}, DAILY),
    (CHRONOS | {"schedule": "R15/2027-03-20T05:20Z/PT17H", "epsilon": "PT1M"}, EVERY_17_HOURS),
    ({"id": "load", "run": {"cmd": "./load"}, "schedules": [CRON]}, DAILY),
]
CHILD = {"name": "report", "command": "./report", "parents": ["load"]}


def run_until(cluster, end, ran):
    while True:
        while tasks := cluster.offer(disk=1024):
            cluster.report(Report.FINISHED, *tasks)
        for launch in cluster.launches():
            ran[launch.attempt.job].append(launch.scheduled_at)
        if cluster.now >= end:
            return
        due = cluster.job("load").next_run_at
        cluster.now = min(due.timestamp() if due else end, end)
        cluster.feed()


@pytest.mark.parametrize(("old", "instants"), OLD_JOBS)
@pytest.mark.parametrize(("offset", "gap"), [(-1, 0), (-1, 2), (HOUR, 50 * HOUR)])
def test_each_instant_runs_once_in_one_scheduler_or_the_other(old, instants, offset, gap):
    """The old schedule stops `offset` seconds after an instant, and the jobs come `gap` later."""
    stopped = instants[7] + offset
    jobs = imported([old, CHILD], now=stopped - 72 * HOUR).jobs
    ran = {name: [instant for instant in instants if instant < stopped] for name in jobs}

    cluster = Cluster(compare_each_step=False)
    cluster.now = stopped + gap
    for job in in_apply_order(list(jobs.values())):
        cluster.apply(job)
    # The schedule has a run of its own before the backfill, which is then given twice.
    run_until(cluster, cluster.now + 25 * HOUR, ran)
    for _ in range(2):
        cluster.do(requests.StartBackfill("load", datetime.fromtimestamp(stopped, UTC), None))
        cluster.fail_over()
        run_until(cluster, cluster.now + 60, ran)
    run_until(cluster, END, ran)

    assert sorted(ran["load"]) == sorted(ran["report"]) == instants
