"""Commands about jobs. Each changes a copy of the job's record, which `_store` then stores."""

import json
from collections.abc import Mapping
from typing import Literal, assert_never

from hasched.errors import Conflict, InvalidInput, InvalidJob, NotFound
from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Run
from hasched.scheduler.batch import corrections, runs
from hasched.scheduler.commands import admission, rank_commands, stored_format
from hasched.scheduler.jobs import jobs
from hasched.scheduler.jobs.expiry import Expiry
from hasched.scheduler.model import apps, params, permissions, requests
from hasched.scheduler.model.lookup import find_job, find_run
from hasched.scheduler.model.requests import Applied, Gone, Result, VersionMismatch
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.services import rollouts
from hasched.scheduler.tasks import volumes
from hasched.scheduler.transaction import Transaction
from hasched.spec import format_1
from hasched.spec.job import Job as Spec
from hasched.spec.job import parse_job


def carry_out(txn: Transaction, expiry: Expiry, command: requests.JobCommand, by: str) -> Result:
    if isinstance(command, requests.Apply):
        return _apply(txn, expiry, command, by)
    if isinstance(command, requests.Delete):
        return _delete(txn, command.job, command.purge, command.force)
    job = _editable(txn.state, command.job)
    match command:
        case requests.Scale(_, instances):
            return _scale(txn, _service(job, "scaled"), instances)
        case requests.Stop(_, _, int() as rank, force):
            rank_commands.stop(txn, job, rank, force=force)
            return _store(txn, job, "rank stopped")
        case requests.Start(_, int() as rank):
            rank_commands.start(txn, job, rank)
            return _store(txn, job, "rank started")
        case requests.Stop(_, run):
            return _stop(txn, job, run)
        case requests.Start():
            return _start(txn, job)
        case requests.Restart():
            return _restart(txn, _service(job, "restarted"))
        case requests.Promote():
            return _promote(txn, _service(job, "promoted"))
        case requests.RollBack(_, to, confined):
            return _roll_back(txn, job, to, by, confined=confined)
        case requests.Trigger(_, at, given):
            started = _trigger(txn, job, at, given)
            _store(txn, job, "run triggered")
            return started
    assert_never(command)


def _apply(txn: Transaction, expiry: Expiry, command: requests.Apply, by: str) -> Applied:
    name, old = command.job, txn.state.jobs.get(command.job)
    spec = permissions.with_defaults(txn.state, command.spec)
    if command.if_version is not None and (not old or old.version != command.if_version):
        found = f"is at version {old.version}" if old else "does not exist"
        raise VersionMismatch(f"job {name!r} {found}; If-Match named {command.if_version}")
    if not old and not expiry.has_room():
        raise Conflict(
            f"a cluster holds at most {txn.view.limits.jobs:,} jobs, and none is a "
            "finished one-off job that could expire; delete some first"
        )
    if not old and command.confined and not expiry.has_share(spec.namespace):
        raise Conflict(
            f"the namespace {spec.namespace!r} has its share of the {txn.view.limits.jobs:,} jobs "
            "that a cluster holds, which is as many as are still free; delete some first"
        )
    is_batch = spec.kind == "batch"
    job = _editable(txn.state, name) if old else Job(name=name, batch=is_batch, created_at=txn.now)
    if job.batch != is_batch:
        raise Conflict(f"job {name!r} cannot change its kind; delete it first")
    text = json.dumps(spec.normal_form(), separators=(",", ":"), ensure_ascii=False)
    current = txn.state.versions.get(key_of(name, job.version))
    change: Literal["created", "updated", "unchanged"] = "updated" if old else "created"
    if current is None or current.spec_json != text or command.definition:
        _admit_next_spec(txn, job, spec, confined=command.confined)
        if admission.check_volume_sizes(txn.state, spec):
            stored_format.require_format_2(txn, "a volume that grows")
        txn.state.add_version(job, text, by, command.definition)
        if not command.definition:
            apps.carry_definition(txn.state, job, job.version - 1, spec.instances, txn.now)
        if not job.batch:
            rollouts.begin(txn.view, job)
    elif job.instances == spec.instances:
        change = "unchanged"
    job.instances = spec.instances
    job.defaulted[:] = permissions.unnamed_keys(txn.state, command.spec)
    if not old and expiry.restore_run(job, rerun=command.rerun):
        change = "unchanged"
    elif job.batch and command.rerun:
        _rerun(txn, job)
    elif job.batch and old:
        _move_stuck_runs(txn, job, failing=change == "updated")
    elif spec.runs_on_apply:
        _trigger(txn, job, None, {})
    return Applied(_store(txn, job, f"job {change}"), change, is_new=not old)


