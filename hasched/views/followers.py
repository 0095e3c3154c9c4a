"""The runs that one run has led to, in the jobs that come `after` its job."""

from graphlib import TopologicalSorter

from hasched import documents
from hasched.proto.records_pb2 import Job, Run
from hasched.scheduler.batch.pipelines import Join
from hasched.scheduler.batch.runs import outcome_of
from hasched.scheduler.model import params
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.lookup import descendants_of
from hasched.scheduler.model.state import Records
from hasched.spec.job import Job as Spec


def followers(state: Records, run: Run) -> list[documents.Follower]:
    """Each after its own predecessors."""
    specs = descendants_of(state, run.job)
    order = TopologicalSorter({name: s.predecessors for name, s in specs.items()}).static_order()
    runs, awaited, found = {run.job: run}, set[str](), []
    for spec in filter(None, map(specs.get, order)):
        follower = documents.Follower(
            job=spec.name, namespace=spec.namespace, run=None, state="not_started"
        )
        own = _run_after(state, spec, runs)
        is_outdated = own and own.skipped and _is_being_mended(state, own, runs, awaited)
        if own and not is_outdated:
            runs[spec.full_name] = own
            follower.run, follower.state = own.number, run_state(own)
        elif _will_start(state, spec, run, runs, awaited):
            awaited.add(spec.full_name)
            follower.state = "waiting"
        found.append(follower)
    return found


def _run_after(state: Records, spec: Spec, earlier: dict[str, Run]) -> Run | None:
    # A skip says nothing of a run that is being retried, or has succeeded since.
    causes = {
        (name, earlier[name].number, run_state(earlier[name]) == "succeeded")
        for name in spec.predecessors
        if name in earlier and earlier[name].ended_at
    }
    runs = state.index.jobs[spec.full_name].runs
    for number in sorted(runs, reverse=True):
        # A predecessor that was deleted and made again counts its runs from 1 again.
        if any(
            (cause.job, cause.run, cause.succeeded) in causes
            and runs[number].started_at >= state.jobs[cause.job].created_at
            for cause in runs[number].causes
        ):
            return runs[number]
    return None


def _is_being_mended(state: Records, skip: Run, earlier: dict[str, Run], awaited: set[str]) -> bool:
    """Whether a job whose failure led to the skip is to report again, or has just done so."""
    unseen = {outcome.job for outcome in state.jobs[skip.job].outcomes if not outcome.seen}
    going = {name for name, run in earlier.items() if not run.ended_at} | awaited | unseen
    return any(not cause.succeeded and cause.job in going for cause in skip.causes)


def _will_start(
    state: Records, spec: Spec, first: Run, earlier: dict[str, Run], awaited: set[str]
) -> bool:
    """Whether the job is sure to get a run or a skip, with no further trigger or instant."""
    join = Join(state, spec)
    outcomes = list(state.jobs[spec.full_name].outcomes)
    indexes = map(state.index.of_job, spec.predecessors)
    coming = [outcome_of(index.runs[number]) for index in indexes for number in index.open_runs]
    digest, values = params.digest(first.params), params.as_dict(first.params)
    coming += [
        Job.Outcome(
            job=name, scheduled_at=first.scheduled_at, origin=first.origin, params_digest=digest
        )
        for name in spec.predecessors
        if name in awaited
    ]
    ours = [
        outcome
        for outcome in [*outcomes, *coming]
        if outcome.job in awaited
        or (outcome.job in earlier and outcome.run == earlier[outcome.job].number)
    ]
    if not ours:
        return False
    round_ = join.round_of(ours[0])
    present = {
        each.job
        for each in [*outcomes, *coming]
        if join.round_of(each) == round_ and params.agree(values, each.params)
    }
    return present >= set(spec.predecessors) or bool(join.skipped_for(ours))
