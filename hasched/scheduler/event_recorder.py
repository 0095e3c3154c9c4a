"""Stores the events of a step, in the step's own commit.

They are read off the records that the step has changed. So no decision can forget its event, and
work that was undone has none. Most concern tasks, and that path is kept short.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from hasched.ha.tasks.lifecycle import LAUNCHING, OVER, RUNNING
from hasched.proto.records_pb2 import (
    Attempt,
    Claim,
    Cluster,
    Drain,
    Epoch,
    Event,
    Events,
    Job,
    Namespace,
    Run,
    Version,
    Volume,
)
from hasched.proto.secrets_pb2 import Secret
from hasched.proto.webhooks_pb2 import Webhook
from hasched.scheduler.model import requests
from hasched.scheduler.model.deployment_events import deployment_events
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.namespace_changes import describe_changes
from hasched.scheduler.model.requests import Request
from hasched.scheduler.model.state import State
from hasched.scheduler.model.task_groups import member_events

CHANGES_PER_ROW = 250
MILESTONES_PER_ROW = 10

_TASK_KINDS = {state: Event.Kind.Value(f"TASK_{name}") for name, state in Attempt.State.items()}
_HEALTH_KINDS = {Attempt.PASSING: Event.TASK_HEALTHY, Attempt.FAILING: Event.TASK_UNHEALTHY}
_READINESS_KINDS = {Attempt.PASSING: Event.TASK_READY, Attempt.FAILING: Event.TASK_UNREADY}
# A busy cluster has too many of these, and of tasks' events, for them to be kept as milestones.
_ROUTINE = (Event.RUN_STARTED, Event.RUN_SUCCEEDED)


def is_milestone(kind: Event.Kind.ValueType) -> bool:
    """Whether every event of this kind is kept as a milestone."""
    is_frequent = kind in _ROUTINE or Event.Kind.Name(kind).startswith(
        ("TASK_", "INIT_", "SIDECAR_", "DEPLOYMENT_")
    )
    return not is_frequent and kind != Event.REQUEST_MADE


class EventRecorder:
    def __init__(self, state: State, limits: Limits, epoch: int) -> None:
        self._state = state
        self._limits = limits
        self._epoch = epoch

    def record_takeover(self, now: float, leader: str, cause: Epoch.Cause.ValueType) -> None:
        epochs, number = self._state.epochs, self._epoch
        self._store_milestone(now, Event(kind=Event.LEADER_CHANGED, leader=leader, cause=cause))
        event_id = self._state.events.last_id
        epochs.put(
            str(number),
            Epoch(number=number, leader=leader, began_at=now, cause=cause, event_id=event_id),
        )
        for old in sorted(epochs, key=int)[: -self._limits.epochs]:
            epochs.delete(old)

    def record_step(
        self, now: float, set_aside: Iterable[str] = (), made: Iterable[tuple[Request, range]] = ()
    ) -> list[Attempt]:
        """`made` has the changes to attribute to each request. Returns the attempts that ended."""
        ended: list[Attempt] = []
        done = 0
        for request, changes in made:
            self._record_span(now, done, changes.start, ended)
            last_id, done = self._state.events.last_id, changes.stop
            self._record_span(now, changes.start, changes.stop, ended, request.by)
            if self._state.events.last_id == last_id:
                self._record_request(now, request, has_changed=bool(changes))
        self._record_span(now, done, len(self._state.changes), ended)
        for job in set_aside:
            self._store_milestone(now, Event(kind=Event.JOB_SET_ASIDE, job=job))
        return ended

    def _record_span(
        self, now: float, start: int, end: int, ended: list[Attempt], by: str = ""
    ) -> None:
        for first in range(start, end, CHANGES_PER_ROW):
            changes = self._state.changes[first : min(first + CHANGES_PER_ROW, end)]
            self._record(now, changes, ended, by)

    def _record_request(self, now: float, request: Request, *, has_changed: bool) -> None:
        """Messages and unchanged applies can be many, so neither is a milestone, or audited."""
        command = request.command
        event = Event(kind=Event.REQUEST_MADE, by=request.by, action=requests.action_of(command))
        for name, value in requests.subject_of(command).items():
            setattr(event, name, value)
        if volume := self._state.volumes.get(event.volume):
            event.job = volume.job
        elif (attempt := self._state.attempts.get(event.task)) and attempt.HasField("foreign"):
            event.job, event.rank = attempt.job, attempt.rank
        is_handover, row = isinstance(command, requests.HandOver), Events(events=[event])
        self._store(now, row, [0] if is_handover else [])
        if is_handover or (has_changed and not isinstance(command, requests.Send)):
            self._audit(row)

    def _record(
        self, now: float, changes: list[tuple[int, Any, Any]], ended: list[Attempt], by: str
    ) -> None:
        row = Events()
        events, milestones = row.events, []
        add = events.add
        for _, old, new in changes:
            if type(new) is Attempt and new.members and old is not None:
                events.extend(member_events(old, new))
            if type(new) is not Attempt:
                if type(new or old) is Job:
                    events.extend(deployment_events(self._state.index.apps, old, new))
                read = _READERS.get(type(new or old))  # none for an attempt that is deleted
                for event in read(old, new) if read else ():
                    if event.kind not in _ROUTINE:
                        milestones.append(len(events))
                    events.append(event)
            elif old is None:
                if not new.adopted:
                    add(kind=_TASK_KINDS[LAUNCHING], task=new.id, host=new.host)
                else:
                    kind = Event.TASK_STOPPING if new.stop_reason else Event.TASK_ADOPTED
                    add(kind=kind, task=new.id, host=new.host, reason=new.stop_reason)
            elif (state := new.state) in OVER and old.state != state:
                event = add(kind=_TASK_KINDS[state], task=new.id, host=new.host, reason=new.reason)
                if new.HasField("exit_code"):
                    event.exit_code = new.exit_code
                if new.preempted_by:
                    event.preempted_by = new.preempted_by
                ended.append(new)
            else:
                _add_progress(add, old, new)
        if self._state.cluster.HasField("migration"):
            _name_foreign_tasks(events, (new for _, _, new in changes if type(new) is Attempt))
        if by:
            for event in events:
                event.by = by
            # A request about many strays would push out all other milestones.
            milestones = sorted({*milestones, *range(len(events))[:MILESTONES_PER_ROW]})
        if events:
            self._store(now, row, milestones)
            if by:
                self._audit(row)

    def _audit(self, row: Events) -> None:
        for event_id, event in enumerate(row.events, row.first_id):
            entry = Events(first_id=event_id, at=row.at, epoch=row.epoch, events=[event])
            self._state.audit.add(entry, self._limits.audit_entries)

    def _store_milestone(self, now: float, event: Event) -> None:
        self._store(now, Events(events=[event]), [0])

    def _store(self, now: float, row: Events, milestones: list[int]) -> None:
        """`milestones` are positions in the row."""
        state, limits = self._state, self._limits
        row.first_id, row.at, row.epoch = state.events.last_id + 1, now, self._epoch
        state.events.add(row, limits.events, limits.event_bytes)
        if milestones:
            copies = Events(first_id=row.first_id + milestones[0], at=now, epoch=self._epoch)
            for position in milestones:
                copies.events.add(id=row.first_id + position).MergeFrom(row.events[position])
            state.milestones.add(copies, limits.milestones, limits.milestone_bytes)


def _name_foreign_tasks(events: Iterable[Event], attempts: Iterable[Attempt]) -> None:
    """Events outlive the record that says whose such a task is."""
    foreign = {attempt.id: attempt for attempt in attempts if attempt.HasField("foreign")}
    for event in events if foreign else ():
        if attempt := foreign.get(event.task):
            event.job, event.rank = attempt.job, attempt.rank


def _add_progress(add: Callable[..., Event], old: Attempt, new: Attempt) -> None:
    state, stop_reason = new.state, new.stop_reason
    if state in OVER:
        if new.lingering and not old.lingering:
            add(kind=Event.TASK_RETURNED, task=new.id, host=new.host)
        return
    has_moved = state != old.state
    if stop_reason and (not old.stop_reason or (has_moved and state in (LAUNCHING, RUNNING))):
        event = add(kind=Event.TASK_STOPPING, task=new.id, host=new.host, reason=stop_reason)
        event.preempted_by = new.preempted_by
    elif has_moved:
        add(kind=_TASK_KINDS[state], task=new.id, host=new.host, reason=new.reason)
    if (health := new.health) in _HEALTH_KINDS and health != old.health:
        add(kind=_HEALTH_KINDS[health], task=new.id, host=new.host)
    if (readiness := new.readiness) in _READINESS_KINDS and readiness != old.readiness:
        add(kind=_READINESS_KINDS[readiness], task=new.id, host=new.host)


def _of_version(old: Version | None, new: Version | None) -> Iterator[Event]:
    """A version is stored before the first run is, and the job's own record after."""
    if new and not old:
        kind = Event.JOB_CREATED if new.number == 1 else Event.JOB_UPDATED
        yield Event(kind=kind, job=new.job, version=new.number)


