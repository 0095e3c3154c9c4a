"""Starts a job's runs `after` those of others.

With several predecessors, it waits for an outcome of each. If all of them descend from one job,
only outcomes that stem from the same run of that job go together, so backfills cannot mix. If
they descend from jobs that have the same schedule, those for the same time do. Otherwise the latest
of each is taken. When a predecessor fails and is run again for the same time, the others' earlier
outcomes count again.
"""

from collections.abc import Collection

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Run
from hasched.scheduler.batch import runs
from hasched.scheduler.model.lookup import pipeline_heads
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
        if any(join.has_open_run(name, cause) for name, cause in causes.items()):
            deferred += repeats
        else:
            causes |= {outcome.job: outcome for outcome in repeats}
            _start(txn, job, causes.values(), repeats[-1].origin)
    rounds: dict[object, dict[str, Job.Outcome]] = {}
    for outcome in pending:
        outcomes = rounds.setdefault(key := join.round_of(outcome), {})
        outcomes[outcome.job] = outcome
        if outcomes.keys() == set(spec.predecessors):
            _start(txn, job, rounds.pop(key).values(), outcome.origin)
    del job.outcomes[:]
    job.outcomes.extend(outcome for outcomes in rounds.values() for outcome in outcomes.values())
    job.outcomes.extend(deferred)


def _start(txn: Transaction, job: Job, causes: Collection[Job.Outcome], origin: int) -> None:
    succeeded = all(cause.succeeded for cause in causes)
    skipped = records.NO_REASON if succeeded else records.UPSTREAM_FAILED
    runs.start(txn, job, max(cause.scheduled_at for cause in causes), origin, skipped, causes)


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

    def has_open_run(self, name: str, like: Job.Outcome) -> bool:
        index = self._state.index.of_job(name)
        return any(self.match(index.runs[number], like) for number in index.open_runs)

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

    def _work_of(self, run: Job.Outcome | Run) -> object:
        return run.job, run.scheduled_at, self.round_of(run)
