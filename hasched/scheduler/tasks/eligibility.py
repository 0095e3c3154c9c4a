"""Decides whether a rank may start another task. `why_not_start` is the only place that does.

| The rank has                                  | It starts                                     |
|-----------------------------------------------|-----------------------------------------------|
| no place in its job's goal                    | never                                         |
| a task, a stray, or a task that showed life   | when Mesos reports that task's end            |
| after its end ("lingering")                   |                                               |
| one of those, unreachable                     | when it is abandoned, or when `replace_after` |
|                                               | is over and the leading master agrees         |
| a run that is held after a restore            | after `hasched start`                         |
| just failed                                   | after its back-off                            |
| no role, secret or needed service             | when that is there                            |
| volumes that are being made                   | when their agent confirms them                |

Unreachable is never taken as evidence that a task has ended.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason, Run
from hasched.scheduler.context import Context
from hasched.scheduler.model.job_index import is_at
from hasched.scheduler.services.goal import Goal
from hasched.spec.job import Job as Spec

DEFAULT_REPLACE_AFTER_S = 300.0


class Blocker(NamedTuple):
    reason: Literal[
        "unwanted",
        "running",
        "unreachable",
        "unconfirmed",  # `replace_after` is over, but the leading master has yet to agree
        "held",
        "backoff",
        "prerequisite",
        "volume",
    ]
    until: float = math.inf  # when time alone ends it


def why_not_start(context: Context, job: Job, run: Run | None, rank: Rank | None) -> Blocker | None:
    """None if the rank may start. A gang starts as a whole, and is asked about with no `rank`."""
    state = context.state
    index = state.index.jobs[job.name]
    if why_unwanted(context, job, run, rank):
        return Blocker("unwanted")
    if blocker := next(filter(None, _other_tasks(context, job, run, rank)), None):
        return blocker
    if run and run.held:
        return Blocker("held")
    version = version_for(context, job, run, rank)
    # A service's new version may be the cure, so it does not wait out the old one's failures.
    tries = rank or run
    is_same = run or (rank and rank.failed_version == version)
    if tries and is_same and tries.not_before > context.now:
        return Blocker("backoff", tries.not_before)
    spec = index.spec(version)
    if context.prerequisites.lack(spec):
        return Blocker("prerequisite")
    if rank and spec.volumes:
        volume_id = state.index.volumes.of_rank(job.name, rank.index)
        if volume_id and not state.volumes[volume_id].ready:
            return Blocker("volume")
    return None


def version_for(context: Context, job: Job, run: Run | None, rank: Rank | None) -> int:
    if run or rank is None:
        return run.version if run else job.version
    return Goal(context, job).version_to_launch(rank)


def why_unwanted(
    context: Context, job: Job, run: Run | None, rank: Rank | None
) -> Reason.ValueType:
    if job.deleting:
        return records.JOB_DELETED
    if run:
        return run.stop_reason
    if job.stopped:
        return records.JOB_STOPPED
    if context.state.cluster.tearing_down:
        return records.TEARDOWN
    return records.SCALED_DOWN if rank and rank.index >= job.instances else records.NO_REASON


def why_not_replace(
    context: Context, job: Job, run: Run | None, rank: Rank, attempt: Attempt
) -> Blocker | None:
    """None if the rank's own task has been unreachable for longer than its job will wait."""
    if attempt.state != UNREACHABLE:
        return Blocker("running")
    spec = _spec_of(context, job, run)
    failures = run.failures if run and run.gang else rank.failures
    wait_s = _replace_after_s(spec, bool(attempt.volume_id), failures)
    return _unreachable(context, attempt.id, attempt.unreachable_at + wait_s)


def why_not_ignore(
    context: Context, job: Job, run: Run | None, task_id: str, unreachable_at: float
) -> Blocker | None:
    """The same for a stray or a lingering task. `unreachable_at` is 0 while it can be reached."""
    if not unreachable_at:
        return Blocker("running")
    spec = _spec_of(context, job, run)
    wait_s = _replace_after_s(spec, bool(spec.volumes), failures=0)
    return _unreachable(context, task_id, unreachable_at + wait_s)


def _other_tasks(
    context: Context, job: Job, run: Run | None, rank: Rank | None
) -> Iterator[Blocker | None]:
    state, number, position = context.state, run.number if run else 0, rank.index if rank else None
    index = state.index.jobs[job.name]
    if rank is None:
        yield Blocker("running") if index.of_run(number).held else None
    elif rank.holder:
        yield why_not_replace(context, job, run, rank, state.attempts[rank.holder])
    for task_id, place in index.lingering.items():
        if is_at(place, number, position):
            since = state.attempts[task_id].lingering_unreachable_at
            yield why_not_ignore(context, job, run, task_id, since)
    for task_id in state.strays.in_place(job.name, number, position):
        yield why_not_ignore(context, job, run, task_id, state.strays[task_id].unreachable_at)


def _spec_of(context: Context, job: Job, run: Run | None) -> Spec:
    return context.state.index.jobs[job.name].spec(run.version if run else job.version)


def _replace_after_s(spec: Spec, has_volumes: bool, failures: int) -> float:
    if has_volumes or spec.replace_after == "never":
        return math.inf
    if spec.replace_after is not None:
        return spec.replace_after
    has_retry = spec.kind == "service" or failures < spec.retries
    return DEFAULT_REPLACE_AFTER_S if has_retry else math.inf


def _unreachable(context: Context, task_id: str, replace_at: float) -> Blocker | None:
    if replace_at > context.now:
        return Blocker("unreachable", replace_at)
    # What is stored may be stale, or the word of a deposed master.
    if context.state.cluster.paused or task_id not in context.session.confirmed_unreachable:
        return Blocker("unconfirmed")
    return None
