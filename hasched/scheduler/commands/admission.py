"""Refuses to delete a job that other jobs depend on."""

from hasched.errors import Conflict
from hasched.proto.records_pb2 import Job
from hasched.scheduler.batch.pipelines import current_spec, followers_of
from hasched.scheduler.model.state import State
from hasched.spec.job import Job as Spec
from hasched.views import words


def refuse_deletion(state: State, job: Job) -> None:
    names = list(followers_of(state, job.name)) if job.batch else _needing(state, job.name)
    if names and not job.deleting:
        relation = "is named in `after` by" if job.batch else "is needed by"
        raise Conflict(
            f"job {job.name!r} {relation} {words.listed([repr(name) for name in names])}; "
            f"change or delete {'that job' if len(names) == 1 else 'those jobs'} first, "
            "or use --force"
        )


def _needing(state: State, name: str) -> list[str]:
    """The jobs that need the service and may launch another task."""
    found = []
    for job in filter(None, map(state.jobs.get, sorted(state.index.dependents_of(name)))):
        index, spec = state.index.jobs[job.name], current_spec(state, job.name)
        specs = [index.specs.get(index.runs[number].version) for number in index.open_runs]
        specs += [index.specs.get(edition.version) for edition in index.wanted]
        if spec and (not job.batch or spec.schedule or spec.after):
            specs.append(spec)
        needs = (need.job for each in specs if isinstance(each, Spec) for need in each.needs)
        if name in needs and not job.deleting:
            found.append(job.name)
    return found
