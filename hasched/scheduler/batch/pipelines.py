"""Starts a job's runs `after` those of others.

With several predecessors, it waits for an outcome of each. If all of them descend from one job,
only outcomes that stem from the same run of that job go together, so backfills cannot mix. If
they descend from jobs that have the same schedule, those for the same time do. Otherwise the latest
of each is taken. When a predecessor fails and is run again for the same time, the others' earlier
outcomes count again. Outcomes never go together if they give one parameter different values.
"""

from collections.abc import Collection, Iterable
from itertools import chain

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Param, Run
from hasched.scheduler.batch import runs
from hasched.scheduler.model import params
from hasched.scheduler.model.lookup import jobs_before, pipeline_heads
from hasched.scheduler.model.state import Records
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec


def follow(txn: Transaction, job: Job, spec: Spec) -> None:
    """Changes `job`, which the caller stores."""
    join = Join(txn.state, spec)
    pending = [edit(outcome) for outcome in job.outcomes if outcome.job in spec.predecessors]
    deferred: list[Job.Outcome] = []
    for earlier in join.skipped_for(pending):
        causes = {cause.job: cause for cause in earlier.causes}
        repeats = [o for o in pending if o.job in causes and join.match(o, causes[o.job])]
        if not repeats:
            continue
        pending = [outcome for outcome in pending if outcome not in repeats]
        if any(map(join.is_under_way, causes.values())):
            deferred += repeats
        else:
            causes |= {outcome.job: outcome for outcome in repeats}
            _start(txn, job, causes.values(), repeats[-1].origin, earlier.params)
    rounds: dict[object, dict[str, dict[int, Job.Outcome]]] = {}  # by job, and by parameters
    for outcome in pending:
        waiting = rounds.setdefault(join.round_of(outcome), {})
        waiting.setdefault(outcome.job, {})[outcome.params_digest] = outcome
        others = [waiting.get(name, {}) for name in spec.predecessors if name != outcome.job]
        for complete in _complete_sets(outcome, others) if all(others) else ():
            _start(txn, job, complete, outcome.origin)
            for cause in complete:
                waiting[cause.job].pop(cause.params_digest, None)
    left = {id(o) for waiting in rounds.values() for of in waiting.values() for o in of.values()}
    del job.outcomes[:]
    job.outcomes.extend(outcome for outcome in pending if id(outcome) in left)
    job.outcomes.extend(deferred)
    for outcome in job.outcomes:
        outcome.seen = True


def _complete_sets(
    newest: Job.Outcome, others: list[dict[int, Job.Outcome]]
) -> list[list[Job.Outcome]]:
    """Each set has an outcome of every predecessor. One with no parameters can complete several."""
    if not others:
        return [[newest]]
    own = params.as_dict(newest.params)
    choices = [[o for o in of_job.values() if params.agree(own, o.params)] for of_job in others]
    sets, (most, *rest) = [], sorted(choices, key=len, reverse=True)
    for first in most:
        causes, values = [newest, first], own | params.as_dict(first.params)
        for outcomes in rest:
            if found := next((o for o in outcomes if params.agree(values, o.params)), None):
                causes.append(found)
                values |= params.as_dict(found.params)
        if len(causes) == 1 + len(others):
            sets.append(causes)
    return sets


def _start(
    txn: Transaction,
    job: Job,
    causes: Collection[Job.Outcome],
    origin: int,
    inherited: Iterable[Param] = (),
) -> None:
    succeeded = all(cause.succeeded for cause in causes)
    skipped = records.NO_REASON if succeeded else records.UPSTREAM_FAILED
    values = params.as_dict(chain(inherited, *(cause.params for cause in causes)))
    time = max(cause.scheduled_at for cause in causes)
    runs.start(txn, job, time, origin, skipped, causes, given=params.as_records(values))


class Join:
    """Which runs of one job's predecessors belong together."""

    def __init__(self, state: Records, spec: Spec) -> None:
        self._state = state
        self._spec = spec
        heads = pipeline_heads(state, spec) if len(spec.after) > 1 else ()
        schedules = [head.schedule if head else None for head in heads]
        calendars = {each.rhythm if each else None for each in schedules}
        self._has_one_head = len(schedules) == 1
        self._has_one_schedule = len(calendars) == 1 and None not in calendars

    def round_of(self, run: Job.Outcome | Run) -> object:
        if self._has_one_head:
            return run.origin, run.scheduled_at
        return run.scheduled_at if self._has_one_schedule else None

    def match(self, run: Job.Outcome | Run, other: Job.Outcome) -> bool:
        """Whether two runs of one predecessor are for the same work."""
        return self._work_of(run) == self._work_of(other)

    def is_under_way(self, cause: Job.Outcome) -> bool:
        """Whether another outcome for its work is sure to come, from its job or an earlier one."""
        earlier = jobs_before(self._state, cause.job) if self._has_one_head else ()
        for name in (cause.job, *(job.name for job in earlier)):
            index = self._state.index.of_job(name)
            found = map(index.runs.__getitem__, index.open_runs)
            if any(self._work_of(run)[1:] == self._work_of(cause)[1:] for run in found):
                return True
        return False

    def skipped_for(self, outcomes: list[Job.Outcome]) -> list[Run]:
        """The job's runs that were skipped for a failure which one of these outcomes repeats."""
        index, after = self._state.index.of_job(self._spec.full_name), set(self._spec.predecessors)
        if len(after) == 1 or not index.skipped_runs:
            return []
        wanted = {self._work_of(outcome) for outcome in outcomes}
        latest = {
            work: (number, cause.succeeded)
            for number in sorted(index.runs)
            for cause in index.runs[number].causes
            if (work := self._work_of(cause)) in wanted
        }
        numbers = sorted({number for number, succeeded in latest.values() if not succeeded})
        skipped = (index.runs[number] for number in numbers)
        return [run for run in skipped if {cause.job for cause in run.causes} == after]

    def _work_of(self, run: Job.Outcome | Run) -> tuple[object, ...]:
        digest = params.digest(run.params) if isinstance(run, Run) else run.params_digest
        return run.job, run.scheduled_at, self.round_of(run), digest
