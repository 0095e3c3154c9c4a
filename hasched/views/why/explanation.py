"""The whole answer to "why?": where a job stands, what it waits for, and how its tasks failed.

It has what the scheduler knows. The route adds the master's `capacity`, and the tasks' output.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from hasched import documents
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job
from hasched.scheduler.model.lifecycle import is_failure
from hasched.scheduler.model.lookup import timezone_of
from hasched.scheduler.model.state import key_of
from hasched.scheduler.services import rollouts
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import full_name, namespace_of
from hasched.views import words
from hasched.views.agents import avoidance_note
from hasched.views.backfills import backfill_status
from hasched.views.jobs import job_status
from hasched.views.visibility import MayRead, no_other
from hasched.views.why import failures, members, mending, task_groups, timing
from hasched.views.why.launch_blockers import barred, halt, step_for_other_job, step_to_be_allowed
from hasched.views.why.live_tasks import LiveTasks
from hasched.views.why.waits import waits
from hasched.views.words import APPLY, command

MAX_FAILURES_SHOWN = 3
MAX_OTHER_JOBS = 3
RECENT_S = 3_600.0


class _Remark(NamedTuple):
    note: str
    next_step: str | None = None
    is_trouble: bool = False


def explain(view: View, job: Job, may_read: MayRead = no_other) -> documents.Explanation:
    explanation = _explain_alone(view, job, may_read)
    others = _Dependencies(view)
    for wait in explanation.waiting:
        wait.findings += others.chain(_awaited(job.name, wait))
    is_between_runs = explanation.state in ("scheduled", "failed") and not explanation.failures
    if is_between_runs and (spec := view.state.current_spec(job.name)):
        named = {_awaited(job.name, wait) for wait in explanation.waiting}
        for name in spec.predecessors:
            explanation.notes += others.chain(None if name in named else name)
    if explanation.next_step:
        explanation.next_step = words.in_namespace(explanation.next_step, explanation.namespace)
    return explanation


def _awaited(name: str, wait: documents.Wait) -> str | None:
    """The full name of the job that the named one waits for."""
    return full_name(namespace_of(name), wait.job) if wait.job else None


class _Dependencies:
    """Follows a job's dependencies towards the cause, within a budget."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._seen: set[str] = set()

    def chain(self, name: str | None) -> Iterator[str]:
        while name and name not in self._seen and len(self._seen) < MAX_OTHER_JOBS:
            if (job := self._view.state.jobs.get(name)) is None:
                return
            self._seen.add(name)
            other = _explain_alone(self._view, job)
            failed = next((each for each in other.failures if not each.rolled_back), None)
            wait = next(iter(other.waiting), None)
            if failed:
                yield f"In {name}, {failed.detail}."
            elif wait:
                yield f"In turn, {name} is waiting: {wait.detail}."
            else:
                yield other.summary
            name = _awaited(name, wait) if wait else None


def _explain_alone(view: View, job: Job, may_read: MayRead = no_other) -> documents.Explanation:
    status, waiting = job_status(view, job), waits(view, job, may_read)
    index = view.state.index.jobs[job.name]
    groups: list[failures.Group] = []
    remarks: list[_Remark] = []
    if spec := index.readable(job.version):
        if job.batch:
            groups = failures.of_run(view, index, index.runs[status.run]) if status.run else []
            remarks += _on_batch(view, job, spec, status, groups)
        else:
            goal, ended = Goal(view, job), failures.ended_attempts(view, index)
            groups = failures.of_service(view, goal, ended)
            remarks += _on_rollout(view, goal, status, ended, groups)
            remarks += _on_recent_failures(view, goal, ended, groups)
            if on_peers := members.note_on_peers(view, goal):
                remarks.append(_Remark(*on_peers))
        remarks += map(_Remark, timing.notes(view, spec, status, waiting))
        if index.live:
            remarks += _on_needs(view, spec, waiting)
    remarks = [*_on_cluster_and_stop(view, job, waiting), *_on_rules(view, job, waiting), *remarks]
    explanation = documents.Explanation(
        job=status.name,
        namespace=status.namespace,
        state=status.state,
        summary=_summary(status, bool(status.run and index.runs[status.run].stop_reason)),
        notes=[remark.note for remark in remarks],
        waiting=waiting,
        failures=[failures.describe(view, group) for group in groups[:MAX_FAILURES_SHOWN]],
        more_failures=sum(len(group.attempts) for group in groups[MAX_FAILURES_SHOWN:]),
        next_step=next((remark.next_step for remark in remarks if remark.next_step), None),
    )
    sidecars = task_groups.sidecar_failures(view, job.name)[:MAX_FAILURES_SHOWN]
    explanation.failures += sidecars
    if note := avoidance_note(view, job.name):
        explanation.notes.append(note)
    is_failing = any(not group.rolled_back for group in groups) or status.last_run == "failed"
    if status.fault or sidecars or (is_failing and not job.stopped):
        explanation.verdict = "failing"
    elif waiting or status.state in ("pending", "updating") or any(r.is_trouble for r in remarks):
        explanation.verdict = "waiting"
    if explanation.verdict != "fine" and not (
        waiting or explanation.failures or explanation.next_step
    ):
        explanation.next_step = f"It is on its way; watch with {command('status', job.name)}."
    return explanation


