"""What each of a Metronome job's fields becomes."""

import pytest

from tests.imports.chronos.importing import metronome

NIGHTLY = {"id": "nightly", "cron": "20 0 * * *"}


def test_a_job_with_no_schedule_runs_only_when_it_is_triggered():
    outcome = metronome()
    assert (outcome.job.name, outcome.job.params, outcome.job.retries) == ("shop.report", {}, 0)
    assert (outcome.lost, outcome.noted) == ([], ["schedules"])
    assert metronome(schedules=[]).noted == []  # so the API was asked for them
    disabled = metronome(schedules=[NIGHTLY | {"enabled": False}])
    assert (disabled.job.params, disabled.job.schedule, disabled.lost) == ({}, None, [])


def test_a_schedule_keeps_its_zone_policy_and_deadline():
    usual = metronome(schedules=[NIGHTLY]).job.schedule
    assert (usual.cron, usual.overlap, usual.start_deadline) == ("20 0 * * *", "allow", 900)
    fields = {"cron": "0 6 * * 1 *", "timezone": "Asia/Seoul", "concurrencyPolicy": "FORBID"}
    schedule = metronome(schedules=[fields | {"nextRunAt": "soon"}]).job.schedule
    assert (schedule.cron, schedule.timezone, schedule.overlap) == (
        "0 6 * * 1",
        "Asia/Seoul",
        "skip",
    )


def test_the_other_fields():
    run = {
        "cmd": None,
        "args": ["-v"],
        "ucr": {"image": {"id": "shop/report", "kind": "docker", "forcePull": True}},
        "networks": [{"mode": "container", "name": "overlay"}],
        "env": {"PW": {"secret": "s"}},
        "secrets": {"s": {"source": "/shop/db"}},
        "volumes": [{"containerPath": "pw", "secret": "s"}],
        "placement": {"constraints": [{"attribute": "@zone", "operator": "EQ", "value": "a"}]},
        "restart": {"policy": "ON_FAILURE"},
        "maxLaunchDelay": 3600,
    }
    outcome = metronome(run, dependencies=[{"id": "shop.load"}], description="Sums up")
    job, container = outcome.job, outcome.job.container
    assert (container.runtime, container.args, container.network) == ("mesos", ("-v",), "overlay")
    assert (job.secrets, job.files["pw"].secret) == ({"PW": "shop_db"}, "shop_db")
    assert (job.after, str(job.constraints[0]), job.retries) == (("shop.load",), "zone = a", 10**6)
    assert (job.labels, outcome.lost) == ({"description": "Sums up"}, [])


@pytest.mark.parametrize(
    ("run", "schedules", "field"),
    [
        ({}, [NIGHTLY, NIGHTLY], "schedules[1]"),
        ({}, [{"cron": "0 0 15W * *"}], "schedules"),
        ({}, [NIGHTLY | {"timezone": "Mars/Base"}], "schedules"),
        ({"cpu": 2}, [], "run.cpu"),
        (
            {"restart": {"policy": "ON_FAILURE", "activeDeadlineSeconds": 120}},
            [],
            "run.restart.activeDeadlineSeconds",
        ),
    ],
)
def test_a_loss_is_named_and_the_job_does_not_run_when_it_is_applied(run, schedules, field):
    outcome = metronome(run, schedules=schedules)
    assert (outcome.lost, outcome.job.runs_on_apply) == ([field], False)
