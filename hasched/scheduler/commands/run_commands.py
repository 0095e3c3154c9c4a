"""Commands that mend a run: `retry` and `mark-succeeded`."""

from datetime import UTC, datetime

from hasched.errors import Conflict, InvalidInput
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.ha.tasks.owner import TaskOwner
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Rank, Run
from hasched.scheduler.batch import retries, runs
from hasched.scheduler.commands import admission, stored_format, task_commands
from hasched.scheduler.jobs import jobs
from hasched.scheduler.model import params, rank_blocks, requests
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import run_state, shown_state
from hasched.scheduler.model.lookup import descendants_of, find_job, find_run
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import rank_of
from hasched.scheduler.tasks import attempts
from hasched.scheduler.transaction import Transaction

MAX_RUNS_NAMED = 5
MAX_OPEN_RANKS_MARKED = 2_000  # each is a record to change in this one step


def carry_out(txn: Transaction, owner: TaskOwner, command: requests.RunCommand) -> Run:
    job = find_job(txn.state, command.job)
    admission.check_has_runs(job)
    run = find_run(txn.state, job.name, command.run) if command.run else None
    index = txn.state.index.jobs[job.name]
    if isinstance(command, requests.Retry):
        return _retry(txn, job, run or _run_to_retry(job, index))
    return _mark(txn, owner, run or _run_to_mark(job, index), command.ranks)


def _latest_run(job: Job, index: JobIndex) -> Run:
    if run := runs.latest_run(index):
        return run
    raise Conflict(f"job {job.name!r} has had no run; `hasched trigger {job.name}` starts one")


def _run_to_retry(job: Job, index: JobIndex) -> Run:
    """The latest run. Runs with other parameters do not hide one that failed."""
    latest = _latest_run(job, index)
    real = (run for run in reversed(list(index.newest_runs())) if not run.skipped)
    last_of_each = {params.digest(run.params): run for run in real}.values()
    failed = [
        run
        for run in last_of_each
        if run_state(run) == "failed" or (run.retry_count and not run.ended_at)
    ]
    if len(last_of_each) < 2 or not failed:
        return latest
    if len(failed) > 1:
        raise Conflict(
            f"runs of {job.name!r} with different parameters have failed ({_numbers(failed)}); "
            "name one with --run"
        )
    return failed[0]


def _retry(txn: Transaction, job: Job, run: Run) -> Run:
    name = f"run {run.number} of {job.name!r}"
    if not retries.went_badly(run):
        raise Conflict(f"{name} {_why_nothing_to_retry(txn.state, run)}")
    admission.check_may_run(txn.view, job)
    if cause := retries.obstacle(txn.view, run):
        later = runs.repeated_by(txn.state.index.jobs[job.name], run)
        step = f"see `hasched runs {job.name}`" if later else f"{_trigger(run)} runs every rank"
        raise Conflict(f"{name} cannot be retried: {cause}; {step}")
    stored_format.require_format_2(txn, "a retry")
    return retries.reopen(txn, run)


def _why_nothing_to_retry(state: Records, run: Run) -> str:
    if run.skipped:
        if cause := _failure_before(state, run):
            return f"was skipped, since an earlier job went wrong; {_retry_of(cause)} mends both"
        return f"was skipped, so no rank has failed; {_trigger(run)} runs it"
    if not run.ended_at:
        verb = "is being retried already" if run.retry_count else "has not ended"
        said = "is still being stopped" if run.stop_reason else verb
    elif later := _failure_after(state, run):
        return f"has succeeded; its chain broke further on, which {_retry_of(later)} mends"
    else:
        said = "has succeeded"
    index = state.index.jobs[run.job]
    broken = filter(retries.went_badly, index.runs.values())
    others = [each for each in broken if not runs.repeated_by(index, each)]
    return said + (f"; --run names one that went wrong ({_numbers(others)})" if others else "")


def _failure_before(state: Records, run: Run) -> Run | None:
    """The run whose failure led to this skip."""
    while run.skipped == records.UPSTREAM_FAILED:
        causes = (state.index.of_job(cause.job).runs.get(cause.run) for cause in run.causes)
        older = (each for each in causes if each and each.started_at <= run.started_at)
        if not (found := next((r for r in older if r.skipped or retries.went_badly(r)), None)):
            return None
        run = found
    return None if run.skipped else run


