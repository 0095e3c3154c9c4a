"""The metrics of batch jobs' results."""

from hasched.api.routes import job_metrics
from hasched.ha.tasks.status import Report
from hasched.scheduler.model import requests
from tests.scheduler.driver import Cluster, batch
from tests.scheduler.test_schedules import finish
from tests.scheduler.test_timing import BEGAN, hourly, outage


def samples(cluster):
    metrics, jobs = job_metrics.JobMetrics(), cluster.state.jobs
    view = cluster.view._replace(now=cluster.now)
    for job in jobs.values():
        metrics.count(view, job)
    for name in metrics.shown():
        metrics.describe(view, jobs[name])
    return [sample for family in metrics.families() for sample in family.samples]


def measured(cluster, name="work"):
    """The job's values that are not 0, apart from those of its ranks."""
    own = (s for s in samples(cluster) if s.labels.get("job_name") == name and s.value)
    found = {s.name.removeprefix("hasched_job_"): s.labels.get("result", s.value) for s in own}
    return {key: value for key, value in found.items() if not key.startswith("ranks")}


def success(at):
    return {"last_success_timestamp_seconds": BEGAN + at}


FAILED = {"last_result": "failed", "last_run_failed": 1}


def test_a_job_that_never_ran_has_every_series_at_zero(cluster):
    cluster.apply(hourly())
    assert measured(cluster) == {}
    assert sum(s.labels.get("job_name") == "work" for s in samples(cluster)) == 11


def test_the_last_success_and_failure_outlast_the_history_and_a_failover():
    cluster = Cluster(ended_runs_per_job=3)
    cluster.apply(hourly(overlap="replace"))
    cluster.wait(105)
    finish(cluster)
    assert measured(cluster) == {"last_result": "succeeded"} | success(105)
    for _ in range(5):
        cluster.wait(3_600)
        finish(cluster, Report.FAILED)
    cluster.fail_over()
    assert measured(cluster) == FAILED | success(105)
    cluster.wait(5 * 3_600)
    assert measured(cluster).items() >= {"last_result": "stopped", "last_run_failed": 1}.items()
    assert sorted(cluster.state.index.jobs["work"].runs) == [1, 6, 10, 11]


def test_only_a_run_for_the_same_time_or_later_makes_up_for_a_failure(cluster):
    cluster.apply(hourly())
    cluster.wait(100)
    finish(cluster, Report.FAILED)
    cluster.wait(10)
    cluster.do(requests.Trigger("work", BEGAN - 3_500))
    finish(cluster)
    assert (measured(cluster), cluster.job("work").state) == (FAILED | success(110), "failed")
    cluster.wait(10)
    cluster.do(requests.Trigger("work", BEGAN + 100))
    finish(cluster)
    assert measured(cluster) == {"last_result": "succeeded"} | success(120)


def test_a_retried_run_counts_as_failed_until_it_succeeds(cluster):
    cluster.apply(batch("next", after=["work"]))
    cluster.apply(hourly())
    cluster.wait(100)
    finish(cluster)
    finish(cluster)
    cluster.wait(3_600)
    finish(cluster, Report.FAILED)
    cluster.wait(100)
    cluster.do(requests.Retry("work"))
    outage(cluster, 10)
    assert measured(cluster) == FAILED | success(100) | {"run_late_seconds": 10}
    assert measured(cluster, "next") == {"last_result": "skipped"} | success(100)
    finish(cluster)
    finish(cluster)
    for name in ("work", "next"):
        assert measured(cluster, name) == {"last_result": "succeeded"} | success(3_810)


def test_skips_count_until_a_run_starts_and_only_where_the_trouble_is(cluster):
    cluster.apply(batch("next", after=["work"]))
    cluster.apply(hourly(start_deadline="1m"))
    cluster.wait(7_305)
    assert measured(cluster) == {"last_result": "skipped", "runs_skipped": 2, "run_late_seconds": 5}
    assert measured(cluster, "next") == {"last_result": "skipped"}
    cluster.report(Report.RUNNING, *cluster.offer())
    assert measured(cluster) == {"last_result": "skipped"}


def test_a_run_is_late_from_when_it_could_have_started(cluster):
    cluster.apply(hourly(overlap="queue"))
    cluster.do(requests.SetPaused(True))
    outage(cluster, 130)
    assert measured(cluster) == {"run_late_seconds": 30}
    cluster.do(requests.SetPaused(False))
    cluster.report(Report.RUNNING, *(tasks := cluster.offer()))
    cluster.wait(4_000)
    assert measured(cluster) == {"instants_blocked": 1}
    cluster.report(Report.FINISHED, *tasks)
    outage(cluster, 20)
    assert measured(cluster)["run_late_seconds"] == 20
    cluster.do(requests.Stop("work"))
    assert measured(cluster).keys() == {"last_result", "last_success_timestamp_seconds"}


def test_each_namespace_has_series_for_only_its_latest_finished_jobs(cluster, monkeypatch):
    monkeypatch.setattr(job_metrics, "FINISHED_JOBS_PER_NAMESPACE", 2)
    cluster.define("shop", users=["shop"], roles=["hasched"])
    for spec in [batch("early", namespace="shop"), *map(batch, "abcd")]:
        cluster.report(Report.FINISHED, *cluster.start(spec))
        cluster.wait(1)
    cluster.apply(batch("open"))
    found = samples(cluster)
    shown = {
        (s.labels["job_name"], s.labels.get("namespace")) for s in found if "job_name" in s.labels
    }
    assert shown == {("early@shop", "shop"), ("c", None), ("d", None), ("open", None)}
    assert [s.value for s in found if s.labels == {"state": "succeeded"}] == [5]
