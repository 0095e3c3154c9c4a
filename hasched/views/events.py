"""Events and epochs. docs/monitoring.md lists the kinds."""

from typing import Any, NamedTuple, cast

from hasched import documents
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto.records_pb2 import Epoch, Event, Events
from hasched.scheduler.model.audit_log import namespace_of_event
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_ids import rank_of
from hasched.spec.names import namespace_of, short_name
from hasched.views.visibility import if_visible
from hasched.views.words import moment

_TASK = "task {task}"
_RUN = "run {run} of {job}"
_SENTENCES = {
    Event.TASK_LAUNCHING: _TASK + " is launching on {host}",
    Event.TASK_RUNNING: _TASK + " is running on {host}",
    Event.TASK_STOPPING: _TASK + " is being stopped on {host}",
    Event.TASK_UNREACHABLE: _TASK + " is unreachable on {host}",
    Event.TASK_SUCCEEDED: _TASK + " succeeded on {host}",
    Event.TASK_FAILED: _TASK + " failed on {host}",
    Event.TASK_KILLED: _TASK + " was killed on {host}",
    Event.TASK_LOST: _TASK + " was lost on {host}",
    Event.TASK_HEALTHY: _TASK + " passes its health check on {host}",
    Event.TASK_UNHEALTHY: _TASK + " fails its health check on {host}",
    Event.TASK_READY: _TASK + " passes its ready check on {host}",
    Event.TASK_UNREADY: _TASK + " no longer passes its ready check on {host}",
    Event.TASK_RETURNED: _TASK + " shows life on {host} after its end, and is to be killed",
    Event.TASK_ADOPTED: _TASK + " was adopted on {host}",
    Event.INIT_SUCCEEDED: "the init step {member} of " + _TASK + " succeeded on {host}",
    Event.INIT_FAILED: "the init step {member} of " + _TASK + " failed on {host}",
    Event.SIDECAR_FAILED: "the sidecar {member} of " + _TASK + " failed on {host}",
    Event.SIDECAR_RESTARTED: "the sidecar {member} of " + _TASK + " is started again on {host}",
    Event.JOB_CREATED: "{job} was created",
    Event.JOB_UPDATED: "{job} was updated to version {version}",
    Event.JOB_SCALED: "{job} was scaled to {count}",
    Event.JOB_STOPPED: "{job} was stopped",
    Event.JOB_STARTED: "{job} was started",
    Event.JOB_RANK_STOPPED: "rank {rank} of {job} was stopped",
    Event.JOB_RANK_STARTED: "rank {rank} of {job} was started",
    Event.JOB_RESTARTED: "{job} was told to restart",
    Event.JOB_DELETING: "{job} is being deleted",
    Event.JOB_DELETED: "{job} was deleted",
    Event.JOB_SET_ASIDE: "{job} was set aside after an error in hasched; see its status",
    Event.ROLLOUT_STARTED: "{job} is rolling out version {version}",
    Event.ROLLOUT_PROMOTED: "the canaries of {job} were promoted, so version {version} rolls on",
    Event.ROLLOUT_COMPLETED: "{job} has rolled out version {version}",
    Event.ROLLOUT_OVERDUE: "version {version} of {job} made no progress by its deadline",
    Event.ROLLOUT_ROLLED_BACK: "{job} is going back to version {restores}, as version {version}",
    Event.ROLLOUT_UNSTABLE: "version {version} of {job} keeps crashing, so it is not stable",
    Event.DEPLOYMENT_STARTED: "the deployment {deployment} changes {job}",
    Event.DEPLOYMENT_ENDED: "{job} has done its part in the deployment {deployment}",
    Event.DEPLOYMENT_CANCELLED: "the deployment {deployment} of {job} was cancelled",
    Event.RUN_STARTED: _RUN + " started, with {ranks}",
    Event.RUN_RETRIED: _RUN + " is tried again as a whole",
    Event.RUN_SUCCEEDED: _RUN + " succeeded",
    Event.RUN_FAILED: _RUN + " failed in {ranks}",
    Event.RUN_STOPPED: _RUN + " was stopped",
    Event.RUN_SKIPPED: _RUN + " was skipped",
    Event.RUN_HELD: _RUN + " is held, as some of its ranks may have run unrecorded",
    Event.RUN_RELEASED: _RUN + " may start its other ranks",
    Event.RUN_REOPENED: _RUN + " is retried in {ranks}",
    Event.RUN_MARKED: _RUN + " had {ranks} marked as succeeded",
    Event.BACKFILL_STARTED: "a backfill of {job} began, with {count:,} of its times to run",
    Event.BACKFILL_ENDED: "a backfill of {job} ended, and {count:,} of its times failed",
    Event.BACKFILL_CANCELLED: "a backfill of {job} was cancelled, with {count:,} of its times left",
    Event.VOLUME_REQUESTED: "volume {volume} is being made on {host}",
    Event.VOLUME_READY: "volume {volume} is ready on {host}",
    Event.VOLUME_GROWN: "volume {volume} has grown on {host}",
    Event.VOLUME_PURGING: "volume {volume} is being destroyed on {host}",
    Event.VOLUME_REMOVED: "volume {volume} on {host} was removed",
    Event.HOST_DRAINED: "{host} was drained",
    Event.HOST_UNDRAINED: "{host} takes tasks again",
    Event.CLUSTER_PAUSED: "scheduling was paused",
    Event.CLUSTER_RESUMED: "scheduling was resumed",
    Event.CLUSTER_TEARING_DOWN: "the framework is being torn down",
    Event.CLUSTER_HALTED: "Mesos has removed the framework, and scheduling has halted",
    Event.CLUSTER_RESET: "the framework was given a new ID",
    Event.CLUSTER_RESTORED: "the store was restored from a backup",
    Event.CLUSTER_MIGRATED: "the framework was taken over from Marathon",
    Event.CLUSTER_YIELDED: "scheduling has halted, since another scheduler has the framework's ID",
    Event.LEADER_CHANGED: "{leader} leads in epoch {epoch}",
    Event.NAMESPACE_CREATED: "the namespace {namespace} was defined",
    Event.NAMESPACE_UPDATED: "the namespace {namespace} was changed",
    Event.NAMESPACE_DELETED: "the namespace {namespace} was deleted",
    Event.SECRET_SET: "the secret {secret} was set, as version {version}",
    Event.SECRET_DELETED: "the secret {secret} was deleted",
    Event.WEBHOOK_CREATED: "the webhook {webhook} was added",
    Event.WEBHOOK_UPDATED: "the webhook {webhook} was changed",
    Event.WEBHOOK_DELETED: "the webhook {webhook} was removed",
    Event.CLAIM_LAPSED: "{job} did not get the room that was freed for it, and tries again later",
    Event.REQUEST_MADE: "`{request}` was asked for",
}
_ALARMING = {
    Event.TASK_UNREACHABLE,
    Event.TASK_FAILED,
    Event.TASK_LOST,
    Event.TASK_UNHEALTHY,
    Event.TASK_RETURNED,
    Event.INIT_FAILED,
    Event.SIDECAR_FAILED,
    Event.JOB_SET_ASIDE,
    Event.ROLLOUT_OVERDUE,
    Event.ROLLOUT_UNSTABLE,
    Event.RUN_FAILED,
    Event.RUN_HELD,
    Event.CLAIM_LAPSED,
    Event.CLUSTER_RESTORED,
    Event.CLUSTER_TEARING_DOWN,
    Event.CLUSTER_HALTED,
    Event.CLUSTER_YIELDED,
}
_FROM_A_NEWER_RELEASE = "something happened that only a newer release of hasched can name"

