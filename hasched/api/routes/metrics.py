"""`/metrics`: each replica reports on itself, and only the leader on jobs and tasks.

So a sum over the replicas counts nothing twice. docs/monitoring.md lists the metrics.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hasched import documents, views
from hasched.api.access.rights import Caller
from hasched.api.routes import namespace_metrics
from hasched.api.routes.replica import caller_of, replica_of
from hasched.ha.application import NotLeading
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.view import View
from hasched.server.application import JobLeader, JobReplica
from hasched.server.metrics import Metrics
from hasched.server.status import cluster_status
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.views.events import CAUSES
from hasched.views.jobs import blocked_instants, has_failed

router = APIRouter(tags=["monitoring"])

JOBS_PER_SLICE = 100
# A commit that ZooKeeper leaves unanswered must not fail the scrape that would show it.
WAIT_FOR_COMMIT_S = 2.0

_LIVE_STATES = ("launching", "running", "stopping", "unreachable")
# These tell of every namespace's work, as do the counters and the histograms.
_OF_ALL_NAMESPACES = {"hasched_store_records", "hasched_limit_used_ratio", "hasched_strays"}
_PER_JOB = {
    "ranks_wanted": "A service's ranks, or those of a batch job's latest run.",
    "ranks_ready": "A service's tasks that run, and pass their health check if any.",
    "ranks_waiting": "Ranks that need a task.",
    "rollout_overdue": "1 if a service's rollout has passed its deadline.",
    "last_run_failed": "For a job with `schedule` or `after`: 1 if its last finished run failed.",
    "instants_blocked": "A schedule's instants that were skipped or wait behind an unfinished run.",
}


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request) -> Response:
    """Prometheus's text format."""
    replica, caller = replica_of(request), caller_of(request)
    metrics = replica.application.metrics
    families = [*await _of_work(replica.leader, metrics, caller), *_of_replica(replica)]
    if caller.is_confined:
        families = [family for family in families if family.name not in _OF_ALL_NAMESPACES]
    else:
        families += [
            *_counted(replica),
            *metrics.registry.collect(),
            *prometheus_client.REGISTRY.collect(),
        ]
    # With thousands of jobs, this takes too long for the loop.
    text = await asyncio.to_thread(prometheus_client.generate_latest, _Collected(families))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


