"""Daily jobs through both clock changes. The core runs alone, since simulated days are slow."""

from datetime import datetime

import pytest

from hasched.ha.tasks.status import Report
from tests.scheduler.driver import Cluster, batch

NEW_YORK, LORD_HOWE = "America/New_York", "Australia/Lord_Howe"
STEP_S = 600

# Each list is the day before a change, the day itself and the day after, with that time's offset.
CASES = [
    (NEW_YORK, "30 1", ["03-13T01:30-05:00", "03-14T01:30-05:00", "03-15T01:30-04:00"]),
    (NEW_YORK, "30 2", ["03-13T02:30-05:00", "03-14T03:00-04:00", "03-15T02:30-04:00"]),
    (NEW_YORK, "30 1", ["11-06T01:30-04:00", "11-07T01:30-04:00", "11-08T01:30-05:00"]),
    (NEW_YORK, "30 2", ["11-06T02:30-04:00", "11-07T02:30-05:00", "11-08T02:30-05:00"]),
    (LORD_HOWE, "30 1", ["04-03T01:30+11:00", "04-04T01:30+11:00", "04-05T01:30+10:30"]),
    (LORD_HOWE, "30 2", ["04-03T02:30+11:00", "04-04T02:30+10:30", "04-05T02:30+10:30"]),
    (LORD_HOWE, "30 1", ["10-02T01:30+10:30", "10-03T01:30+10:30", "10-04T01:30+11:00"]),
    (LORD_HOWE, "30 2", ["10-02T02:30+10:30", "10-03T02:30+11:00", "10-04T02:30+11:00"]),
    (LORD_HOWE, "15 2", ["10-02T02:15+10:30", "10-03T02:30+11:00", "10-04T02:15+11:00"]),
]


@pytest.mark.parametrize(("zone", "time", "expected"), CASES)
def test_a_daily_job_fires_once_a_day_whatever_the_clocks_and_leaders_do(zone, time, expected):
    instants = [datetime.fromisoformat(f"2027-{text}").timestamp() for text in expected]
    cluster = Cluster(compare_each_step=False)
    cluster.now = instants[0] - 3 * 3600 + 7
    cluster.apply(batch(schedule={"cron": f"{time} * * *", "timezone": zone}))
    fired = []
    while cluster.now < instants[-1] + 3 * 3600:
        cluster.wait(STEP_S)
        if abs(cluster.now - instants[1]) < 2 * 3600:  # all through the gap or the repeated hour
            cluster.fail_over()
        cluster.report(Report.FINISHED, *cluster.offer())
        fired += [launch.scheduled_at for launch in cluster.launches()]
    assert fired == instants
    assert cluster.standby.jobs["work"].runs == len(instants)
