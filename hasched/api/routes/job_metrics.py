"""The leader's metrics of jobs and their tasks, gathered a slice of jobs at a time."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from hasched import documents, views
from hasched.proto.records_pb2 import Job
from hasched.scheduler.model.results import result_of
from hasched.scheduler.view import View
from hasched.spec.names import DEFAULT_NAMESPACE, namespace_of
from hasched.views.jobs import blocked_instants, job_state
from hasched.views.timing import seconds_late

# Each `hasched run` leaves a job with a name of its own, and a series for each would have no end.
FINISHED_JOBS_PER_NAMESPACE = 100

_LIVE_STATES = ("launching", "running", "stopping", "unreachable")
_RESULTS = ("succeeded", "failed", "stopped", "skipped")
_PER_JOB = {
    "ranks_wanted": "A service's ranks, or those of a batch job's latest run.",
    "ranks_ready": "A service's tasks that are ready.",
    "ranks_waiting": "Ranks that need a task.",
    "rollout_overdue": "1 if a service's rollout has passed its deadline.",
    "last_result": "1 for the result of a batch job's latest run that has one.",
    "last_success_timestamp_seconds": "When its latest successful run ended, or 0 if none has.",
    "last_run_failed": "For a job with `schedule` or `after`: 1 if its last finished run failed.",
    "runs_skipped": "For such a job: the runs that were skipped since one last started.",
    "run_late_seconds": "For such a job: how long a run that is due has waited to start.",
    "instants_blocked": "A schedule's instants that were skipped or wait behind an unfinished run.",
}


class JobMetrics:
    """Give every job to `count`, and then those that are `shown` to `describe`."""

    def __init__(self) -> None:
        self._jobs = Counter(dict.fromkeys(get_args(documents.JobState), 0))
        self._tasks = Counter(dict.fromkeys(_LIVE_STATES, 0))
        self._set_aside = self._held = 0
        self._in_use: list[str] = []
        self._finished: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        labels = ["job_name", "namespace"]
        self._per_job = {
            name: GaugeMetricFamily(f"hasched_job_{name}", meaning, labels=labels)
            for name, meaning in _PER_JOB.items()
        }

    def count(self, view: View, job: Job) -> None:
        index = view.state.index.jobs[job.name]
        self._jobs[job_state(view, job)] += 1
        self._set_aside += job.name in view.faults
        self._held += len(index.held_runs())
        for run in index.by_run.values():
            self._tasks.update(run.live_states)
        ended_at = view.state.index.first_run_ended_at.get(job.name)
        spec = index.readable(job.version)
        if ended_at and job.runs == 1 and spec and spec.runs_on_apply:
            self._finished[namespace_of(job.name)].append((ended_at, job.name))
        else:
            self._in_use.append(job.name)

    def shown(self) -> list[str]:
        latest = (heapq.nlargest(FINISHED_JOBS_PER_NAMESPACE, f) for f in self._finished.values())
        return self._in_use + [name for jobs in latest for _, name in jobs]

    def describe(self, view: View, job: Job) -> None:
        labels = {"job_name": job.name}
        # The series of `default` lack the second label, so one team never sees it.
        if (namespace := namespace_of(job.name)) != DEFAULT_NAMESPACE:
            labels["namespace"] = namespace
        for name, value in _values(view, job):
            self._per_job[name].add_metric(list(labels.values()), value)
        if job.batch:
            family, last = (
                self._per_job["last_result"],
                view.state.index.jobs[job.name].results.last,
            )
            found = last and result_of(last)
            for result in _RESULTS:
                family.add_sample(family.name, labels | {"result": result}, result == found)

    def families(self) -> list[Metric]:
        return [
            gauges("jobs", "Jobs.", "state", self._jobs),
            gauges("tasks", "Live tasks.", "state", self._tasks),
            GaugeMetricFamily("hasched_jobs_set_aside", "Jobs with a fault.", self._set_aside),
            GaugeMetricFamily("hasched_runs_held", "Runs that await `start`.", self._held),
            *self._per_job.values(),
        ]


def _values(view: View, job: Job) -> Iterator[tuple[str, float]]:
    status, index = views.job_status(view, job), view.state.index.jobs[job.name]
    yield "ranks_wanted", status.counts.wanted
    yield "ranks_waiting", status.counts.waiting
    if not job.batch:
        yield "ranks_ready", status.counts.ready
        yield "rollout_overdue", job.rollout.overdue and status.counts.wanted > 0
        return
    success = index.results.last_success
    yield "last_success_timestamp_seconds", success.ended_at if success else 0
    # The rest are for alerts, about jobs that run with nobody watching.
    if job.stopped or job.deleting or not status.spec.keys() & {"schedule", "after"}:
        return
    yield "last_run_failed", index.results.last_failure is not None
    yield "runs_skipped", index.results.skipped
    yield "run_late_seconds", seconds_late(view, job)
    if "schedule" in status.spec:
        yield "instants_blocked", blocked_instants(index)


def gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"hasched_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
