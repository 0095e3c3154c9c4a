"""What applying a job would do, found by doing it and undoing it.

The real command runs on the real records, with an agenda and effects that are thrown away. The
rollout's own `Goal` then says which tasks are out of date, so no rule is written twice.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hasched import documents
from hasched.documents.plan import differences
from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job, Run
from hasched.scheduler.batch.runs import is_queued
from hasched.scheduler.commands.job_commands import JobCommands
from hasched.scheduler.context import Context
from hasched.scheduler.jobs.jobs import Jobs
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.model import requests
from hasched.scheduler.model.state import State, key_of
from hasched.scheduler.services.goal import Goal, wanted_instances
from hasched.scheduler.tasks.attempts import Attempts
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.volumes import Volumes
from hasched.spec.job import Job as Spec
from hasched.spec.units import format_duration


def plan(context: Context, spec: Spec, now: float, *, rerun: bool = False) -> documents.Plan:
    """The caller holds the state, with no step under way."""
    state = context.state
    old = state.jobs.get(spec.name)
    changes = _differences(state, old, spec)
    outline = documents.Plan(
        job=spec.name,
        change="created" if not old else "updated" if changes else "unchanged",
        differences=changes,
    )
    runs = state.index.of_job(spec.name).runs.copy()
    with _rehearsal(context, now) as stage:
        try:
            _, answer = _commands(stage).carry_out(requests.Apply(spec.name, spec, None, rerun))
        except Conflict as refusal:
            outline.refusal = str(refusal)
            return outline
        applied = documents.AppliedJob.model_validate(answer)
        outline.change, outline.version = applied.change, applied.version
        job = state.jobs[spec.name]
        if job.batch:
            _plan_runs(outline, state, job, applied, rerun or applied.change == "created")
            outline.notes += _fate_of_open_runs(state, job, runs.values())
        elif outline.change != "unchanged":
            _plan_service(outline, stage, old, job)
        outline.notes += _hindrances(outline, stage, job)
    return outline


@contextmanager
def _rehearsal(context: Context, now: float) -> Iterator[Context]:
    state, roles = context.state, context.prerequisites.roles
    stage = Context(
        state, context.store_id, context.first_framework_id, context.epoch, context.limits, roles
    )
    stage.now, stage.prerequisites.secrets = now, context.prerequisites.secrets
    stage.prerequisites.allow_root = context.prerequisites.allow_root
    savepoint = state.savepoint()
    try:
        yield stage
    finally:
        state.roll_back(savepoint)


def _commands(stage: Context) -> JobCommands:
    launch_queue = LaunchQueue(stage)
    attempts = Attempts(stage, launch_queue)
    tasks = JobTasks(stage, attempts, Executors(stage, launch_queue))
    return JobCommands(
        stage, Jobs(stage, attempts, launch_queue), tasks, Volumes(stage, launch_queue)
    )


def _differences(state: State, old: Job | None, spec: Spec) -> list[documents.Difference]:
    before = {}
    if old:
        before = json.loads(state.versions[key_of(old.name, old.version)].spec_json)
        if old.instances != spec.instances:
            before["instances"] = old.instances  # which `scale` may have changed
    return list(differences(before, spec.normal_form()))


def _plan_service(outline: documents.Plan, stage: Context, old: Job | None, job: Job) -> None:
    goal = Goal(stage, job)
    outline.starts = max(0, goal.wanted - (wanted_instances(old) if old else 0))
    if old is None:
        return
    before = goal.index.specs[old.version]
    if isinstance(before, Spec) and old.instances not in (before.instances, job.instances):
        outline.notes.append(f"This undoes the `scale` to {old.instances:,}.")
    if job.stopped:
        return
    promoted = edit(job)
    promoted.rollout.canary = False
    outdated = Goal(stage, promoted).outdated_editions()
    for edition, tasks in goal.index.wanted.items():
        leaving = 0
        if goal.wanted < old.instances:
            ranks = map(goal.index.live.__getitem__, tasks)  # a service's `place` is its rank
            leaving = sum(map(goal.wanted.__le__, ranks))
        outline.stops += leaving
        outline.restarts += len(tasks) - leaving if edition in outdated else 0
    if outline.restarts:
        outline.canaries = goal.canaries
        _mark_restarts(outline, stage, before if isinstance(before, Spec) else None, goal)
        outline.notes += _pace(goal)
    has_addresses = goal.spec.ports or (isinstance(before, Spec) and before.ports)
    if has_addresses and goal.wanted and (outline.starts or outline.restarts or outline.stops):
        outline.dependents = list(_restarting_with(stage.state, job.name))


def _mark_restarts(
    outline: documents.Plan, stage: Context, before: Spec | None, goal: Goal
) -> None:
    causes = {
        field
        for field, value in goal.spec.launch_form.items()
        if before is None or before.launch_form[field] != value
    }
    if "data" in causes:
        causes |= {"data_base64", "data_per_rank"}
    if any(stage.prerequisites.have_moved(goal.spec, e.needs_digest) for e in goal.index.wanted):
        causes.add("needs")
    for difference in outline.differences:
        difference.restarts = difference.key.partition(".")[0] in causes
    if not any(difference.restarts for difference in outline.differences):
        outline.notes.append("The restarts are those of a rollout that is under way.")


def _pace(goal: Goal) -> Iterator[str]:
    update, name = goal.spec.update, goal.job.name
    if goal.canaries:
        first = "rank 0" if goal.canaries == 1 else f"ranks 0 to {goal.canaries - 1}"
        yield f"The canaries ({first}) go first; the rest wait for `hasched promote {name}`."
    yield (
        f"The rollout keeps to max_unavailable {update.max_unavailable} "
        f"and max_surge {update.max_surge}."
    )
    fate = "rolled back" if update.rollback and goal.job.rollout.stable_version else "overdue"
    yield f"After {format_duration(update.deadline)} with no progress, it is {fate}."


def _restarting_with(state: State, name: str) -> Iterator[str]:
    for dependent, spec in _dependents(state, name):
        has_tasks = bool(state.index.jobs[dependent.name].live)
        if has_tasks and any(need.job == name and need.restart for need in spec.needs):
            yield dependent.name


def _dependents(state: State, name: str) -> Iterator[tuple[Job, Spec]]:
    for job in filter(None, map(state.jobs.get, sorted(state.index.dependents_of(name)))):
        if isinstance(spec := state.index.jobs[job.name].specs[job.version], Spec):
            yield job, spec


def _plan_runs(
    outline: documents.Plan, state: State, job: Job, applied: documents.AppliedJob, may_run: bool
) -> None:
    index, spec, notes = state.index.jobs[job.name], state.spec_of(job), outline.notes
    if may_run and (run := index.runs.get(job.runs)):
        outline.run, outline.starts = run.number, run.size
        if is_queued(index, run):
            notes.append(f"Run {run.number} is queued until run {min(index.open_runs)} has ended.")
        if followers := [j.name for j, s in _dependents(state, job.name) if job.name in s.after]:
            notes.append(f"These jobs run after it: {', '.join(followers)}.")
    elif spec.after:
        notes.append(f"No run starts now; it runs after {', '.join(spec.after)}.")
    elif applied.next_run_at:
        notes.append(f"No run starts now; the next is at {applied.next_run_at:%Y-%m-%d %H:%M} UTC.")
    elif not job.stopped:
        notes.append("No run starts without --rerun.")


def _fate_of_open_runs(state: State, job: Job, before: Iterable[Run]) -> Iterator[str]:
    runs, is_any_kept = state.index.jobs[job.name].runs, False
    for old in before:
        if old.ended_at or old.stop_reason or old.version == job.version:
            continue
        if runs[old.number].stop_reason:
            yield f"Run {old.number} has started no task, and is stopped."
        elif runs[old.number].version == job.version:
            yield f"Run {old.number} goes on with version {job.version}."
        else:
            is_any_kept = True
    if is_any_kept:
        yield "Runs that are under way keep the version that they began with."


def _hindrances(outline: documents.Plan, stage: Context, job: Job) -> Iterator[str]:
    """What would keep the plan from being carried out at once."""
    state = stage.state
    if job.stopped:
        yield f"The job stays stopped until `hasched start {job.name}`."
    if not (outline.starts or outline.restarts):
        return
    if state.cluster.paused:
        yield "The cluster is paused, so nothing is launched or replaced until `hasched resume`."
    spec = state.spec_of(job)
    # A needed job that does not exist may be about to be applied beside this one.
    are_known = all(need.job in state.jobs for need in spec.needs)
    if (lack := stage.prerequisites.lack(spec)) and (are_known or lack.reason != "needs"):
        yield f"As things stand, no task could be launched: {lack.detail}."