def _of_job(old: Job | None, new: Job | None) -> Iterator[Event]:
    if new is None:
        if old:
            yield Event(kind=Event.JOB_DELETED, job=old.name, app=old.app.id, pod=old.app.pod)
        return
    job, old = new.name, old or Job(instances=new.instances)
    if new.instances != old.instances:
        yield Event(kind=Event.JOB_SCALED, job=job, count=new.instances)
    if new.stopped != old.stopped:
        yield Event(kind=Event.JOB_STOPPED if new.stopped else Event.JOB_STARTED, job=job)
    for rank in sorted(set(new.stopped_ranks) ^ set(old.stopped_ranks)):
        if rank < new.instances:
            kind = Event.JOB_RANK_STOPPED if rank in new.stopped_ranks else Event.JOB_RANK_STARTED
            yield Event(kind=kind, job=job, rank=rank)
    if new.restarts != old.restarts:
        yield Event(kind=Event.JOB_RESTARTED, job=job)
    if new.deleting and not old.deleting:
        yield Event(kind=Event.JOB_DELETING, job=job)
    yield from _of_rollout(old, new)
    if new.backfills:
        yield from _of_backfills(old, new)


def _of_backfills(old: Job, new: Job) -> Iterator[Event]:
    before, event = {each.number: each for each in old.backfills}, partial(Event, job=new.name)
    for backfill in new.backfills:
        was = before.get(backfill.number)
        if was is None and backfill.waiting:
            yield event(kind=Event.BACKFILL_STARTED, count=len(backfill.waiting))
        elif was and backfill.cancelled and not was.cancelled:
            yield event(kind=Event.BACKFILL_CANCELLED, count=len(backfill.waiting))
        elif was and (was.waiting or was.running) and not (backfill.waiting or backfill.running):
            yield event(kind=Event.BACKFILL_ENDED, count=len(backfill.failed))


