"""Decides whether a rank may start another task. `why_not_start` is the only place that does.

| The rank has                                  | It starts                                     |
|-----------------------------------------------|-----------------------------------------------|
| no place in its job's goal                    | never                                         |
| a task, a stray, or a task that showed life   | when Mesos reports that task's end            |
| after its end ("lingering")                   |                                               |
| one of those, unreachable                     | when it is abandoned, or when `replace_after` |
|                                               | is over and the leading master agrees         |
| a run that is held after a restore            | after `hasched start`                         |
| a run that is past its `start_deadline`       | if a task launched in time starts             |
| just failed                                   | after its back-off                            |
| no role, secret or needed service             | when that is there                            |
| volumes that are being made                   | when their agent confirms them                |
| peers with no address yet                     | as `members.py` says                          |

Unreachable is never taken as evidence that a task has ended.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Reason, Run
from hasched.scheduler.model.task_ids import key_matches
from hasched.scheduler.tasks import members
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

DEFAULT_REPLACE_AFTER_S = 300.0
_ASK_AGAIN_S = 1.0


class Blocker(NamedTuple):
    reason: Literal[
        "unwanted",
        "running",
        "held",
        "too_late",
        "backoff",
        "prerequisite",
        "making_volumes",
        "peers",
        # Why an unreachable task is not replaced.
        "tied_to_volumes",
        "paused",
        "never_replaced",
        "no_retry",
        "replace_after",
        "unconfirmed",  # `replace_after` is over, but the leading master has yet to agree
    ]
    until: float = math.inf  # when to ask again, if time alone can change the answer


def why_not_start(
    view: View, job: Job, run: Run | None, rank: Rank | None, version: int
) -> Blocker | None:
    """None if the rank may start that version. A gang starts as a whole, and gives no `rank`."""
    state = view.state
    if why_unwanted(view, job, run, rank):
        return Blocker("unwanted")
    if blocker := next(filter(None, _other_tasks(view, job, run, rank)), None):
        return blocker
    if run and run.held:
        return Blocker("held")
    if is_too_late(view, run):
        return Blocker("too_late", view.now + _ASK_AGAIN_S)
    # A service's new version may be the cure, so it does not wait out the old one's failures.
    tries, is_same = rank or run, run or (rank and rank.failed_version == version)
    if tries and is_same and tries.not_before > view.now:
        return Blocker("backoff", tries.not_before)
    if view.prerequisites.first_missing(spec := state.spec(job.name, version)):
        return Blocker("prerequisite")
    if rank and spec.volumes:
        volume_id = state.index.volumes.of_rank(job.name, rank.index)
        if volume_id and not state.volumes[volume_id].ready:
            return Blocker("making_volumes")
        if volume_id and (until := members.waits_until(view, job, spec, state.volumes[volume_id])):
            return Blocker("peers", until)
    return None


def is_too_late(view: View, run: Run | None) -> bool:
    return run is not None and 0 < run.start_by <= view.now


def why_unwanted(view: View, job: Job, run: Run | None, rank: Rank | None) -> Reason.ValueType:
    if job.deleting:
        return records.JOB_DELETED
    if run:
        return run.stop_reason
    if job.stopped:
        return records.JOB_STOPPED
    if view.state.cluster.tearing_down:
        return records.TEARDOWN
    if rank and rank.index >= job.instances:
        return records.SCALED_DOWN
    return records.RANK_STOPPED if rank and rank.index in job.stopped_ranks else records.NO_REASON


def why_not_replace(
    view: View, job: Job, run: Run | None, rank: Rank, task: Attempt
) -> Blocker | None:
    """None if the rank's own task has been unreachable for longer than its job will wait."""
    if task.state != UNREACHABLE:
        return Blocker("running")
    spec = view.state.spec(job.name, (run or job).version)
    failures = run.failures if run and run.gang else rank.failures
    return _unreachable(view, spec, task.id, task.unreachable_at, bool(task.volume_id), failures)


def why_not_ignore(
    view: View, job: Job, run: Run | None, task_id: str, unreachable_at: float
) -> Blocker | None:
    """The same for a stray or a lingering task. `unreachable_at` is 0 while it can be reached."""
    if not unreachable_at:
        return Blocker("running")
    spec = view.state.spec(job.name, (run or job).version)
    return _unreachable(view, spec, task_id, unreachable_at, bool(spec.volumes), failures=0)


def _other_tasks(
    view: View, job: Job, run: Run | None, rank: Rank | None
) -> Iterator[Blocker | None]:
    state, number, position = view.state, run.number if run else 0, rank.index if rank else None
    index = state.index.jobs[job.name]
    if rank is None:
        yield Blocker("running") if index.of_run(number).filled else None
    elif rank.holder:
        yield why_not_replace(view, job, run, rank, state.attempts[rank.holder])
    for task_id, key in index.lingering.items():
        if key_matches(key, number, position):
            since = state.attempts[task_id].lingering_unreachable_at
            yield why_not_ignore(view, job, run, task_id, since)
    for task_id in state.index.strays_of(job.name, number, position):
        yield why_not_ignore(view, job, run, task_id, state.strays[task_id].unreachable_at)


def _unreachable(
    view: View, spec: Spec, task_id: str, since: float, has_volumes: bool, failures: int
) -> Blocker | None:
    if has_volumes:
        return Blocker("tied_to_volumes")
    if spec.replace_after == "never":
        return Blocker("never_replaced")
    if spec.replace_after is None and spec.kind == "batch" and failures >= spec.retries:
        return Blocker("no_retry")
    wait_s = DEFAULT_REPLACE_AFTER_S if spec.replace_after is None else spec.replace_after
    is_due = since + wait_s <= view.now
    if view.state.cluster.paused:
        return Blocker("paused", math.inf if is_due else since + wait_s)
    if not is_due:
        return Blocker("replace_after", since + wait_s)
    # What is stored may be stale, or may have come from a deposed master.
    return None if task_id in view.confirmed_unreachable else Blocker("unconfirmed")
