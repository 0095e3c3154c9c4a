"""`/metrics`: each replica reports on itself, and only the leader on jobs and tasks.

So a sum over the replicas counts nothing twice. docs/monitoring.md lists the metrics.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hasched.api.access.rights import Caller
from hasched.api.routes import namespace_metrics, webhooks
from hasched.api.routes.job_metrics import JobMetrics, gauges
from hasched.api.routes.replica import caller_of, replica_of
from hasched.ha.application import NotLeading
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto.records_pb2 import Attempt, Job
from hasched.scheduler.view import View
from hasched.server.application import JobLeader, JobReplica
from hasched.server.metrics import Metrics
from hasched.server.status import cluster_status
from hasched.views.events import CAUSES

router = APIRouter(tags=["monitoring"])

JOBS_PER_SLICE = 100
# A commit that ZooKeeper leaves unanswered must not fail the scrape that would show it.
WAIT_FOR_COMMIT_S = 2.0

# These tell of every namespace's work, as do the counters and the histograms.
_OF_ALL_NAMESPACES = {"hasched_store_records", "hasched_limit_used_ratio", "hasched_strays"}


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
    yield gauges("build_info", "Always 1.", "version", {replica.dependencies.me.version: 1})
    for name, meaning, value in (
        ("leader", "1 if this replica leads.", leader is not None),
        ("leader_known", "1 if it knows of a leader.", status.leader is not None),
        ("epoch", "The latest epoch that it knows of.", status.epoch),
        ("replicas_reachable", "Itself included.", sum(r.reachable for r in status.replicas)),
        ("zookeeper_reachable", "1 if it can use the store.", status.zookeeper),
        ("store_unusable", "1 if the store itself is at fault.", bool(status.store_error)),
        ("mesos_subscribed", "1 if the leader is subscribed.", status.subscribed),
        ("paused", "1 while scheduling is paused.", status.paused),
        ("halted", "1 if the framework is removed, or Marathon's.", status.halted is not None),
        ("marathon_returned", "1 if a Marathon has taken it back.", status.marathon_returned),
        ("lag_entries", "Log entries that it has yet to read.", replica.presence.lag),
        ("log_position", "The last log entry that it holds.", log.position),
        ("event_streams", "Open event streams.", replica.application.metrics.event_streams),
    ):
        yield GaugeMetricFamily(f"hasched_{name}", meaning, float(value))
    yield gauges("store_records", "Stored records.", "table", log.state.row_counts())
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
    of_jobs = JobMetrics()
    try:
        async with asyncio.timeout(WAIT_FOR_COMMIT_S), leader.controller.reading() as view:
            names = list(filter(caller.lists, view.state.jobs))
            jobs, limits = len(view.state.jobs), view.limits
            of_namespaces = list(namespace_metrics.families(view, metrics, caller.may_list))
            of_webhooks = list(webhooks.metric_families(view, leader.controller.webhooks))
            key_bytes = max(view.state.receipt_bytes.values())
        await _for_each_job(leader, names, of_jobs.count)
        await _for_each_job(leader, of_jobs.shown(), of_jobs.describe)
    except (NotLeading, TimeoutError):
        return []
    used = {"jobs": jobs / limits.jobs, "request_keys": key_bytes / limits.max_receipt_bytes}
    usage = gauges("limit_used_ratio", "How much of a limit is used, from 0 to 1.", "limit", used)
    return [
        *of_jobs.families(),
        *of_namespaces,
        *([] if caller.is_confined else of_webhooks),
        usage,
    ]


async def _for_each_job(
    leader: JobLeader, names: list[str], read: Callable[[View, Job], None]
) -> None:
    for start in range(0, len(names), JOBS_PER_SLICE):
        await asyncio.sleep(0)
        async with asyncio.timeout(WAIT_FOR_COMMIT_S), leader.controller.reading() as view:
            for job in filter(
                None, map(view.state.jobs.get, names[start : start + JOBS_PER_SLICE])
            ):
                read(view, job)
