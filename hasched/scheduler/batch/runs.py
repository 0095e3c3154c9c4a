"""Starts, skips, advances and ends the runs of batch jobs."""

from collections.abc import Iterable
from functools import partial

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import reason_name
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Param, Rank, Reason, Run
from hasched.scheduler.model import params, rank_blocks
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

_COUNTED = (records.NO_REASON, records.UPSTREAM_FAILED)


def is_queued(index: JobIndex, run: Run) -> bool:
    """Unless a schedule allows overlap, its job's runs go one at a time, however they began.

    Only the runs of one backfill go side by side, as many as its user has asked for.
    """
    schedule = (spec := index.readable(run.version)) and spec.schedule
    return bool(schedule and schedule.overlap != "allow") and any(
        _place_in_line(other) < _place_in_line(run) and not 0 < run.backfill == other.backfill
        for other in map(index.runs.__getitem__, index.open_runs)
    )


def in_line(index: JobIndex) -> list[Run]:
    """The open runs, in the order in which they were started or retried."""
    return sorted(map(index.runs.__getitem__, index.open_runs), key=_place_in_line)


def _place_in_line(run: Run) -> tuple[int, int]:
    return run.behind_run or run.number, run.turn


def latest_run(index: JobIndex) -> Run | None:
    """The runs that the job's own schedule or a `stop` skipped do not count."""
    return next((run for run in index.newest_runs() if run.skipped in _COUNTED), None)


def latest_for(index: JobIndex, given: Iterable[Param], at: float | None = None) -> Run | None:
    """The latest run with these parameters: for that time, or else of those that count."""
    values = params.as_dict(given)
    alike = (run for run in index.newest_runs() if params.as_dict(run.params) == values)
    if at is None:
        return next((run for run in alike if run.skipped in _COUNTED), None)
    return next((run for run in alike if run.scheduled_at == at), None)


def repeated_by(index: JobIndex, run: Run) -> Run | None:
    """A later run for the same time and parameters, which has taken over an ended run's work."""

    def is_repeat(later: Run) -> bool:
        if (later.scheduled_at, later.params) != (run.scheduled_at, run.params):
            return False
        # With no time, only a run that is triggered after the end, for the same causes, is one.
        is_triggered_again = later.started_at >= run.ended_at and later.causes == run.causes
        return bool(run.scheduled_at) or is_triggered_again

    later = (each for each in index.newest_runs() if each.number > run.number)
    real = (each for each in later if each.launched or each.succeeded or not each.ended_at)
    return next(filter(is_repeat, real), None)


def outcome_of(run: Run) -> Job.Outcome:
    outcome = Job.Outcome(job=run.job, run=run.number, succeeded=run_state(run) == "succeeded")
    outcome.scheduled_at, outcome.origin = run.scheduled_at, run.origin
    outcome.params.extend(run.params)
    outcome.params_digest = params.digest(run.params)
    return outcome


def why_no_new_run(view: View, job: Job) -> Reason.ValueType:
    if job.stopped or job.deleting or view.state.cluster.tearing_down:
        return records.JOB_STOPPED
    is_full = len(view.state.index.jobs[job.name].open_runs) >= view.limits.open_runs_per_job
    return records.TOO_MANY_RUNS if is_full else records.NO_REASON


def new_run(view: View, job: Job, number: int, version: int) -> Run:
    spec = view.state.spec(job.name, version)
    run = Run(job=job.name, number=number, version=version, size=spec.instances)
    run.started_at, run.gang, run.origin = view.now, bool(spec.gang), 0 if spec.after else number
    return run


def start(
    txn: Transaction,
    job: Job,
    scheduled_at: float = 0,
    origin: int | None = None,
    skipped: Reason.ValueType = records.NO_REASON,
    causes: Iterable[Job.Outcome] = (),
    start_by: float = 0,
    given: Iterable[Param] = (),
    backfill: int = 0,
) -> Run:
    """Records a run, which ends at once if skipped. Changes `job`, which the caller stores."""
    job.runs += 1
    run = new_run(txn.view, job, job.runs, job.version)
    run.scheduled_at, run.skipped = scheduled_at, skipped or why_no_new_run(txn.view, job)
    run.causes.extend(causes)
    for cause in run.causes:
        del cause.params[:]  # the run has them
    run.params.extend(given)
    run.start_by, run.backfill = start_by, backfill
    if origin is not None:
        run.origin = origin
    if run.skipped:
        run.size = 0
        _end(txn, run)
    else:
        txn.state.put_run(run)
    txn.review_job(job.name)
    return run


