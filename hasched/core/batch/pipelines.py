"""Starts a job's runs `after` those of others.

With several predecessors, it waits for an outcome of each. If all of them descend from one job,
only outcomes that stem from the same run of that job go together, so backfills cannot mix.
Otherwise the latest of each is taken.
"""

from hasched.core.batch.runs import Runs
from hasched.core.state import State
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job
from hasched.spec.job import Job as Spec


def follow(state: State, runs: Runs, job: Job, spec: Spec) -> None:
    """Changes `job`, which the caller stores."""
    has_one_head = len(spec.after) > 1 and len(_heads(state, spec)) == 1
    rounds: dict[int, dict[str, Job.Outcome]] = {}
    for stored in job.outcomes:
        if stored.job not in spec.after:
            continue
        outcome = Job.Outcome()
        outcome.CopyFrom(stored)
        key = outcome.origin if has_one_head else 0
        outcomes = rounds.setdefault(key, {})
        outcomes[outcome.job] = outcome
        if outcomes.keys() == set(spec.after):
            succeeded = all(each.succeeded for each in rounds.pop(key).values())
            scheduled_at = max(each.scheduled_at for each in outcomes.values())
            skipped = records.NO_REASON if succeeded else records.UPSTREAM_FAILED
            runs.start(job, scheduled_at, outcome.origin, skipped)
    del job.outcomes[:]
    job.outcomes.extend(outcome for outcomes in rounds.values() for outcome in outcomes.values())


def _heads(state: State, spec: Spec) -> list[str]:
    """The jobs at which the chains that lead to this one begin."""
    heads, names, seen = [], list(spec.after), set(spec.after)
    while names:
        job = state.jobs.get(name := names.pop())
        earlier = state.index.jobs[name].specs[job.version] if job else None
        if isinstance(earlier, Spec) and earlier.after:
            names += [each for each in earlier.after if each not in seen]
            seen.update(earlier.after)
        else:
            heads.append(name)
    return heads
