"""Jobs and their runs."""

import json
from typing import Literal

from hasched import documents
from hasched.core.attempts import reason_name
from hasched.core.batch.cron import next_instant
from hasched.core.batch.runs import is_queued
from hasched.core.context import Context
from hasched.core.index.jobs import JobIndex, RunIndex
from hasched.core.services import rollouts
from hasched.core.services.goal import Goal, wanted_instances
from hasched.core.state import State, key_of
from hasched.core.views.times import moment, moment_if_any
from hasched.errors import NotFound
from hasched.proto.records_pb2 import NO_REASON, UPSTREAM_FAILED, Job, Run
from hasched.spec.job import Job as Spec


def find_job(state: State, name: str) -> Job:
    if (job := state.jobs.get(name)) is None:
        raise NotFound(f"there is no job named {name!r}")
    return job


def find_run(state: State, name: str, number: int) -> Run:
    if (run := state.runs.get(key_of(find_job(state, name).name, number))) is None:
        raise NotFound(f"job {name!r} has no run {number}")
    return run


def job_status(context: Context, job: Job) -> documents.JobStatus:
    index = context.state.index.jobs[job.name]
    status = _bare_status(job)
    status.spec = json.loads(context.state.versions[key_of(job.name, job.version)].spec_json)
    status.fault = context.faults.get(job.name)
    # If it cannot be read, the job is set aside, and its `fault` says why.
    spec = index.specs[job.version]
    if job.batch:
        _describe_batch(status, context.state, job, spec if isinstance(spec, Spec) else None)
    else:
        status.counts = _counts(index.of_run(0), wanted_instances(job))
        status.counts.ready = index.ready
        status.state = "running" if index.ready >= status.counts.wanted else "pending"
        if isinstance(spec, Spec):
            _describe_service(status, context, Goal(context, job))
    if job.stopped or job.deleting:
        status.state = "stopped"
    return status


def job_of_volumes(context: Context, name: str) -> documents.JobStatus:
    """Stands for a job of which only the volumes are left."""
    return _bare_status(Job(name=name, deleting=True, updated_at=context.now))


def run_status(state: State, run: Run) -> documents.RunStatus:
    ranks = state.index.jobs[run.job].of_run(run.number)
    counts = _counts(ranks, run.size, run.succeeded, run.failed)
    if run.stop_reason:
        counts.waiting = 0
    return documents.RunStatus(
        job=run.job,
        number=run.number,
        version=run.version,
        state=_run_state(run),
        counts=counts,
        started_at=moment(run.started_at),
        ended_at=moment_if_any(run.ended_at),
        scheduled_at=moment_if_any(run.scheduled_at),
        reason=reason_name(run.skipped or run.stop_reason),
    )


def _bare_status(job: Job) -> documents.JobStatus:
    return documents.JobStatus(
        name=job.name,
        kind="batch" if job.batch else "service",
        version=job.version,
        state="stopped",
        spec={},
        counts=_counts(RunIndex(), 0),
        run=None,
        instances=job.instances,
        stopped=job.stopped,
        deleting=job.deleting,
        fault=None,
        created_at=moment(job.created_at),
        updated_at=moment(job.updated_at),
    )


def _describe_batch(status: documents.JobStatus, state: State, job: Job, spec: Spec | None) -> None:
    index = state.index.jobs[job.name]
    status.state = "scheduled"
    if run := _current_run(index):
        latest = run_status(state, run)
        status.run, status.counts = run.number, latest.counts
        recurs = spec is not None and spec.schedule is not None
        if latest.state != "skipped" and not (recurs and run.ended_at):
            status.state = latest.state
        status.last_run = latest.state
    if spec and spec.schedule and not job.stopped and not job.deleting:
        status.next_run_at = moment_if_any(next_instant(spec.schedule, job.scheduled_through))


def _current_run(index: JobIndex) -> Run | None:
    """The latest, or the one that it is queued behind. A schedule's own skips do not count."""
    telling = (r for r in index.runs.values() if r.skipped in (NO_REASON, UPSTREAM_FAILED))
    latest = max(telling, key=lambda run: run.number, default=None)
    if latest and not latest.ended_at and is_queued(index, latest):
        return index.runs[min(index.open_runs)]
    return latest


def _describe_service(status: documents.JobStatus, context: Context, goal: Goal) -> None:
    rollout, index = goal.job.rollout, goal.index
    is_unfinished = rollout.progress_at and goal.updated < goal.wanted
    state: Literal["rolling", "awaiting_promotion", "overdue", "complete"]
    is_replacing = bool(index.surging or goal.outdated_editions())
    if goal.awaits_promotion and goal.proven_at <= context.now and not is_replacing:
        state = "awaiting_promotion"
    elif rollout.overdue:
        state = "overdue"
    else:
        state = "rolling" if rollout.progress_at else "complete"
    status.rollout = documents.Rollout(
        state=state,
        updated=goal.updated,
        canaries=goal.canaries,
        stable_version=rollout.stable_version or None,
        deadline_at=moment_if_any(rollouts.deadline_at(context, goal)),
        undoes=rollout.undoes or None,
        restores=rollout.restores or None,
        automatic=rollout.automatic,
    )
    is_update = rollout.stable_version and is_unfinished
    if is_update or rollout.canary or is_replacing:
        status.state = "updating"


def _counts(ranks: RunIndex, wanted: int, succeeded: int = 0, failed: int = 0) -> documents.Counts:
    live = ranks.live_states
    return documents.Counts(
        wanted=wanted,
        waiting=max(0, wanted - succeeded - failed - ranks.held),
        launching=live["launching"],
        running=live["running"],
        stopping=live["stopping"],
        unreachable=live["unreachable"],
        succeeded=succeeded,
        failed=failed,
    )


def _run_state(run: Run) -> documents.RunState:
    if run.skipped:
        return "skipped"
    if not run.ended_at:
        return "running" if run.launched else "pending"
    if run.succeeded == run.size:
        return "succeeded"
    return "failed" if run.succeeded + run.failed == run.size else "stopped"
