"""What keeps every task of a job from being launched, whatever is on offer."""

from hasched.documents import Wait
from hasched.proto.records_pb2 import Job
from hasched.scheduler.memory.launch_queue import why_nothing_launches
from hasched.scheduler.model.permissions import Violation
from hasched.scheduler.tasks.yielding import why_yielded
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import short_name
from hasched.views.words import AGENTS, APPLY, command


def halt(view: View) -> Wait | None:
    cluster = view.state.cluster
    if not cluster.halted and not cluster.tearing_down:
        return None
    if yielded := why_yielded(cluster):
        step = f"Stop and disable every Marathon, then run {command('resume')}."
        return Wait(reason="halted", detail=yielded, next_step=step)
    step = f"To start afresh: {command('framework', 'reset')}, then {command('resume')}."
    if not cluster.halted:
        detail = "the framework is being torn down, so every task is stopped"
        step = f"Wait until {command('cluster')} says that it has halted. {step}"
    elif cluster.tearing_down:
        detail = "the framework has been torn down"
    else:
        detail = "Mesos has removed the framework and killed its tasks"
    return Wait(reason="halted", detail=detail, next_step=step)


def launch_blocker(view: View, spec: Spec) -> Wait | None:
    reason = why_nothing_launches(view.state.cluster)
    if reason == "paused":
        step = f"When it is safe to go on: {command('resume')}."
        return Wait(reason="paused", detail="the cluster is paused", next_step=step)
    if view.subscription is None:
        return Wait(
            reason="no_mesos",
            detail="the leader has no subscription to Mesos",
            next_step=f"Check the masters, and the replicas' --master; see {command('cluster')}.",
        )
    if reason == "stray":
        return Wait(
            reason="stray",
            detail="after a restore, Mesos has yet to say which tasks run with no record",
            next_step=f"Wait: a new master says so once its agents are back; see {AGENTS}.",
        )
    if (missing := view.prerequisites.first_missing(spec)) is None:
        return None
    wait = Wait(reason=missing.reason, detail=missing.detail)
    match missing.reason:
        case "namespace":
            wait.next_step = step_to_be_allowed(missing.way_out)
        case "role":
            roles = ", ".join(view.prerequisites.policy.roles)
            wait.next_step = (
                f"Set `role` to one that will do (the leader has {roles}) and {APPLY}, "
                "or restart the replicas with another in --roles."
            )
        case "root":
            wait.next_step = (
                f"Change that and {APPLY}, or restart the replicas with --allow-root. "
                "Running tasks are left alone."
            )
        case "secret" if missing.secret in view.state.secrets:
            wait.next_step = (
                f"Put that key in --secrets-key-file on each replica that {command('cluster')} "
                f"lists. If it is lost: {command('secret', 'set', missing.secret)}."
            )
        case "secret":
            wait.next_step = f"Give it a value: {command('secret', 'set', missing.secret)}."
        case "needs":
            wait.job = short_name(missing.job) if missing.job else None
            wait.next_step = (
                step_for_other_job(view, missing.job, batch=False)
                if missing.job
                else f"Name fewer in `needs` and {APPLY}; tasks can ask /v1/discovery instead."
            )
    return wait


def barred(view: View, job: Job) -> Violation | None:
    """What its namespace no longer allows, if the job runs or is to run again by itself."""
    if not view.state.namespaces or job.stopped or job.deleting:
        return None
    index = view.state.index.jobs[job.name]
    version = index.runs[max(index.open_runs)].version if index.open_runs else job.version
    if (spec := index.readable(version)) is None:
        return None
    has_work = (index.open_runs or not spec.runs_on_apply) if job.batch else job.instances
    return view.prerequisites.violation(spec) if has_work else None


def step_to_be_allowed(way_out: str) -> str:
    return (
        f"Running tasks are left alone. To start more, {way_out}. "
        f"A change to the job takes effect with {APPLY}."
    )


def step_for_other_job(view: View, name: str, *, batch: bool) -> str:
    key, other_key = ("after", "needs") if batch else ("needs", "after")
    if (job := view.state.jobs.get(name)) is None or job.deleting:
        return f"Create {name!r}, or correct `{key}`, with {APPLY}."
    if job.batch != batch:
        return f"Move {short_name(name)!r} from `{key}` to `{other_key}`, and {APPLY}."
    if job.stopped:
        return f"Start it: {command('start', name)}."
    if not batch and not job.instances:
        return f"Give it a task: {command('scale', name, 1)}."
    if batch and not view.state.index.jobs[name].open_runs:
        return f"To run it now: {command('trigger', name)}."
    return f"Look there: {command('why', name)}."
