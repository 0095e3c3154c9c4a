"""Moves a batch job's stuck runs to its present version, so that an edit can get them going.

A run that is going well keeps its version. A task that is live is never restarted.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Job, Rank, Run
from hasched.scheduler.model import params
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

# The keys that decide whether, where and how soon a task can be launched.
_KEYS_THAT_CAN_UNBLOCK = (
    "resources",
    "ports",
    "role",
    "user",
    "secrets",
    "files",
    "resources_from",
    "needs",
    "constraints",
    "placement",
    "priority",
    "preemptible",
    "container",
    "executor",
    "gang",
    "timeout",
)


def stuck_runs(view: View, job: Job, *, failing: bool) -> list[Run]:
    """The open runs of other versions that cannot launch. `failing` adds those with failures."""
    index = view.state.index.jobs[job.name]
    new, runs = index.spec(job.version), (index.runs[n] for n in sorted(index.open_runs))
    return [
        run
        for run in runs
        if run.version != job.version
        and not run.stop_reason
        and _can_move(index, run, new)
        and (_is_blocked(view, index, run, new) or (failing and _is_failing(view, run)))
    ]


def is_unstarted(run: Run) -> bool:
    return not (run.launched or run.held or run.adopted or run.listed or run.marked)


def keeps_ranks(run: Run, new: Spec) -> bool:
    """Whether each rank of a run that is no gang would have the same work in that version."""
    return not new.gang and (run.size == new.instances or not new.data_per_rank)


def move(txn: Transaction, job: Job, run: Run) -> None:
    """The caller must also report that the job's goal has changed."""
    state, run = txn.state, edit(run)
    spec = state.spec(job.name, job.version)
    if unstarted := is_unstarted(run):
        run.size, run.gang, run.opened = spec.instances, bool(spec.gang), 0
    elif run.gang:
        run.size, run.opened = spec.instances, min(run.opened, spec.instances)
    for rank in _ranks(txn.view, run):
        if unstarted or rank.index >= run.size:
            state.delete_rank(rank)
        elif rank.not_before > txn.now:
            rank = edit(rank)
            rank.not_before = 0
            state.put_rank(rank)
    run.version, run.not_before = job.version, 0
    if run.start_by:
        deadline = spec.schedule and spec.schedule.start_deadline
        run.start_by = run.scheduled_at + deadline if deadline else 0
    state.put_run(run)
    txn.note("run updated", job=job.name, run=run.number, version=job.version, reason="updated")


def _is_blocked(view: View, index: JobIndex, run: Run, new: Spec) -> bool:
    old, ranks = index.readable(run.version), index.of_run(run.number)
    if old is None:
        return True
    if not run.launched and (old.schedule or old.after):
        return True  # nobody chose its version
    if run.launched and (not ranks.vacant or (run.gang and ranks.filled)):
        return False
    has_shrunk = run.gang and new.instances < run.size
    asks_for_other = any(getattr(old, key) != getattr(new, key) for key in _KEYS_THAT_CAN_UNBLOCK)
    return has_shrunk or asks_for_other or bool(view.prerequisites.first_missing(old))


def _is_failing(view: View, run: Run) -> bool:
    attempts = view.state.attempts
    return bool(run.failures or run.try_failed) or any(
        rank.failures or (rank.holder and attempts[rank.holder].state == UNREACHABLE)
        for rank in _ranks(view, run)
    )


def _can_move(index: JobIndex, run: Run, new: Spec) -> bool:
    """Ranks that have run were told the run's size, and only a gang ever starts over."""
    if params.missing(new, run.params):
        return False
    if is_unstarted(run):
        return True
    if not run.gang:
        return keeps_ranks(run, new)
    is_between_tries = not (
        index.of_run(run.number).filled or run.succeeded or run.held or run.adopted
    )
    return bool(new.gang) and (run.size == new.instances or is_between_tries)


def _ranks(view: View, run: Run) -> list[Rank]:
    numbers = view.state.index.jobs[run.job].of_run(run.number).ranks
    return list(view.state.ranks_in(run.job, run.number, numbers))
