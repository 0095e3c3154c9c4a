"""Moves a batch job's stuck runs to its present version, so that an edit can get them going.

A run that is going well keeps its version. A task that is live is never restarted.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Job, Rank, Run
from hasched.scheduler.context import Context
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.state import rank_key
from hasched.spec.job import Job as Spec

# The keys that decide whether, where and how soon a task can be launched.
_REQUIREMENTS = (
    "resources",
    "ports",
    "role",
    "user",
    "secrets",
    "needs",
    "constraints",
    "placement",
    "priority",
    "container",
    "executor",
    "gang",
    "timeout",
)


def stuck_runs(context: Context, job: Job, *, failing: bool) -> list[Run]:
    """The open runs of other versions that cannot launch a task, and with `failing` those that
    retry a rank or have lost touch with one.
    """
    index = context.state.index.jobs[job.name]
    new, runs = index.spec(job.version), (index.runs[n] for n in sorted(index.open_runs))
    return [
        run
        for run in runs
        if run.version != job.version
        and not run.stop_reason
        and _can_move(index, run, new)
        and (_is_blocked(context, index, run, new) or (failing and _is_failing(context, run)))
    ]


def is_unstarted(run: Run) -> bool:
    return not (run.launched or run.held or run.adopted)


def move(context: Context, job: Job, run: Run) -> None:
    """The caller has the job reconsidered."""
    state, run = context.state, edit(run)
    spec = state.spec_of(job)
    if unstarted := is_unstarted(run):
        run.size, run.gang, run.opened = spec.instances, bool(spec.gang), 0
    elif run.gang:
        run.size, run.opened = spec.instances, min(run.opened, spec.instances)
    for rank in _ranks(context, run):
        if unstarted or rank.index >= run.size:
            state.delete_rank(rank)
        elif rank.not_before > context.now:
            rank = edit(rank)
            rank.not_before = 0
            state.put_rank(rank)
    run.version, run.not_before = job.version, 0
    state.put_run(run)
    context.note("run updated", job=job.name, run=run.number, version=job.version, reason="updated")


def _is_blocked(context: Context, index: JobIndex, run: Run, new: Spec) -> bool:
    old, ranks = index.specs[run.version], index.of_run(run.number)
    if not isinstance(old, Spec):
        return True
    if not run.launched and (old.schedule or old.after):
        return True  # nobody chose its version
    if run.launched and (not ranks.vacant or (run.gang and ranks.held)):
        return False
    has_shrunk = run.gang and new.instances < run.size
    asks_for_other = any(getattr(old, key) != getattr(new, key) for key in _REQUIREMENTS)
    return has_shrunk or asks_for_other or bool(context.prerequisites.lack(old))


def _is_failing(context: Context, run: Run) -> bool:
    attempts = context.state.attempts
    return bool(run.failures or run.try_failed) or any(
        rank.failures or (rank.holder and attempts[rank.holder].state == UNREACHABLE)
        for rank in _ranks(context, run)
    )


def _can_move(index: JobIndex, run: Run, new: Spec) -> bool:
    """Ranks that have run were told the run's size, and only a gang ever starts over."""
    if is_unstarted(run):
        return True
    if run.gang != bool(new.gang):
        return False
    if run.size == new.instances:
        return True
    if run.gang:
        return not (index.of_run(run.number).held or run.succeeded or run.held or run.adopted)
    return not new.data_per_rank


def _ranks(context: Context, run: Run) -> list[Rank]:
    numbers = context.state.index.jobs[run.job].of_run(run.number).ranks
    return [context.state.ranks[rank_key(run.job, run.number, number)] for number in numbers]