@dataclass(frozen=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _of_replica(replica: JobReplica) -> Iterator[Metric]:
    status, log = cluster_status(replica), replica.log
    leader = replica.leader if status.role == "leader" else None
    yield _gauges("build_info", "Always 1.", "version", {replica.dependencies.me.version: 1})
    for name, meaning, value in (
        ("leader", "1 if this replica leads.", leader is not None),
        ("leader_known", "1 if it knows of a leader.", status.leader is not None),
        ("epoch", "The latest epoch that it knows of.", status.epoch),
        ("replicas_reachable", "Itself included.", sum(r.reachable for r in status.replicas)),
        ("zookeeper_reachable", "1 if it can use the store.", status.zookeeper),
        ("store_unusable", "1 if the store itself is at fault.", bool(status.store_error)),
        ("mesos_subscribed", "1 if the leader is subscribed.", status.subscribed),
        ("paused", "1 while scheduling is paused.", status.paused),
        ("halted", "1 if Mesos has removed the framework.", status.halted is not None),
        ("lag_entries", "Log entries that it has yet to read.", replica.presence.lag),
        ("log_position", "The last log entry that it holds.", log.position),
        ("event_streams", "Open event streams.", replica.application.metrics.event_streams),
    ):
        yield GaugeMetricFamily(f"hasched_{name}", meaning, float(value))
    yield _gauges("store_records", "Stored records.", "table", log.state.row_counts())
    if leader:
        for name, meaning, value in (
            (
                "queue_depth",
                "Offers, updates and requests that await a step.",
                leader.controller.queue_depth,
            ),
            ("strays", "Live tasks with no record.", status.strays),
            (
                "log_bytes",
                "The log since the snapshot, with 4 KiB an entry.",
                log.replay_cost_bytes,
            ),
            ("snapshot_bytes", "The size of the latest snapshot.", log.snapshot_bytes),
        ):
            yield GaugeMetricFamily(f"hasched_{name}", meaning, value)


def _counted(replica: JobReplica) -> Iterator[Metric]:
    metrics = replica.application.metrics
    yield CounterMetricFamily("hasched_offers", "Offers that it has received.", metrics.offers)
    yield CounterMetricFamily("hasched_snapshots", "Snapshots it has written.", metrics.snapshots)
    takeovers = CounterMetricFamily("hasched_takeovers", "Its own takeovers.", labels=["cause"])
    for cause, name in CAUSES.items():
        takeovers.add_metric([name], metrics.takeovers[cause])
    yield takeovers
    ended = CounterMetricFamily(
        "hasched_tasks_ended", "Tasks that ended while it led.", labels=["state", "reason"]
    )
    for (state, reason), count in metrics.endings.items():
        ended.add_metric([Attempt.State.Name(state).lower(), reason_name(reason) or "none"], count)
    yield ended


async def _of_work(leader: JobLeader | None, metrics: Metrics, caller: Caller) -> list[Metric]:
    """All of it, or none."""
    if leader is None:
        return []
    of_jobs = _JobMetrics()
    try:
        async with asyncio.timeout(WAIT_FOR_COMMIT_S), leader.controller.reading() as view:
            names = list(filter(caller.lists, view.state.jobs))
            jobs, limits = len(view.state.jobs), view.limits
            of_namespaces = list(namespace_metrics.families(view, metrics, caller.may_list))
            key_bytes = max(view.state.receipt_bytes.values())
        for start in range(0, len(names), JOBS_PER_SLICE):
            await asyncio.sleep(0)
            async with asyncio.timeout(WAIT_FOR_COMMIT_S), leader.controller.reading() as view:
                of_jobs.add(view, names[start : start + JOBS_PER_SLICE])
    except (NotLeading, TimeoutError):
        return []
    used = {"jobs": jobs / limits.jobs, "request_keys": key_bytes / limits.max_receipt_bytes}
    usage = _gauges("limit_used_ratio", "How much of a limit is used, from 0 to 1.", "limit", used)
    return [*of_jobs.families(), *of_namespaces, usage]


class _JobMetrics:
    def __init__(self) -> None:
        self._jobs = Counter(dict.fromkeys(get_args(documents.JobState), 0))
        self._tasks = Counter(dict.fromkeys(_LIVE_STATES, 0))
        self._set_aside = self._held = 0
        self._per_job = {
            name: GaugeMetricFamily(
                f"hasched_job_{name}", meaning, labels=["job_name", "namespace"]
            )
            for name, meaning in _PER_JOB.items()
        }

    def add(self, view: View, names: list[str]) -> None:
        for job in filter(None, map(view.state.jobs.get, names)):
            status = views.job_status(view, job)
            self._jobs[status.state] += 1
            self._set_aside += status.fault is not None
            index = view.state.index.jobs[job.name]
            self._held += len(index.held_runs())
            for run in index.by_run.values():
                self._tasks.update(run.live_states)
            values = {"ranks_wanted": status.counts.wanted, "ranks_waiting": status.counts.waiting}
            if not job.batch:
                values["ranks_ready"] = status.counts.ready
                values["rollout_overdue"] = job.rollout.overdue and status.counts.wanted > 0
            elif not (job.stopped or job.deleting):
                if "schedule" in status.spec or "after" in status.spec:
                    values["last_run_failed"] = has_failed(index)
                if "schedule" in status.spec:
                    values["instants_blocked"] = blocked_instants(index)
            # The series of `default` lack the second label, so one team never sees it.
            labels = [
                job.name,
                *([] if status.namespace == DEFAULT_NAMESPACE else [status.namespace]),
            ]
            for name, value in values.items():
                self._per_job[name].add_metric(labels, value)

    def families(self) -> list[Metric]:
        return [
            _gauges("jobs", "Jobs.", "state", self._jobs),
            _gauges("tasks", "Live tasks.", "state", self._tasks),
            GaugeMetricFamily("hasched_jobs_set_aside", "Jobs with a fault.", self._set_aside),
            GaugeMetricFamily("hasched_runs_held", "Runs that await `start`.", self._held),
            *self._per_job.values(),
        ]


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"hasched_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