def _of_rollout(old: Job, new: Job) -> Iterator[Event]:
    was, now, is_new_version = old.rollout, new.rollout, new.version != old.version
    event = partial(Event, job=new.name, version=new.version)
    if is_new_version and now.undoes == old.version > 0:
        yield event(kind=Event.ROLLOUT_ROLLED_BACK, restores=now.restores, automatic=now.automatic)
    elif now.progress_at and (is_new_version or new.restarts != old.restarts):
        yield event(kind=Event.ROLLOUT_STARTED)
    elif was.stable_since and not now.stable_since and not is_new_version:
        yield event(kind=Event.ROLLOUT_UNSTABLE)
    elif was.progress_at and not now.progress_at:
        yield event(kind=Event.ROLLOUT_COMPLETED)
    elif was.canary and not now.canary:
        yield event(kind=Event.ROLLOUT_PROMOTED)
    elif now.overdue and not was.overdue:
        yield event(kind=Event.ROLLOUT_OVERDUE)


def _of_run(old: Run | None, new: Run | None) -> Iterator[Event]:
    if new is None:
        return
    if new.held != bool(old and old.held):
        yield Event(
            kind=Event.RUN_HELD if new.held else Event.RUN_RELEASED, job=new.job, run=new.number
        )
    if old and new.marked > old.marked:
        count = new.marked - old.marked
        yield Event(kind=Event.RUN_MARKED, job=new.job, run=new.number, count=count)
    if new.ended_at and not (old and old.ended_at and run_state(old) == run_state(new)):
        kind = Event.Kind.Value(f"RUN_{run_state(new).upper()}")
        count, reason = new.failed, new.skipped or new.stop_reason
    elif old and new.retry_count > old.retry_count:
        kind, count, reason = Event.RUN_REOPENED, new.size - new.succeeded, new.stop_reason
    elif old is None and not new.held:
        kind, count, reason = Event.RUN_STARTED, new.size, new.stop_reason
    elif old and old.disbanding and not new.disbanding:
        kind, count, reason = Event.RUN_RETRIED, new.failures, old.disbanding
    else:
        return
    yield Event(
        kind=kind, job=new.job, run=new.number, version=new.version, count=count, reason=reason
    )


