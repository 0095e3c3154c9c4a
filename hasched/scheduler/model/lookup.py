"""Finds the records that users name, and follows `after` and `needs` from job to job."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

from hasched.errors import NotFound
from hasched.proto.records_pb2 import Attempt, Job, Run
from hasched.scheduler.model.lifecycle import run_state
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.model.task_groups import as_task, split_member_id
from hasched.scheduler.model.task_ids import RankId, rank_of
from hasched.spec.job import Job as Spec


def find_job(state: Records, name: str) -> Job:
    if job := state.jobs.get(name):
        return job
    if task := state.attempts.get(name):
        raise NotFound(f"{name!r} is a task, not a job; its job is {task.job!r}")
    if expired := state.expired_jobs.get(name):
        outcome = run_state(expired.run)
        verb = "was " if outcome in ("skipped", "stopped") else ""
        raise NotFound(
            f"job {name!r} has expired; its last run {verb}{outcome} at "
            f"{datetime.fromtimestamp(expired.run.ended_at, UTC):%Y-%m-%d %H:%M} UTC. "
            "Applying its file brings it back, and runs it only with --rerun"
        )
    raise NotFound(f"there is no job named {name!r}")


def find_run(state: Records, name: str, number: int) -> Run:
    if run := state.runs.get(key_of(find_job(state, name).name, number)):
        return run
    raise NotFound(f"job {name!r} has no run {number}")


def find_attempt(state: Records, name: str) -> Attempt:
    if attempt := state.attempts.get(name):
        return attempt
    if attempt := attempt_of_member(state, name):
        member = next((each.member for each in attempt.members if each.id == name), None)
        member = member or (split_member_id(name) or ("", ""))[1]
        raise NotFound(f"{name!r} is not a task, but ran as {member!r} in the task {attempt.id}")
    if name in state.jobs:
        raise NotFound(f"{name!r} is a job, not a task; `hasched status {name}` lists its tasks")
    raise NotFound(f"there is no task with the ID {name!r}")


def find_task_or_member(state: Records, name: str) -> Attempt:
    """For reading: it also takes the ID of one launch of an init step or a sidecar."""
    if attempt := attempt_of_member(state, name):
        for member in (each for each in attempt.members if each.id == name):
            return as_task(attempt, member)
    return find_attempt(state, name)


def attempt_of_member(state: Records, task_id: str) -> Attempt | None:
    if (attempt_id := state.index.foreign_members.get(task_id)) is None:
        attempt_id = parts[0] if (parts := split_member_id(task_id)) else None
    return state.attempts.get(attempt_id) if attempt_id else None


def rank_of_task(state: Records, task_id: str) -> RankId | None:
    """Only its record says whose a migrated task is. Only its ID says that of a stray."""
    attempt = state.attempts.get(task_id) or attempt_of_member(state, task_id)
    if attempt and attempt.job:
        return RankId(attempt.job, attempt.run, attempt.rank)
    return rank_of(task_id)


def job_with(state: Records, task_or_volume_id: str) -> str | None:
    if volume := state.volumes.get(task_or_volume_id):
        return volume.job
    return rank.job if (rank := rank_of_task(state, task_or_volume_id)) else None


def dependents_of(state: Records, name: str) -> list[Spec]:
    """The present specs of the jobs that name this one in `after` or `needs`, or lately did."""
    return list(filter(None, map(state.current_spec, sorted(state.index.dependents_of(name)))))


def followers_of(state: Records, name: str) -> dict[str, Spec]:
    """The jobs that name this one in `after`."""
    specs = (spec for spec in dependents_of(state, name) if name in spec.predecessors)
    return {spec.full_name: spec for spec in specs if not state.jobs[spec.full_name].deleting}


def descendants_of(state: Records, name: str) -> dict[str, Spec]:
    """The jobs that come after this one, however far down the chain."""
    specs: dict[str, Spec] = {}
    names = [name]
    while names:
        later = followers_of(state, names.pop())
        names += [each for each in later if each not in specs]
        specs |= later
    return specs


def jobs_before(state: Records, name: str) -> Iterator[Job]:
    """All that `after` leads back to."""
    names, seen = [name], {name}
    while names:
        spec = state.current_spec(names.pop())
        for earlier in spec.predecessors if spec else ():
            if earlier not in seen and (job := state.jobs.get(earlier)):
                seen.add(earlier)
                names.append(earlier)
                yield job


def pipeline_heads(state: Records, spec: Spec) -> Iterator[Spec | None]:
    """The jobs at which the `after` chains to this one begin, in order. None for a missing job."""
    names, seen = spec.predecessors[::-1], set()
    while names:
        if (name := names.pop()) in seen:
            continue
        seen.add(name)
        if (earlier := state.current_spec(name)) and earlier.after:
            names += reversed(earlier.predecessors)
        else:
            yield earlier


def scheduled_head(state: Records, spec: Spec) -> Spec | None:
    """The job if it has a schedule, or else the first with one that its `after` leads back to."""
    heads = pipeline_heads(state, spec) if spec.after else [spec]
    return next((head for head in heads if head and head.schedule), None)


def timezone_of(state: Records, spec: Spec) -> tzinfo:
    head = scheduled_head(state, spec)
    return head.schedule.zone if head and head.schedule else UTC


def users_of_secret(state: Records, name: str) -> list[str]:
    """The jobs that name the secret in a version of which they may launch another task."""
    users = set()
    for job_name, version in state.index.secrets.named_by.of(name):
        if (job := state.jobs.get(job_name)) and not job.deleting:
            index = state.index.jobs[job_name]
            in_use = {job.version, job.rollout.stable_version}
            in_use.update(revision.version for revision in index.wanted)
            in_use.update(index.runs[number].version for number in index.open_runs)
            if version in in_use:
                users.add(job_name)
    return sorted(users)
