"""Refuses to take a job away from the jobs that depend on it."""

from hasched.core.batch.pipelines import current_spec, followers_of
from hasched.core.services.goal import wanted_instances
from hasched.core.state import State
from hasched.core.views import words
from hasched.errors import Conflict
from hasched.proto.records_pb2 import Job
from hasched.spec.job import Job as Spec


def refuse_deletion(state: State, job: Job) -> None:
    if job.deleting:
        return
    if job.batch:
        _refuse(job, "is named in `after` by", list(followers_of(state, job.name)), "delete")
    else:
        _refuse(job, "is needed by", [each.name for each in _needing(state, job.name)], "delete")


def refuse_stop(state: State, job: Job) -> None:
    """A stopped batch job's followers record skips, so only a service is protected."""
    if not job.batch and wanted_instances(job):
        active = [
            each.name
            for each in _needing(state, job.name)
            if (not each.stopped if each.batch else wanted_instances(each))
        ]
        _refuse(job, "is needed by", active, "stop")


def _needing(state: State, name: str) -> list[Job]:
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
            found.append(job)
    return found


def _refuse(job: Job, relation: str, names: list[str], action: str) -> None:
    if names:
        raise Conflict(
            f"job {job.name!r} {relation} {words.listed([repr(name) for name in names])}; "
            f"change or {action} {'that job' if len(names) == 1 else 'those jobs'} first, "
            "or use --force"
        )