def _failure_after(state: Records, run: Run) -> Run | None:
    work = run.origin, run.scheduled_at
    for index in map(state.index.of_job, descendants_of(state, run.job)):
        last = next((r for r in index.newest_runs() if (r.origin, r.scheduled_at) == work), None)
        if last and retries.went_badly(last):
            return last
    return None


def _run_to_mark(job: Job, index: JobIndex) -> Run:
    if len(held := index.held_runs()) > 1:
        raise Conflict(f"runs {_numbers(held)} of {job.name!r} are held; name one with --run")
    return held[0] if held else _latest_run(job, index)


def _mark(txn: Transaction, owner: TaskOwner, run: Run, numbers: tuple[int, ...]) -> Run:
    """A rank that has succeeded already is left as it is."""
    state, name, named = txn.state, f"run {run.number} of {run.job!r}", set(numbers)
    if run.skipped:
        raise Conflict(f"{name} was skipped, so it has no ranks")
    if max(named) >= run.size:
        raise InvalidInput(f"{name} has the ranks 0 to {run.size - 1}, and no rank {max(named)}")
    if run.gang and len(named) < run.size:
        raise Conflict(f"{name} is a gang, which succeeds as a whole; name 0-{run.size - 1}")
    if run.succeeded == run.size:
        return run
    opened = _open_ranks_to_mark(state, run, named)
    unfinished = None if run.gang else rank_blocks.unfinished(state, run)
    if unfinished is None and not run.gang and len(opened) < len(named):
        raise Conflict(f"in {name}, only open ranks can be marked, as {retries.UNKNOWN_RANKS}")
    stored_format.require_format_2(txn, "a rank that is marked as succeeded")
    for rank in opened:
        state.delete_rank(rank)
        if rank.holder:
            attempts.stop(txn, state.attempts[rank.holder], records.ABANDONED)
            task_commands.abandon(txn, owner, state.attempts[rank.holder])
    run, closed = edit(run), rank_blocks.as_set(named, run.size)
    gained = len(opened) + (unfinished.ranks & closed if unfinished else 0).bit_count()
    run.marked += run.size - run.succeeded if run.gang else gained
    run.ClearField("start_by")
    if run.gang:
        run.succeeded = run.opened = run.size
        run.ClearField("disbanding")
    else:
        run.succeeded += len(opened)
    if unfinished:
        retries.count_successes(txn, run, unfinished, closed)
    else:
        retries.settle(txn, run)
    jobs.goal_changed(txn, run.job)
    return run


def _open_ranks_to_mark(state: Records, run: Run, named: set[int]) -> list[Rank]:
    """Refuses a rank whose task is known to be there: that task will give its own result."""
    numbers = sorted(named.intersection(state.index.jobs[run.job].of_run(run.number).ranks))
    if len(numbers) > MAX_OPEN_RANKS_MARKED:
        raise InvalidInput(
            f"{len(numbers):,} of these ranks are open, and one request marks at most "
            f"{MAX_OPEN_RANKS_MARKED:,} such; name fewer at a time"
        )
    ranks = list(state.ranks_in(run.job, run.number, numbers))
    for task in (state.attempts[rank.holder] for rank in ranks if rank.holder):
        if task.state != UNREACHABLE:
            raise Conflict(
                f"rank {task.rank} has the task {task.id}, which is {shown_state(task)}; "
                "wait until Mesos has said what became of it"
            )
    for task_id in state.index.strays_of(run.job, run.number):
        rank = rank_of(task_id)
        if rank and rank.rank in named and not state.strays[task_id].unreachable_at:
            raise Conflict(
                f"rank {rank.rank} is still running, as the stray {task_id}; "
                "`hasched strays adopt` keeps it"
            )
    return ranks


def _numbers(found: list[Run]) -> str:
    numbers = sorted(run.number for run in found)
    return ", ".join(map(str, numbers[-MAX_RUNS_NAMED:])) + (
        f" and {len(numbers) - MAX_RUNS_NAMED} earlier" if len(numbers) > MAX_RUNS_NAMED else ""
    )


def _retry_of(run: Run) -> str:
    return f"`hasched retry {run.job} --run {run.number}`"


def _trigger(run: Run) -> str:
    time = datetime.fromtimestamp(run.scheduled_at, UTC)
    at = f" --at {time:%Y-%m-%dT%H:%M:%SZ}" if run.scheduled_at else ""
    given = "".join(f" --param {param.name}=VALUE" for param in run.params)
    return f"`hasched trigger {run.job}{at}{given}`"