def _summary(status: documents.JobStatus, is_stopping: bool) -> str:
    name, counts = status.full_name, status.counts
    if status.deleting or status.stopped:
        return f"{name} is {'being deleted' if status.deleting else 'stopped'}."
    if status.kind == "service":
        said = f"{name} is {status.state}: {counts.ready:,} of {counts.wanted:,} ready"
    elif status.run is None:
        return f"{name} has not run yet."
    elif is_stopping and status.last_run in ("pending", "running"):
        return f"Run {status.run} of {name} is being stopped."
    elif status.last_run == "skipped":
        return f"Run {status.run} of {name} was skipped."
    else:
        verb = {"pending": "is ", "running": "is ", "stopped": "was "}.get(str(status.last_run), "")
        said = f"Run {status.run} of {name} {verb}{status.last_run}: "
        said += f"{counts.succeeded:,} of {counts.wanted:,} succeeded"
    said = ", ".join([said, *counts.short_of_goal(status.kind)])
    if status.state == "updating" and status.rollout:
        said += f"; {status.rollout.updated:,} ready on version {status.version}"
    return f"{said}."


def _on_cluster_and_stop(view: View, job: Job, waiting: list[documents.Wait]) -> Iterator[_Remark]:
    reasons = {wait.reason for wait in waiting}
    if job.stopped and not job.deleting:
        yield _Remark("It stays so until started.", f"Start it: {command('start', job.name)}.")
    if halted := halt(view):
        if "halted" not in reasons:
            yield _Remark(f"Scheduling has halted: {halted.detail}.", halted.next_step)
    elif view.state.cluster.paused and "paused" not in reasons:
        yield _Remark(f"The cluster is paused: nothing is launched until {command('resume')}.")
    elif view.subscription is None and "no_mesos" not in reasons:
        yield _Remark("The leader has no subscription to Mesos, so this may be out of date.")


def _on_rules(view: View, job: Job, waiting: list[documents.Wait]) -> Iterator[_Remark]:
    if (violation := barred(view, job)) and all(wait.reason != "namespace" for wait in waiting):
        yield _Remark(
            f"It can start no further task, not even to replace one: {violation.detail}.",
            step_to_be_allowed(violation.way_out),
            is_trouble=True,
        )


def _on_needs(view: View, spec: Spec, waiting: list[documents.Wait]) -> Iterator[_Remark]:
    named = {_awaited(spec.full_name, wait) for wait in waiting}
    for name in (service for service in spec.needed if service not in named):
        if problem := view.prerequisites.why_down(name):
            yield _Remark(
                f"It needs {name!r}, which {problem}: its tasks run on, but none can be replaced.",
                step_for_other_job(view, name, batch=False),
                is_trouble=True,
            )


