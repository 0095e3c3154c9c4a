"""The documents for jobs, their versions and their runs."""

import json
import math
from itertools import islice, takewhile
from typing import Literal

from hasched import documents
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto.records_pb2 import OVERLAP, SUPERSEDED, TOO_MANY_RUNS, Job, Run
from hasched.scheduler.batch.cron import next_instant
from hasched.scheduler.batch.runs import in_line, is_queued, latest_run
from hasched.scheduler.jobs import expiry
from hasched.scheduler.model import params, rank_blocks
from hasched.scheduler.model.job_index import JobIndex, RunIndex
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.services import rollouts
from hasched.scheduler.services.goal import Goal, stopped_ranks, wanted_instances
from hasched.scheduler.view import View
from hasched.spec.names import namespace_of, short_name
from hasched.views.words import moment, moment_if_any

MAX_RANKS_LISTED = 100


def job_state(view: View, job: Job) -> documents.JobState:
    """Several times cheaper than `job_status`, for counting and filtering."""
    if job.stopped or job.deleting:
        return "stopped"
    index = view.state.index.jobs[job.name]
    spec = index.readable(job.version)
    if job.batch:
        run = _current_run(index)
        schedule = spec and spec.schedule
        recurs = schedule and next_instant(schedule, job.scheduled_through) < math.inf
        if run is None or (recurs and run.ended_at) or (state := run_state(run)) == "skipped":
            return "failed" if index.results.last_failure else "scheduled"
        return state
    if spec and _is_updating(Goal(view, job)):
        return "updating"
    return (
        "running" if index.ready >= wanted_instances(job) - len(stopped_ranks(job)) else "pending"
    )


def blocked_instants(index: JobIndex) -> int:
    """How many instants of a schedule have come to nothing, or wait, behind an unfinished run."""
    if not index.open_runs:
        return 0
    oldest = in_line(index)[0]
    since = oldest.retried_at or oldest.started_at
    later = (run for run in index.runs.values() if run.scheduled_at > since)
    count = sum(
        run.skipped in (OVERLAP, TOO_MANY_RUNS) or run_state(run) == "pending" for run in later
    )
    # Under `overlap: replace`, a run that never gets to its end is replaced each time.
    earlier = (run for run in index.newest_runs() if run.number < oldest.number)
    return count + len(list(takewhile(lambda run: run.stop_reason == SUPERSEDED, earlier))[1:])


def job_status(view: View, job: Job) -> documents.JobStatus:
    index = view.state.index.jobs[job.name]
    # If it cannot be read, the job is set aside, and its `fault` says why.
    spec = index.readable(job.version)
    run = _current_run(index) if job.batch else None
    if job.batch:
        counts = _run_counts(index, run) if run else _counts(RunIndex(), 0)
    else:
        counts = _counts(index.of_run(0), wanted_instances(job), ready=index.ready)
        ranks = view.state.ranks_in(job.name, 0, stopped := stopped_ranks(job))
        counts.stopped = len(stopped) - sum(bool(rank.holder) for rank in ranks)
        counts.waiting = max(0, counts.waiting - counts.stopped)
    rollout, next_run_at = None, 0.0
    success = index.results.last_success if job.batch else None
    if spec and not job.batch:
        rollout = _rollout(view, Goal(view, job))
    elif spec and spec.schedule and not job.stopped and not job.deleting:
        next_run_at = next_instant(spec.schedule, job.scheduled_through)
    return documents.JobStatus(
        name=short_name(job.name),
        namespace=namespace_of(job.name),
        kind="batch" if job.batch else "service",
        version=job.version,
        state=job_state(view, job),
        spec=json.loads(view.state.versions[key_of(job.name, job.version)].spec_json),
        counts=counts,
        run=run.number if run else None,
        instances=job.instances,
        stopped=job.stopped,
        stopped_ranks=list(job.stopped_ranks),
        deleting=job.deleting,
        fault=view.faults.get(job.name),
        created_at=moment(job.created_at),
        updated_at=moment(job.updated_at),
        rollout=rollout,
        last_run=run_state(run) if run else None,
        next_run_at=moment_if_any(next_run_at),
        last_success_at=moment(success.ended_at) if success else None,
        expires_at=moment_if_any(expiry.expires_at(view.state, job)),
    )