KINDS = {kind: Event.Kind.Name(kind).lower().replace("_", ".", 1) for kind in _SENTENCES}
CAUSES = {number: name.lower() for name, number in Epoch.Cause.items()}


class EventFilter(NamedTuple):
    """The events that one reader asks for and may see."""

    job: str | None = None  # a full name
    namespace: str | None = None
    readable: frozenset[str] | None = None  # None is every namespace
    of_cluster: bool = True  # whether it also asks for the cluster's own events

    def may_read(self, namespace: str) -> bool:
        return self.readable is None or namespace in self.readable

    def takes(self, namespace: str | None) -> bool:
        """None stands for the cluster, whose events are for everyone."""
        if namespace is None:
            return self.of_cluster
        return self.may_read(namespace) and self.namespace in (None, namespace)


EVERYTHING = EventFilter()


def cursor(store_id: str, event_id: int) -> str:
    return f"{store_id}-{event_id}"


def events_in(row: bytes, store_id: str, wanted: EventFilter = EVERYTHING) -> list[documents.Event]:
    job = wanted.job
    if job is not None and job.encode(errors="replace") not in row:
        return []
    stored = Events.FromString(row)
    return [
        event_document(stored, event, event.id or event_id, store_id, wanted)
        for event_id, event in enumerate(stored.events, stored.first_id)
        if job is None or job == (event.job or event.task.rsplit(".", 3)[0] or None)
        if wanted.takes(namespace_of_event(event))
    ]