def _on_rollout(
    view: View,
    goal: Goal,
    status: documents.JobStatus,
    ended: list[Attempt],
    groups: list[failures.Group],
) -> Iterator[_Remark]:
    job, rollout = goal.job, goal.job.rollout
    if not goal.wanted:
        if not job.stopped and not job.deleting:
            yield _Remark("It is scaled to 0.", f"Scale it up: {command('scale', job.name, 1)}.")
        return
    if rollout.undoes:
        cause = "made no progress by its deadline, so it " if rollout.automatic else ""
        done = "is being" if rollout.progress_at else "was"
        note = (
            f"Version {rollout.undoes} {cause}{done} rolled back: "
            f"version {job.version} is a copy of {rollout.restores}."
        )
        if changed := _changed_keys(view, job.name, rollout.undoes, job.version):
            note += f" Version {rollout.undoes} had changed {words.listed(changed)}."
        if rollout.automatic and not failures.of_undone_version(goal, ended):
            note += f" No task of version {rollout.undoes} is on record: it may have found no room."
        has_own_step = any(group.rolled_back for group in groups) or not rollout.automatic
        yield _Remark(note, None if has_own_step else f"Mend the job file, and {APPLY}.")
    stable = rollout.stable_version
    can_go_back = stable and not rollout.undoes and not goal.index.runs_alike(stable, job.version)
    back = f"To go back to version {stable}: {command('rollback', job.name)}."
    if rollout.overdue:
        yield _Remark(
            f"The rollout of version {job.version} is overdue: no further rank has become ready "
            f"for {words.span(view.now - rollout.progress_at)}.",
            back if can_go_back else None,
        )
    elif can_go_back and status.rollout and (deadline := status.rollout.deadline_at):
        fate = "is rolled back" if rollouts.rolls_back_when_overdue(goal) else "counts as overdue"
        left = words.span(deadline.timestamp() - view.now)
        note = f"Version {job.version} {fate} in {left}, unless another rank becomes ready."
        yield _Remark(note, back if groups else None)
    if can_go_back and (changed := _changed_keys(view, job.name, stable, job.version)):
        yield _Remark(f"It differs from the stable version {stable} in {words.listed(changed)}.")


def _changed_keys(view: View, name: str, one: int, other: int) -> list[str]:
    stored = [view.state.versions.get(key_of(name, number)) for number in (one, other)]
    specs = [json.loads(version.spec_json) for version in stored if version]
    keys = sorted({key for spec in specs for key in spec})
    return [f"`{key}`" for key in keys if specs[0].get(key) != specs[-1].get(key)]


def _on_recent_failures(
    view: View, goal: Goal, ended: list[Attempt], groups: list[failures.Group]
) -> Iterator[_Remark]:
    """A task that crashes every few minutes looks well whenever one looks."""
    recent = [
        attempt
        for attempt in ended
        if attempt.ended_at > view.now - RECENT_S
        and is_failure(attempt)
        and goal.index.runs_alike(attempt.version, goal.job.version)
    ]
    if recent and goal.wanted and all(group.rolled_back for group in groups):
        cause, _ = failures.diagnose(view, last := recent[-1])
        yield _Remark(
            f"It has got over {words.count(len(recent), 'failure')} in the past hour. The last "
            f"was {words.span(view.now - last.ended_at)} ago: {cause}; see {words.logs(last)}."
        )
    if given_up := LiveTasks(view, goal.job.name, 0, goal.spec).given_up:
        yield _Remark(
            f"{words.are(given_up, 'unreachable task')} given up, "
            "and will be stopped on coming back."
        )


