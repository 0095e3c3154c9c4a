"""What applying a job would do, as the scheduler's dry run of the real command shows it."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import cast

from hasched import documents
from hasched.documents.plan import differences
from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Job, Run
from hasched.scheduler.batch import runs
from hasched.scheduler.model import permissions, requests
from hasched.scheduler.model.lookup import dependents_of, followers_of
from hasched.scheduler.model.requests import Applied, Result
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.preemption.forecast import Foresee
from hasched.scheduler.services import rollouts
from hasched.scheduler.services.goal import Goal, wanted_instances
from hasched.scheduler.tasks import members, volume_growth
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.units import format_duration
from hasched.views import timing, words
from hasched.views.agent_list import AgentList
from hasched.views.forecast import add_forecast
from hasched.views.jobs import job_status
from hasched.views.visibility import MayRead, no_other
from hasched.views.why.members import stopped_ranks_words

DryRun = Callable[[requests.Apply], AbstractContextManager[tuple[View, Result, Foresee]]]


def plan(
    state: Records,
    dry_run: DryRun,
    spec: Spec,
    *,
    rerun: bool = False,
    confined: bool = False,
    agent_list: AgentList | None = None,
    may_read: MayRead = no_other,
) -> documents.Plan:
    """`agent_list` is needed only while some task is preemptible."""
    name = spec.full_name
    command = requests.Apply(name, spec, rerun=rerun, confined=confined)
    spec = permissions.with_defaults(state, spec)
    old, old_runs = state.jobs.get(name), list(state.index.of_job(name).runs.values())
    before = json.loads(state.versions[key_of(old.name, old.version)].spec_json) if old else {}
    if old and old.instances != spec.instances:
        before["instances"] = old.instances  # which `scale` may have changed
    has_expired = name in state.expired_jobs
    changes = list(differences(before, spec.normal_form()))
    outline = documents.Plan(
        job=spec.name, namespace=spec.namespace, change="created", differences=changes
    )
    try:
        with dry_run(command) as (view, result, foresee):
            job, outline.change, _ = cast(Applied, result)
            outline.version = job.version
            if job.batch:
                _plan_runs(outline, view, job, rerun or outline.change == "created")
                outline.notes += timing.on_applying(view, job, old, has_expired)
                outline.notes += _fate_of_open_runs(view.state, job, old_runs)
            elif outline.change != "unchanged":
                _plan_service(outline, Goal(view, job), view, old)
            outline.notes += _hindrances(outline, view, job)
            # Last, since it stops the victims in the records that are then rolled back.
            if outline.change != "unchanged" or outline.starts:
                add_forecast(outline, view, foresee, agent_list, may_read)
    except Conflict as refusal:
        outline.change = "created" if not old else "updated" if changes else "unchanged"
        outline.refusal = str(refusal)
    return outline


def _plan_service(outline: documents.Plan, goal: Goal, view: View, old: Job | None) -> None:
    outline.starts = max(0, goal.wanted - (wanted_instances(old) if old else 0))
    outline.notes += _of_members(view, goal, old)
    if old is None:
        return
    job, before = edit(goal.job), goal.index.readable(old.version)
    if before and old.instances not in (before.instances, job.instances):
        outline.notes.append(f"This undoes the `scale` to {old.instances:,}.")
    if job.stopped:
        return
    job.rollout.canary = False  # to count the restarts that follow `promote` too
    outdated = Goal(view, job).outdated_revisions()
    for revision, tasks in goal.index.wanted.items():
        # A service task's sort key is its rank.
        ranks = map(goal.index.live.__getitem__, tasks if goal.wanted < old.instances else ())
        leaving = sum(map(goal.wanted.__le__, ranks))
        outline.stops += leaving
        outline.restarts += len(tasks) - leaving if revision in outdated else 0
    if outline.restarts:
        outline.canaries = goal.canaries
        _mark_restarts(outline, view, before, goal)
        outline.notes += _pace(goal)
    has_addresses = goal.spec.ports or (before and before.ports)
    if has_addresses and goal.wanted and (outline.starts or outline.restarts or outline.stops):
        for spec in dependents_of(view.state, job.name):
            if job.name in spec.followed and view.state.index.jobs[spec.full_name].live:
                outline.dependents.append(spec.name)


def _of_members(view: View, goal: Goal, old: Job | None) -> Iterator[str]:
    name, state = goal.job.name, view.state
    volumes = [state.volumes[each] for each in state.index.volumes.of_job.of(name)]
    wanted = [volume for volume in volumes if volume.rank < goal.job.instances]
    if growing := [each.rank for each in wanted if volume_growth.lacking(each, goal.spec)]:
        yield f"The volumes of {words.ranks(growing)} grow, each before its rank's next task."
    if members.has_peers(goal.job, goal.spec):
        if goal.wanted - len(wanted) > 1:
            yield "New ranks start together, once there is room for all of them."
        if old and old.instances != goal.job.instances and goal.index.live:
            yield "Tasks that keep running keep the HASCHED_PEERS that they were started with."


def _mark_restarts(outline: documents.Plan, view: View, before: Spec | None, goal: Goal) -> None:
    form = goal.spec.launch_form
    causes = {key for key in form if before is None or before.launch_form[key] != form[key]}
    if "data" in causes:
        causes |= {"data_base64", "data_per_rank"}
    if any(view.prerequisites.have_moved(goal.spec, r.needs_digest) for r in goal.index.wanted):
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
    fate = "rolled back" if rollouts.rolls_back_when_overdue(goal) else "overdue"
    yield f"After {format_duration(update.deadline)} with no progress, it is {fate}."


def _plan_runs(outline: documents.Plan, view: View, job: Job, may_run: bool) -> None:
    index, notes = view.state.index.jobs[job.name], outline.notes
    if may_run and (run := index.runs.get(job.runs)):
        outline.run, outline.starts = run.number, run.size
        if runs.is_queued(index, run):
            ahead = runs.in_line(index)[0].number
            notes.append(f"Run {run.number} is queued until run {ahead} has ended.")
        if followers := followers_of(view.state, job.name):
            notes.append(f"These jobs run after it: {', '.join(followers)}.")
    elif after := index.spec(job.version).predecessors:
        notes.append(f"No run starts now; it runs after {', '.join(after)}.")
    elif at := job_status(view, job).next_run_at:
        notes.append(f"No run starts now; the next is at {at:%Y-%m-%d %H:%M} UTC.")
    elif index.spec(job.version).params is not None:
        notes.append(f"No run starts now; it has `params`, so `hasched trigger {job.name}` does.")
    elif not job.stopped:
        notes.append("No run starts without --rerun.")


def _fate_of_open_runs(state: Records, job: Job, before: list[Run]) -> Iterator[str]:
    after, is_any_kept = state.index.jobs[job.name].runs, False
    for old in before:
        if old.ended_at or old.stop_reason or old.version == job.version:
            continue
        if after[old.number].stop_reason:
            yield f"Run {old.number} has started no task, and is stopped."
        elif after[old.number].version == job.version:
            yield f"Run {old.number} goes on with version {job.version}."
        else:
            is_any_kept = True
    if is_any_kept:
        yield "Runs that are under way keep the version that they began with."


def _hindrances(outline: documents.Plan, view: View, job: Job) -> Iterator[str]:
    """What would keep the plan from being carried out at once."""
    if job.stopped:
        yield f"The job stays stopped until `hasched start {job.name}`."
    if job.stopped_ranks and not job.stopped:
        yield f"Until `hasched start {job.name}`, {stopped_ranks_words(Goal(view, job))}."
    if not (outline.starts or outline.restarts):
        return
    if view.state.cluster.paused:
        yield "The cluster is paused, so nothing is launched or replaced until `hasched resume`."
    spec = view.state.spec(job.name, job.version)
    # A needed job that does not exist may be about to be applied beside this one.
    are_known = all(service in view.state.jobs for service in spec.needed)
    missing = view.prerequisites.first_missing(spec)
    if missing and (are_known or missing.reason != "needs"):
        yield f"As things stand, no task could be launched: {missing.detail}."