def gone_job_status(view: View, name: str) -> documents.JobStatus:
    """For a job of which only its volumes, or the record of its expiry, were left."""
    return documents.JobStatus(
        name=short_name(name),
        namespace=namespace_of(name),
        kind="service",
        version=0,
        state="stopped",
        spec={},
        counts=_counts(RunIndex(), 0),
        run=None,
        instances=0,
        deleting=True,
        fault=None,
        created_at=moment(0),
        updated_at=moment(view.now),
    )


def version_status(state: Records, job: Job, number: int) -> documents.VersionStatus:
    index = state.index.jobs[job.name]
    if job.batch:
        live_tasks = state.index.live_tasks(job.name, number)
    else:
        live_tasks = sum(len(tasks) for e, tasks in index.wanted.items() if e.version == number)
    version = state.versions[key_of(job.name, number)]
    return documents.VersionStatus(
        job=short_name(job.name),
        namespace=namespace_of(job.name),
        number=number,
        spec=json.loads(version.spec_json),
        current=number == job.version,
        stable=number == job.rollout.stable_version,
        live_tasks=live_tasks,
        by=version.by or None,
    )


def run_status(state: Records, run: Run) -> documents.RunStatus:
    return documents.RunStatus(
        job=short_name(run.job),
        namespace=namespace_of(run.job),
        number=run.number,
        version=run.version,
        state=run_state(run),
        counts=_run_counts(state.index.jobs[run.job], run),
        started_at=moment(run.started_at),
        ended_at=moment_if_any(run.ended_at),
        scheduled_at=moment_if_any(run.scheduled_at),
        start_by=moment_if_any(run.start_by),
        reason=reason_name(run.skipped or run.stop_reason),
        origin=run.origin or None,
        held=run.held and not run.ended_at,
        params=params.as_dict(run.params),
        failed_ranks=list(islice(rank_blocks.failed_ranks(state, run), MAX_RANKS_LISTED)),
        retried=run.retry_count,
        retried_at=moment_if_any(run.retried_at),
        marked=run.marked,
        backfill=run.backfill or None,
    )


def _current_run(index: JobIndex) -> Run | None:
    """The latest, or the one that it is queued behind, or an earlier one that is being retried."""
    latest = latest_run(index)
    if latest and latest.ended_at:
        return next((run for run in in_line(index) if run.retry_count), latest)
    if latest and is_queued(index, latest):
        return in_line(index)[0]
    return latest


def _is_replacing(goal: Goal) -> bool:
    return bool(goal.index.surging or goal.outdated_revisions())


def _is_updating(goal: Goal) -> bool:
    rollout = goal.job.rollout
    is_update = rollout.stable_version and rollout.progress_at and goal.available < goal.to_run
    return bool(is_update) or rollout.canary or _is_replacing(goal)


def _rollout(view: View, goal: Goal) -> documents.Rollout:
    rollout = goal.job.rollout
    state: Literal["rolling", "awaiting_promotion", "overdue", "complete"]
    if goal.awaits_promotion and (rollout.overdue or not _is_replacing(goal)):
        state = "awaiting_promotion"
    elif rollout.overdue:
        state = "overdue"
    else:
        # With no instances, there is nothing to roll.
        state = "rolling" if rollout.progress_at and goal.job.instances else "complete"
    return documents.Rollout(
        state=state,
        updated=goal.updated,
        canaries=goal.canaries,
        stable_version=rollout.stable_version or None,
        deadline_at=moment_if_any(rollouts.deadline_at(view, goal)),
        undoes=rollout.undoes or None,
        restores=rollout.restores or None,
        automatic=rollout.automatic,
    )


def _run_counts(index: JobIndex, run: Run) -> documents.Counts:
    counts = _counts(index.of_run(run.number), run.size, run.succeeded, run.failed)
    if run.stop_reason:
        counts.waiting = 0
    return counts


def _counts(
    ranks: RunIndex, wanted: int, succeeded: int = 0, failed: int = 0, ready: int = 0
) -> documents.Counts:
    live = ranks.live_states
    return documents.Counts(
        wanted=wanted,
        waiting=max(0, wanted - succeeded - failed - ranks.filled),
        launching=live["launching"],
        running=live["running"],
        stopping=live["stopping"],
        unreachable=live["unreachable"],
        succeeded=succeeded,
        failed=failed,
        ready=ready,
    )