def _on_batch(
    view: View,
    job: Job,
    spec: Spec,
    status: documents.JobStatus,
    groups: list[failures.Group],
) -> Iterator[_Remark]:
    index, trigger = view.state.index.jobs[job.name], mending.command_to_trigger(view, spec)
    last = index.runs[max(index.runs)] if index.runs else None
    if last and last.skipped:
        yield _on_skip(view, spec, last)
    if job.stopped or job.deleting:
        return
    shown = index.runs.get(status.run or 0)
    again = mending.command_to_mend(view, shown) if shown else trigger
    ranks = mending.what_runs_again(view, shown) if shown else ""
    yield from _on_backfill(view, job, spec)
    if status.last_run == "stopped":
        yield _Remark("A stopped run does not go on by itself.", f"To run {ranks}: {again}.")
    if (untold := status.counts.failed - sum(len(g.attempts) for g in groups)) > 0 and not (
        spec.gang and groups
    ):
        note = f"Left out here: {words.count(untold, 'rank')} given up, or failed earlier."
        step = f"See what is known: {command('status', job.name)}."
        if shown and shown.ended_at:
            step += f" To run {ranks} again: {again}."
        yield _Remark(note, step)
    if status.last_run == "failed" and groups:
        retries = words.count(spec.retries, "time")
        tried = f"was retried {retries}" if spec.retries else "is not retried, as `retries` is 0"
        if index.runs[status.run or 0].version == job.version:
            note = f"{'The gang' if spec.gang else 'A rank that failed'} {tried}."
            yield _Remark(note, f"To run {ranks} again, as the job is: {again}.")
        else:
            note = f"The job has been edited since, to version {job.version}, which starts no run."
            yield _Remark(note, f"To run {ranks} with that version: {again}.")
    is_repeat = status.last_run in ("failed", "stopped", "skipped")  # as `trigger` then is
    if index.open_runs:
        if spec.parallelism and status.counts.waiting:
            yield _Remark(f"At most {spec.parallelism:,} ranks run at once (`parallelism`).")
    elif at := status.next_run_at:
        left = words.span(at.timestamp() - view.now)
        note = f"Its schedule starts the next run in {left}, at {at:%Y-%m-%d %H:%M} UTC."
        yield _Remark(note, None if is_repeat else f"To run it now: {trigger}.")
    elif spec.predecessors:
        note = f"Its next run comes after a run of {' and of '.join(spec.predecessors)}."
        yield _Remark(note, None if is_repeat else f"To run it now, without that: {trigger}.")
    elif spec.params is not None:
        note = "It has `params`, so it runs only when triggered."
        yield _Remark(note, None if is_repeat else f"To run it: {trigger}.")


def _on_backfill(view: View, job: Job, spec: Spec) -> Iterator[_Remark]:
    if not job.backfills:
        return
    backfill = job.backfills[-1]
    if failed := backfill_status(view.state, job.name, backfill).failed:
        zone = timezone_of(view.state, spec)
        times = words.listed([f"{time.astimezone(zone):%Y-%m-%d %H:%M %Z}" for time in failed], 3)
        yield _Remark(
            f"Its last backfill failed for {times}.",
            f"See where: {command('runs', job.name)}, and the same for the jobs after it. "
            "Then repeat the backfill with `--rerun failed`.",
            is_trouble=True,
        )
    if backfill.waiting:
        left = words.count(len(backfill.waiting), "time")
        if backfill.cancelled:
            yield _Remark(f"Its last backfill was cancelled, with {left} not run.")
        else:
            yield _Remark(
                f"A backfill has {left} to go. It has {backfill.parallelism} under way at once, "
                "each until the jobs after this one have run for it too."
            )


def _on_skip(view: View, spec: Spec, run: records.Run) -> _Remark:
    cause, step = "too many runs were open", f"See {command('runs', run.job)}."
    match run.skipped:
        case records.UPSTREAM_FAILED:
            cause = "upstream failed"
            if name := next((name for name in spec.predecessors if _went_badly(view, name)), None):
                step = f"Look there: {command('why', name)}."
            elif spec.predecessors:
                step = step_for_other_job(view, spec.predecessors[0], batch=True)
        case records.OVERLAP:
            cause = "the run before it had not ended (`schedule.overlap`)"
        case records.MISSED:
            cause = "its time passed while nothing could be started (`schedule.missed`)"
        case records.START_DEADLINE:
            cause = timing.why_too_late(view.state.index.jobs[run.job], run)
            step = f"To run it all the same: {words.run_again(run)}."
        case records.JOB_STOPPED:
            cause = "the job was stopped"
        case records.RESTORED:
            cause = "it came due after the backup that was restored, so it may have run"
            step = f"If it did not: {words.run_again(run)}."
    ago = words.span(view.now - run.started_at)
    return _Remark(f"Run {run.number} was skipped {ago} ago: {cause}.", step)


def _went_badly(view: View, name: str) -> bool:
    job = view.state.jobs.get(name)
    return bool(job and job_status(view, job).last_run in ("failed", "stopped", "skipped"))