def start_on_request(
    txn: Transaction,
    job: Job,
    at: float,
    given: Iterable[Param],
    repeats: Run | None,
    backfill: int = 0,
) -> Run:
    """The run takes the place in its chain of the run that it repeats. Changes `job`."""
    # A chain's head is the origin of its own runs, so all that follows it runs afresh.
    origin = repeats.origin if repeats and txn.state.spec(job.name, job.version).after else None
    causes = repeats.causes if repeats else ()
    return start(txn, job, at, origin, causes=causes, given=given, backfill=backfill)


def skip(txn: Transaction, run: Run, reason: Reason.ValueType) -> None:
    """Ends an open run that has no rank, and of which no task has started."""
    run = edit(run)
    rank_blocks.clear(txn.state, run)
    run.skipped, run.size, run.opened = reason, 0, 0
    _end(txn, run)


def stop(txn: Transaction, run: Run, reason: Reason.ValueType) -> None:
    """The caller must also report that the job's goal has changed."""
    if not run.ended_at and not run.stop_reason:
        run = edit(run)
        run.stop_reason = reason
        txn.state.put_run(run)


def stop_all(txn: Transaction, name: str, reason: Reason.ValueType) -> None:
    index = txn.state.index.jobs[name]
    for number in list(index.open_runs):
        stop(txn, index.runs[number], reason)


def advance(txn: Transaction, index: JobIndex, run: Run) -> None:
    """Opens as many of the run's ranks as may be open, or ends the run when none is left."""
    ranks, most = index.of_run(run.number), run.size - run.opened
    if run.stop_reason or not most:
        if not ranks.ranks:
            _end(txn, edit(run))
        return
    if is_queued(index, run):
        return
    if not run.gang:
        in_parallel = (index.spec(run.version).parallelism or run.size) - len(ranks.ranks)
        most = min(most, in_parallel, txn.view.limits.vacant_ranks_per_run - len(ranks.vacant))
    if most > 0:
        _open_ranks(txn, edit(run), most)


def tell_followers(txn: Transaction, run: Run) -> None:
    """Called in the commit that ends the run, so that each follower hears of it exactly once."""
    limits = txn.view.limits
    for name in txn.state.index.dependents_of(run.job):
        if (spec := txn.state.current_spec(name)) and run.job in spec.predecessors:
            follower = edit(txn.state.jobs[name])
            follower.outcomes.append(outcome_of(run))
            while (
                len(follower.outcomes) > limits.outcomes_per_job
                or sum(map(Job.Outcome.ByteSize, follower.outcomes)) > limits.outcome_bytes_per_job
            ):
                txn.note("too many unmatched runs; forgot one", alarming=True, job=name)
                del follower.outcomes[0]
            txn.state.put_job(follower)
            txn.review_job(name)


def _open_ranks(txn: Transaction, run: Run, most: int) -> None:
    before = run.opened
    numbers = rank_blocks.take_next(txn.state, run, most) if run.listed else _take_next(run, most)
    for number in numbers:
        rank = Rank(job=run.job, run=run.number, index=number, attempts=run.earlier_attempts)
        txn.state.put_rank(rank)
        txn.work_queue.add(RankId(run.job, run.number, number))
    if run.opened - before > len(numbers):
        txn.review_job(run.job)  # it has passed over some ranks, so the run may be over
    txn.state.put_run(run)


def _take_next(run: Run, most: int) -> list[int]:
    """The next ranks that have never had a record. Changes `run`."""
    adopted, taken = set(run.adopted), list[int]()
    while run.opened < run.size and (len(taken) < most or run.opened in adopted):
        if run.opened in adopted:
            adopted.remove(run.opened)
        else:
            taken.append(run.opened)
        run.opened += 1
    run.adopted[:] = sorted(adopted)
    return taken


def _end(txn: Transaction, run: Run) -> None:
    run.ended_at, run.start_by = txn.now, 0
    txn.state.put_run(run)
    note = partial(txn.note, job=run.job, run=run.number)
    if run.skipped:
        note("run skipped", reason=reason_name(run.skipped))
    else:
        reason = reason_name(run.stop_reason)
        note("run ended", succeeded=run.succeeded, failed=run.failed, reason=reason)
    tell_followers(txn, run)
