"""Gives each time in a past range one run, oldest first, and a few at a time.

A time moves from `waiting` to `running` in the commit that starts its run, so no leader starts it
twice. It stays there until the jobs after that run have ended too, so no job of the chain piles up
runs. The lists outlast the runs' own records, and tell a repeated request what has been done.
"""

from collections.abc import Iterable
from typing import NamedTuple

from hasched.proto.records_pb2 import Backfill, Job, Param, Run
from hasched.scheduler.batch import retries, runs
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model import params
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.lookup import descendants_of
from hasched.scheduler.model.state import Records
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec

# The end of a later job's run does not have this job reviewed, so it looks.
LOOK_EVERY_S = 0.5


def is_active(backfill: Backfill) -> bool:
    return bool(backfill.running or (backfill.waiting and not backfill.cancelled))


class Result(NamedTuple):
    """What the latest runs for one time came to, in a job and in those after it."""

    has_succeeded: bool
    broken: list[Run]  # those that failed or were stopped


class Chain:
    """The runs of a job and of the jobs after it, for one set of parameters."""

    def __init__(self, state: Records, name: str, given: Iterable[Param]) -> None:
        self._state = state
        self._values = params.as_dict(given)
        self.names = [name, *descendants_of(state, name)]

    def busy_times(self) -> set[float]:
        busy = set()
        for name in self.names:
            index = self._state.index.jobs[name]
            busy |= {
                run.scheduled_at
                for run in map(index.runs.__getitem__, index.open_runs)
                if params.agree(self._values, run.params)
            }
            outcomes = self._state.jobs[name].outcomes if name != self.names[0] else ()
            busy |= {outcome.scheduled_at for outcome in outcomes if not outcome.seen}
        return busy

    def most_open_runs(self) -> int:
        return max(len(self._state.index.jobs[name].open_runs) for name in self.names)

    def results(self) -> dict[float, Result]:
        """For each time of which the first job still has a run, and nothing is under way."""
        first, *later = map(self._latest_runs, self.names)
        results = {}
        for time in first.keys() - self.busy_times():
            found = [first[time], *(each[time] for each in later if time in each)]
            has_succeeded = all(run_state(run) == "succeeded" for run in found)
            results[time] = Result(has_succeeded, list(filter(retries.went_badly, found)))
        return results

    def _latest_runs(self, name: str) -> dict[float, Run]:
        """A skip counts only further down the chain, where it means that work is missing."""
        kept = self._state.index.jobs[name].runs
        return {
            run.scheduled_at: run
            for run in map(kept.__getitem__, sorted(kept))
            if params.agree(self._values, run.params)
            and not (run.skipped and name == self.names[0])
        }


def plan(state: Records, job: Job, backfill: Backfill, times: Iterable[int]) -> None:
    """Sorts the times into the lists of a new backfill, by what has been done for each."""
    chain, done = Chain(state, job.name, backfill.params), dict[float, bool]()
    for earlier in job.backfills:
        if earlier.params == backfill.params:
            done |= dict.fromkeys(earlier.succeeded, True) | dict.fromkeys(earlier.failed, False)
    done |= {time: result.has_succeeded for time, result in chain.results().items()}
    busy = chain.busy_times()
    for time in times:
        if time in busy:
            backfill.running.append(time)
        elif time not in done or _runs_again(backfill, has_succeeded=done[time]):
            backfill.waiting.append(time)
        else:
            (backfill.succeeded if done[time] else backfill.failed).append(time)


def review(txn: Transaction, job: Job, spec: Spec) -> None:
    """Changes `job`, which the caller stores."""
    for backfill in filter(is_active, job.backfills):
        if job.stopped or txn.state.cluster.tearing_down or params.missing(spec, backfill.params):
            backfill.cancelled = True
        _advance(txn, job, backfill)


def _advance(txn: Transaction, job: Job, backfill: Backfill) -> None:
    chain, limits = Chain(txn.state, job.name, backfill.params), txn.view.limits
    busy = chain.busy_times()
    results = chain.results() if not busy.issuperset(backfill.running) else None
    for time in [time for time in backfill.running if time not in busy]:
        backfill.running.remove(time)
        _record(backfill, time, (results or {}).get(time))
    while backfill.waiting and not backfill.cancelled:
        # Each time that is under way may yet give any job of the chain one more run.
        is_full = chain.most_open_runs() + len(backfill.running) >= limits.open_runs_per_job
        if is_full or len(backfill.running) >= backfill.parallelism:
            break
        results = chain.results() if results is None else results
        result = results.get(time := backfill.waiting.pop(0))
        if result and not _runs_again(backfill, has_succeeded=result.has_succeeded):
            _record(backfill, time, result)  # someone has run it meanwhile
            continue
        backfill.running.append(time)
        if time not in busy:
            _start(txn, job, backfill, time, result)
    if is_active(backfill):
        txn.work_queue.add_at(txn.now + LOOK_EVERY_S, JobSubject(job.name))


def note_mended(state: Records, name: str, backfill: Backfill) -> None:
    """Changes `backfill`: a time that failed may have been retried or triggered since."""
    if backfill.failed:
        results = Chain(state, name, backfill.params).results()
        for time in [t for t in backfill.failed if t in results and results[t].has_succeeded]:
            backfill.failed.remove(time)
            backfill.succeeded.append(time)


def _runs_again(backfill: Backfill, *, has_succeeded: bool) -> bool:
    rerun = backfill.rerun
    return rerun == Backfill.ALL or (rerun == Backfill.FAILED and not has_succeeded)


def _record(backfill: Backfill, time: int, result: Result | None) -> None:
    (backfill.succeeded if result and result.has_succeeded else backfill.failed).append(time)


def _start(txn: Transaction, job: Job, backfill: Backfill, time: int, last: Result | None) -> None:
    """A time that failed is retried where it broke, if that can still be done."""
    view = txn.view
    broken = last.broken if last and backfill.rerun == Backfill.FAILED else []
    if broken and not any(
        retries.obstacle(view, run) or runs.why_no_new_run(view, view.state.jobs[run.job])
        for run in broken
    ):
        for run in broken:
            retries.reopen(txn, run, backfill.number if run.job == job.name else 0)
    else:
        repeats = runs.latest_for(txn.state.index.jobs[job.name], backfill.params, time)
        runs.start_on_request(txn, job, time, backfill.params, repeats, backfill.number)