def _admit_next_spec(txn: Transaction, job: Job, spec: Spec, *, confined: bool) -> None:
    """Admits the job's next spec, and starts the runs that are due under its old schedule."""
    admission.check_spec(txn.view, spec, confined=confined)
    if txn.state.format < stored_format.FORMAT_2 and (key := format_1.newer_key(spec)):
        stored_format.require_format_2(txn, f"the key {key!r}")
    old = txn.state.current_spec(job.name)
    if before := old and old.schedule:
        jobs.start_due_runs(txn, job)
    if (after := spec.schedule) and (not before or before.instants != after.instants):
        job.scheduled_through = max(job.scheduled_through, txn.now)


def _scale(txn: Transaction, job: Job, instances: int) -> Job:
    spec = txn.state.current_spec(job.name)
    if spec and spec.data_per_rank and instances > len(spec.data_per_rank):
        raise Conflict(
            f"job {job.name!r} has `data_per_rank` for {len(spec.data_per_rank):,} ranks, so "
            f"it cannot have {instances:,}; add items to its file, and apply that"
        )
    job.instances = instances
    return _store(txn, job, "job scaled")


def _stop(txn: Transaction, job: Job, run: int | None) -> Job:
    if run is None:
        jobs.start_due_runs(txn, job)
        job.stopped = True
        runs.stop_all(txn, job.name, records.JOB_STOPPED)
    else:
        runs.stop(txn, find_run(txn.state, job.name, run), records.RUN_STOPPED)
        jobs.goal_changed(txn, job.name)
    return _store(txn, job, "job stopped")


def _start(txn: Transaction, job: Job) -> Job:
    if job.stopped or job.stopped_ranks:
        jobs.start_due_runs(txn, job)  # what came due while it was stopped is skipped
        job.stopped = False
        del job.stopped_ranks[:]
        if job.rollout.progress_at:
            job.rollout.progress_at = txn.now
    if held := txn.state.index.jobs[job.name].held_runs():
        for run in map(edit, held):
            run.held = False
            txn.state.put_run(run)
            txn.note("run released", job=job.name, run=run.number, reason="requested")
        jobs.goal_changed(txn, job.name)
    return _store(txn, job, "job started")


def _restart(txn: Transaction, job: Job) -> Job:
    """A restart rolls like an update, deadline included."""
    job.restarts += 1
    job.rollout.progress_at, job.rollout.most_ready = txn.now, 0
    job.rollout.overdue = job.rollout.has_failed = False
    return _store(txn, job, "job restarting")


def _promote(txn: Transaction, job: Job) -> Job:
    if not job.rollout.canary:
        raise Conflict(f"job {job.name!r} has no canaries waiting to be promoted")
    job.rollout.canary, job.rollout.overdue, job.rollout.progress_at = False, False, txn.now
    return _store(txn, job, "canaries promoted")


def _roll_back(txn: Transaction, job: Job, to: int | None, by: str, *, confined: bool) -> Job:
    index = txn.state.index.jobs[job.name]
    kept = ", ".join(map(str, sorted(index.specs)))
    if not (to := to or rollouts.default_rollback(txn.state, job)):
        cause = "has no earlier version that is known to work"
        if job.rollout.undoes:
            cause = f"has been rolled back to version {job.rollout.restores} already"
        raise Conflict(f"job {job.name!r} {cause}; `--to` names a version (kept: {kept})")
    if to == job.version:
        raise Conflict(f"job {job.name!r} is at version {to} already")
    if (spec := index.readable(to)) is None:
        raise NotFound(f"job {job.name!r} has no usable version {to} (kept: {kept})")
    try:
        parse_job(spec.normal_form())
    except InvalidJob as error:
        problems = "; ".join(error.problems)
        raise Conflict(f"version {to} would be refused by `apply` now: {problems}") from None
    _admit_next_spec(txn, job, spec, confined=confined)
    rollouts.roll_back(txn, job, to, by=by, automatic=False)
    if job.batch:
        _move_stuck_runs(txn, job, failing=True)
    return _store(txn, job, "job rolled back")


