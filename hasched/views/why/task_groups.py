"""What `why` says of init steps and sidecars: which one is awaited, or has failed."""

from collections.abc import Iterator
from itertools import islice

from hasched.documents import Failure, Wait
from hasched.ha.tasks.lifecycle import RUNNING, SUCCEEDED, is_live
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.task_groups import (
    as_task,
    has_failed,
    last_end,
    latest_members,
    pending_step,
)
from hasched.scheduler.placement.sidecars import ASK_AGAIN_S, why_not_restart
from hasched.scheduler.tasks.attempts import STABLE_AFTER_S
from hasched.scheduler.view import View
from hasched.views import words
from hasched.views.tasks import task_status
from hasched.views.why.exits import NO_OUTPUT, READ_OUTPUT, explain_exit
from hasched.views.words import APPLY, MAX_LISTED, command

MAX_TASKS_READ = 1_000
MAX_RANKS_LISTED = 100


def groups_of(view: View, job: str, most: int = MAX_TASKS_READ) -> list[Attempt]:
    """Some of the job's task groups that are meant to run, those with a sidecar down first."""
    index, attempts = view.state.index, view.state.attempts
    live = index.of_job(job).live
    if not (live and index.task_groups):
        return []
    down = [task for agent in index.sidecars_down_on for task in index.sidecars_down_on.of(agent)]
    ours = dict.fromkeys([*(task for task in down if task in live), *islice(live, most)])
    read = (attempts[task] for task in islice(ours, most) if task in index.task_groups)
    return [attempt for attempt in read if not attempt.stop_reason]


def awaited_steps(view: View, launching: list[Attempt]) -> Iterator[Wait]:
    """For tasks whose step is under way. One that has yet to start is part of the launch."""
    by_step: dict[str, list[tuple[Attempt, Attempt]]] = {}
    for attempt in launching:
        if step := running_step(attempt):
            by_step.setdefault(step.member, []).append((attempt, step))
    for name, pairs in by_step.items():
        first, step = min(pairs, key=lambda pair: pair[0].launched_at)
        yield Wait(
            reason="init",
            detail=f"{words.are(len(pairs), 'task')} waiting for the init step {name!r} "
            f"({words.ranks(attempt.rank for attempt, _ in pairs)}), "
            f"{words.span(view.now - first.launched_at)} after the launch",
            next_step=f"See what it is doing with {words.logs(as_task(first, step))}, "
            f"or start the task over with {command('kill', first.id)}.",
            tasks=[attempt.id for attempt, _ in pairs[:MAX_LISTED]],
        )


def running_step(attempt: Attempt) -> Attempt | None:
    step = pending_step(attempt)
    return step if step and step.state == RUNNING else None


def interrupted_step(attempt: Attempt) -> Attempt | None:
    """The step that was under way when hasched stopped the task."""
    step = pending_step(attempt) if attempt.stop_reason else None
    return step if step and step.started_at else None


def unwell_sidecar(attempt: Attempt) -> Attempt | None:
    """The last failure of a sidecar, in a task that an update or a rollback stopped soon after."""
    failed = (member for member in attempt.members if member.restart_at)
    last = max(failed, key=lambda member: member.ended_at, default=None)
    if last is None or attempt.stop_reason != records.UPDATED:
        return None
    return last if last.restart_at > attempt.ended_at - STABLE_AFTER_S else None


def failing_sidecars(view: View, attempt: Attempt) -> Iterator[Attempt]:
    """The last failure of each sidecar that has not run for long since."""
    for name, latest in latest_members(attempt).items():
        is_stable = is_live(latest) and 0 < latest.started_at <= view.now - STABLE_AFTER_S
        if (ended := last_end(attempt, name)) and ended.restart_at and not is_stable:
            yield ended


def sidecar_failures(view: View, job: str) -> list[Failure]:
    """One for each sidecar and way of failing, the commonest first."""
    alike: dict[tuple[object, ...], list[tuple[Attempt, Attempt]]] = {}
    for attempt in groups_of(view, job):
        for ended in failing_sidecars(view, attempt):
            key = attempt.version, ended.member, ended.reason, ended.exit_code
            alike.setdefault(key, []).append((attempt, ended))
    return [_describe(view, pairs) for pairs in sorted(alike.values(), key=len, reverse=True)]


def diagnose(member: Attempt, *, has_output: bool = True) -> tuple[str, str]:
    """What happened to a step or a sidecar, and what to do about it."""
    said = f" (Mesos says: {member.message})" if member.message else ""
    if records.UNHEALTHY in (member.stop_reason, member.reason):
        return "it did not pass its health check", "Mend it or its `health`"
    if member.init_step and not has_failed(member):
        return "it was stopped", "Find out what held the step up"
    if member.state == SUCCEEDED:
        return "exit code 0, but a sidecar is meant to keep running", "Keep it in the foreground"
    match member.reason:
        case records.EXITED:
            return explain_exit(member, said, READ_OUTPUT if has_output else NO_OUTPUT)
        case records.OVER_LIMIT:
            return f"it used more than it had asked for{said}", "Raise its `resources.mem`"
        case records.LAUNCH_FAILED:
            return f"it could not be started{said}", "Check its `command` and `container`"
    return f"it was lost, or killed from outside{said}", f"Look in the agent's log on {member.host}"


def _describe(view: View, pairs: list[tuple[Attempt, Attempt]]) -> Failure:
    attempt, ended = max(pairs, key=lambda pair: pair[1].ended_at)
    ranks, shown = sorted(each.rank for each, _ in pairs), as_task(attempt, ended)
    cause, advice = diagnose(shown)
    which = f", most recently in rank {attempt.rank}" if len(ranks) > 1 else ""
    times = f", {ended.failures} times in a row" if ended.failures > 1 else ""
    return Failure(
        task=task_status(attempt),
        member=ended.member,
        detail=f"the sidecar {ended.member!r} of {words.ranks(ranks)} failed{which} on "
        f"{attempt.host} {words.span(view.now - ended.ended_at)} ago{times}: "
        f"{cause}; {_outlook(view, attempt, ended)}",
        stderr=None,
        next_step=f"{advice}, then {APPLY}. All its output: {words.logs(shown)}.",
        count=len(ranks),
        ranks=ranks[:MAX_RANKS_LISTED],
    )


def _outlook(view: View, attempt: Attempt, ended: Attempt) -> str:
    spec = view.state.index.jobs[attempt.job].readable(attempt.version)
    if is_live(latest_members(attempt)[ended.member]):
        return "it has been started again"
    if attempt.adopted and ended.reason == records.LAUNCH_FAILED:
        return f"in an adopted task, it may need {command('kill', attempt.id)} to start again"
    if spec and (cause := why_not_restart(view, spec)):
        return f"it is not started again while {cause}"
    if ended.restart_at > view.now:
        return f"it is started again in {words.span(ended.restart_at - view.now)}"
    if ended.restart_at > view.now - ASK_AGAIN_S:
        return "it is being started again"
    return (
        f"it waits for Mesos to offer its resources on {attempt.host} again, and "
        f"{command('kill', attempt.id)} would move the whole task"
    )