def _of_volume(old: Volume | None, new: Volume | None) -> Iterator[Event]:
    if old is None:
        kind = Event.VOLUME_REQUESTED
    elif new is None:
        kind = Event.VOLUME_REMOVED
    elif new.purged_at and not old.purged_at:
        kind = Event.VOLUME_PURGING
    elif new.ready and not old.ready and not new.purged_at:
        kind = Event.VOLUME_READY
    elif sum(disk.size for disk in new.disks) > sum(disk.size for disk in old.disks):
        kind = Event.VOLUME_GROWN
    else:
        return
    if (volume := new or old) and volume.disks:  # a gang's reservation has none
        yield Event(kind=kind, job=volume.job, volume=volume.id, host=volume.host)


def _of_drain(old: Drain | None, new: Drain | None) -> Iterator[Event]:
    if drain := new or old:
        yield Event(kind=Event.HOST_DRAINED if new else Event.HOST_UNDRAINED, host=drain.host)


def _of_namespace(old: Namespace | None, new: Namespace | None) -> Iterator[Event]:
    if namespace := new or old:
        kind = Event.NAMESPACE_UPDATED if old else Event.NAMESPACE_CREATED
        blank = Namespace(weight=1)
        yield Event(
            kind=kind if new else Event.NAMESPACE_DELETED,
            namespace=namespace.name,
            changes=describe_changes(old or blank, new or blank),
        )


def _of_secret(old: Secret | None, new: Secret | None) -> Iterator[Event]:
    """A secret that is only encrypted anew keeps its version."""
    if new is not None and (old is None or new.version != old.version):
        yield Event(kind=Event.SECRET_SET, secret=new.name, version=new.version)
    elif new is None and old is not None:
        yield Event(kind=Event.SECRET_DELETED, secret=old.name)


def _of_webhook(old: Webhook | None, new: Webhook | None) -> Iterator[Event]:
    if new is not None and (old is None or new.version != old.version):
        yield Event(kind=Event.WEBHOOK_UPDATED if old else Event.WEBHOOK_CREATED, webhook=new.name)
    elif new is None and old is not None:
        yield Event(kind=Event.WEBHOOK_DELETED, webhook=old.name)


def _of_claim(old: Claim | None, new: Claim | None) -> Iterator[Event]:
    if new is not None and new.failures > (old.failures if old else 0):
        yield Event(kind=Event.CLAIM_LAPSED, job=new.job, run=new.run, version=new.version)


def _of_cluster(old: Cluster | None, new: Cluster) -> Iterator[Event]:
    old = old or Cluster()
    if new.restored_at != old.restored_at:
        yield Event(kind=Event.CLUSTER_RESTORED)
    if new.generation != old.generation:
        yield Event(kind=Event.CLUSTER_RESET)
    if new.tearing_down and not old.tearing_down:
        yield Event(kind=Event.CLUSTER_TEARING_DOWN)
    if new.migration.at != old.migration.at:
        yield Event(kind=Event.CLUSTER_MIGRATED)
    if new.paused != old.paused or (old.migration.yielded_to and not new.halted):
        yield Event(kind=Event.CLUSTER_PAUSED if new.paused else Event.CLUSTER_RESUMED)
    if new.halted and not old.halted:
        rival = new.migration.yielded_to
        yield Event(kind=Event.CLUSTER_YIELDED if rival else Event.CLUSTER_HALTED, changes=rival)


_READERS: dict[type, Callable[[Any, Any], Iterable[Event]]] = {
    Cluster: _of_cluster,
    Job: _of_job,
    Version: _of_version,
    Run: _of_run,
    Volume: _of_volume,
    Drain: _of_drain,
    Namespace: _of_namespace,
    Secret: _of_secret,
    Webhook: _of_webhook,
    Claim: _of_claim,
}