def epochs(state: State) -> list[documents.EpochStatus]:
    committed = (e for e in state.epochs.values() if e.event_id <= state.committed_event_id)
    return [
        documents.EpochStatus(
            epoch=epoch.number,
            leader=epoch.leader,
            began_at=moment(epoch.began_at),
            cause=cast(Any, CAUSES.get(epoch.cause, "vacancy")),
        )
        for epoch in sorted(committed, key=lambda epoch: epoch.number)
    ]


def event_document(
    row: Events, event: Event, event_id: int, store_id: str, wanted: EventFilter
) -> documents.Event:
    job, run, rank = event.job, event.run, event.rank if event.HasField("rank") else None
    if not job and (rank_id := rank_of(event.task)):
        job, run, rank = rank_id
    reason, is_alarming = reason_name(event.reason), event.kind in _ALARMING
    if event.kind == Event.LEADER_CHANGED:
        reason = CAUSES.get(event.cause)
        is_alarming = event.cause not in (Epoch.START, Epoch.HANDOVER)
    elif event.automatic:
        reason, is_alarming = "overdue", True
    exit_code = event.exit_code if event.HasField("exit_code") else None
    subject = event.task or job or event.host or event.volume or event.secret or event.namespace
    summary = _SENTENCES.get(event.kind, _FROM_A_NEWER_RELEASE).format(
        task=event.task,
        member=event.member,
        host=event.host,
        job=job,
        run=run,
        rank=rank,
        version=event.version,
        count=event.count,
        ranks="1 rank" if event.count == 1 else f"{event.count:,} ranks",
        restores=event.restores,
        deployment=event.deployment,
        volume=event.volume,
        leader=event.leader,
        epoch=row.epoch,
        namespace=event.namespace,
        secret=event.secret,
        webhook=event.webhook,
        request=f"{event.action} {subject or event.webhook}".strip(),
    )
    preemptor = if_visible(event.preempted_by, job, wanted.may_read)
    its_namespace = namespace_of(event.preempted_by) if event.preempted_by else None
    if its_namespace and event.kind != Event.TASK_SUCCEEDED:
        summary += f": preempted by {preemptor or f'a job in the namespace {its_namespace}'}"
    elif reason == "exited" and exit_code:
        summary += f": exit code {exit_code}"
    elif reason and event.kind != Event.TASK_SUCCEEDED:
        summary += f": {reason.replace('_', ' ')}"
    if event.changes:
        summary += f": {event.changes}"
    if event.by:
        summary += f" (by {event.by})"
    return documents.Event(
        id=event_id,
        cursor=cursor(store_id, event_id),
        at=moment(row.at),
        epoch=row.epoch,
        kind=KINDS.get(event.kind, "unknown"),
        summary=summary,
        namespace=namespace_of_event(event),
        job=short_name(job) or None,
        run=run or None,
        rank=rank,
        task=event.task or None,
        member=event.member or None,
        version=event.version or None,
        host=event.host or None,
        volume=event.volume or None,
        reason=reason,
        exit_code=exit_code,
        alarming=is_alarming,
        by=event.by or None,
        secret=short_name(event.secret) or None,
        preempted_by=preemptor,
        preempted_by_namespace=its_namespace,
        changes=event.changes or None,
    )
