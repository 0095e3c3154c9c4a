"""Drills for schedules that make no progress, and for a cluster that fills up with jobs."""

import json
from datetime import UTC, datetime

from hasched.local.processes import wait_for
from tests.runbooks.runbook import drill

TIME = datetime(2024, 3, 1, 2, 30, tzinfo=UTC)


def batch(name, command, **keys):
    return {"name": name, "kind": "batch", "command": command, **keys}


@drill("failed-run")
def test_a_nightly_run_lacks_its_input(runbook, site, client, tmp_path):
    client.apply(batch("publish", "true", after=["nightly"]))
    client.apply(batch("nightly", f"cat {tmp_path}/input", schedule="@yearly"))
    client.trigger("nightly", at=TIME)
    site.await_metric("hasched_job_last_run_failed", [1], job_name="nightly")

    assert "exit code 1" in runbook.run("Diagnosis", JOB="nightly", shows=["Failure:"])
    (tmp_path / "input").touch()
    runbook.run("Mitigation")

    runbook.run("Confirm recovery", shows=["succeeded"])
    assert site.metric("hasched_job_last_run_failed", job_name="nightly") == [0]
    published = [(run.state, run.scheduled_at) for run in client.runs("publish")]
    assert published == [("skipped", TIME), ("succeeded", TIME)]


@drill("blocked-schedule")
def test_a_run_finds_no_room_and_then_hangs(runbook, site, client):
    job = batch("sync", "exec sleep 600", schedule="* * * * *", stop_grace=1)
    client.apply({**job, "resources": {"cpus": 400}})
    client.trigger("sync")
    wait_for(lambda: client.runs("sync")[-1].reason == "overlap", "an instant", 90)
    assert site.metric("hasched_job_instants_blocked", job_name="sync") >= [1]

    assert "400" in runbook.run("Diagnosis", JOB="sync", shows=["pending"])
    (file := site.desk / "sync.json").write_text(json.dumps({**job, "schedule": "@yearly"}))
    runbook.run("Correct the job", FILE=file)
    wait_for(lambda: client.run("sync", 1).counts.running, "the stuck run to start")
    runbook.run("Stop the run", RUN=1)

    site.await_metric("hasched_job_instants_blocked", [0], job_name="sync")
    assert "stopped" in runbook.run("Confirm recovery")


@drill("skipped-run")
def test_a_run_finds_no_room_by_its_deadline(runbook, site, client):
    time = datetime.fromtimestamp(int(datetime.now(UTC).timestamp()) + 5, UTC)
    schedule = {"every": "1y", "from": time.isoformat(), "start_deadline": "1s"}
    job = batch("export", "true", schedule=schedule)
    client.apply({**job, "resources": {"cpus": 400}})
    site.await_metric("hasched_job_runs_skipped", [1], job_name="export")

    runbook.run("Diagnosis", JOB="export", shows=["start_deadline"])
    client.apply(job)
    runbook.run("Mitigation", TIME=time.isoformat())

    runbook.run("Confirm recovery", shows=["succeeded"])
    assert site.metric("hasched_job_runs_skipped", job_name="export") == [0]


@drill("late-run")
def test_a_run_waits_for_room(runbook, site, client):
    def seconds_late():
        return max(site.metric("hasched_job_run_late_seconds", job_name="index"), default=0)

    job = batch("index", "exec sleep 600", schedule={"every": "1s"}, stop_grace=1)
    client.apply({**job, "resources": {"cpus": 400}})
    wait_for(lambda: seconds_late() > 2, "the run to be late")

    assert "400" in runbook.run("Diagnosis", JOB="index")
    (file := site.desk / "index.json").write_text(json.dumps({**job, "schedule": "@yearly"}))
    runbook.run("Mitigation", FILE=file)

    wait_for(lambda: client.run("index", 1).counts.running, "the run to start")
    runbook.run("Confirm recovery", shows=["running"])
    assert site.metric("hasched_job_run_late_seconds", job_name="index") == [0]


@drill("nearing-limit")
def test_services_are_left_behind(runbook, site, client):
    """Ten jobs stand for 18,000, so the ratio moves but stays far below the alert's."""
    names = [f"left-{number}" for number in range(10)]
    for name in names:
        client.apply({"name": name, "kind": "service", "instances": 0, "command": "true"})
    site.await_metric("hasched_limit_used_ratio", [10 / 20_000], limit="jobs")

    assert "10 default service running" in runbook.run("Diagnosis")
    runbook.run("Mitigation", JOBS=" ".join(names[:2]))

    assert 'limit="jobs"} 0.0004\n' in runbook.run("Confirm recovery")
