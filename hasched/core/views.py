"""Turns records into the documents that users see."""

import json
from datetime import UTC, datetime
from typing import cast

from hasched import documents
from hasched.core.attempts import reason_name
from hasched.core.context import Context
from hasched.core.index import JobIndex, RunIndex
from hasched.core.jobs import outdated_versions, wanted_instances
from hasched.core.lifecycle import shown_state
from hasched.core.state import State, key_of
from hasched.errors import InvalidJob, NotFound
from hasched.proto.records_pb2 import Attempt, Job, Run


def find_job(state: State, name: str) -> Job:
    if (job := state.jobs.get(name)) is None:
        raise NotFound(f"there is no job named {name!r}")
    return job


def find_run(state: State, name: str, number: int) -> Run:
    if (run := state.runs.get(key_of(find_job(state, name).name, number))) is None:
        raise NotFound(f"job {name!r} has no run {number}")
    return run


def find_attempt(state: State, task_id: str) -> Attempt:
    if (attempt := state.attempts.get(task_id)) is None:
        raise NotFound(f"there is no task with the ID {task_id!r}")
    return attempt


def job_status(context: Context, job: Job) -> documents.JobStatus:
    index = context.state.index.jobs[job.name]
    state: documents.JobState
    if job.batch:
        latest = run_status(context.state, index.runs[job.runs])
        counts, state = latest.counts, latest.state
    else:
        counts = _counts(index.of_run(0), wanted_instances(job))
        state = _service_state(job, index, counts)
    version = context.state.versions[key_of(job.name, job.version)]
    return documents.JobStatus(
        name=job.name,
        kind="batch" if job.batch else "service",
        version=job.version,
        state="stopped" if job.stopped or job.deleting else state,
        spec=json.loads(version.spec_json),
        counts=counts,
        run=job.runs or None,
        instances=job.instances,
        stopped=job.stopped,
        deleting=job.deleting,
        fault=context.faults.get(job.name),
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        updated_at=datetime.fromtimestamp(job.updated_at, UTC),
    )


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
        started_at=datetime.fromtimestamp(run.started_at, UTC),
        ended_at=_time(run.ended_at),
    )


def task_status(attempt: Attempt) -> documents.TaskStatus:
    return documents.TaskStatus(
        id=attempt.id,
        job=attempt.job,
        run=attempt.run or None,
        rank=attempt.rank,
        attempt=attempt.number,
        version=attempt.version,
        state=cast(documents.TaskState, shown_state(attempt)),
        host=attempt.host,
        agent_id=attempt.agent_id,
        ports={port.name: port.number for port in attempt.ports},
        reason=reason_name(attempt.reason),
        stop_reason=reason_name(attempt.stop_reason),
        message=attempt.message or None,
        exit_code=attempt.exit_code if attempt.HasField("exit_code") else None,
        launched_at=datetime.fromtimestamp(attempt.launched_at, UTC),
        started_at=_time(attempt.started_at),
        ended_at=_time(attempt.ended_at),
    )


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


def _service_state(job: Job, index: JobIndex, counts: documents.Counts) -> documents.JobState:
    try:
        if outdated_versions(job, index):
            return "updating"
    except InvalidJob:
        pass  # the job is set aside, and its `fault` says why
    return "running" if counts.running >= counts.wanted else "pending"


def _run_state(run: Run) -> documents.RunState:
    if not run.ended_at:
        return "running" if run.launched else "pending"
    if run.succeeded == run.size:
        return "succeeded"
    return "failed" if run.succeeded + run.failed == run.size else "stopped"


def _time(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