def _move_stuck_runs(txn: Transaction, job: Job, *, failing: bool) -> None:
    for run in corrections.stuck_runs(txn.view, job, failing=failing):
        corrections.move(txn, job, run)
        jobs.goal_changed(txn, job.name)


def _rerun(txn: Transaction, job: Job) -> None:
    """The new run replaces a latest run that is stuck, or the work would be done twice."""
    latest = runs.latest_run(txn.state.index.jobs[job.name])
    stuck = corrections.stuck_runs(txn.view, job, failing=False)
    if latest and latest in stuck and corrections.is_unstarted(latest):
        runs.stop(txn, latest, records.SUPERSEDED)
    _move_stuck_runs(txn, job, failing=False)
    admission.check_may_run(txn.view, job)
    spec, before = txn.state.spec(job.name, job.version), latest.params if latest else ()
    known = params.declared(txn.state, spec)
    try:
        given = params.resolve(
            txn.state, spec, {p.name: p.value for p in before if p.name in known}
        )
    except InvalidInput as error:
        raise Conflict(f"--rerun cannot start a run, but `hasched trigger` can: {error}") from None
    runs.start_on_request(txn, job, latest.scheduled_at if latest else 0, given, latest)


def _trigger(txn: Transaction, job: Job, at: float | None, values: Mapping[str, str]) -> Run:
    """With no time, it is for that of the latest run with these parameters, if that went badly."""
    admission.check_has_runs(job)
    if at is not None and at > txn.now:
        raise Conflict("a run can be triggered only for a time that has passed")
    admission.check_may_run(txn.view, job)
    given = params.resolve(txn.state, txn.state.spec(job.name, job.version), values)
    last = runs.latest_for(txn.state.index.jobs[job.name], given, at)
    is_over = last and (last.ended_at or last.stop_reason)
    if at is None and not (last and is_over and not runs.outcome_of(last).succeeded):
        last = None
    return runs.start_on_request(txn, job, last.scheduled_at if last else at or 0, given, last)


def _delete(txn: Transaction, name: str, purge: bool, force: bool) -> Job | Gone:
    state = txn.state
    if not force and name in state.jobs:
        admission.check_deletion(state, state.jobs[name])
    if has_expired := name in state.expired_jobs:
        state.expired_jobs.delete(name)
    volume_ids = list(state.index.volumes.of_job.of(name)) if purge else []
    for volume_id in volume_ids:
        volumes.purge(txn, state.volumes[volume_id], "job_deleted")
    if (volume_ids or has_expired) and name not in state.jobs:
        return Gone(name)
    job = edit(find_job(state, name))
    job.deleting = True
    runs.stop_all(txn, name, records.JOB_DELETED)
    return _store(txn, job, "deleting job")


def _service(job: Job, participle: str) -> Job:
    if job.batch:
        raise Conflict(f"{job.name!r} is a batch job, and only a service can be {participle}")
    return job


def _editable(state: Records, name: str) -> Job:
    if (job := find_job(state, name)).deleting:
        raise Conflict(f"job {name!r} is being deleted; that ends when its tasks have stopped")
    return edit(job)


def _store(txn: Transaction, job: Job, what: str) -> Job:
    job.stopped_ranks[:] = [rank for rank in job.stopped_ranks if rank < job.instances]
    if job != txn.state.jobs.get(job.name):
        job.updated_at = txn.now
        txn.state.put_job(job)
        txn.note(what, job=job.name, version=job.version, reason="requested")
        jobs.goal_changed(txn, job.name)
    return job
