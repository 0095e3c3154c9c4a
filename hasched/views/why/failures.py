"""The failures that bear on how a job stands now: which they are, what they mean, what to do."""

from itertools import chain
from typing import NamedTuple

from hasched.documents import Failure
from hasched.ha.tasks.lifecycle import SUCCEEDED, reason_name
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Run
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.lifecycle import has_failed_to_fetch, is_failure, is_ready
from hasched.scheduler.model.task_groups import as_task, failed_step, has_failed, last_end
from hasched.scheduler.model.task_ids import sort_key
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks.attempts import STABLE_AFTER_S
from hasched.scheduler.view import View
from hasched.spec.names import namespace_of
from hasched.views import words
from hasched.views.tasks import task_status
from hasched.views.why import task_groups
from hasched.views.why.exits import NO_OUTPUT, READ_OUTPUT, explain_exit
from hasched.views.why.live_tasks import health_advice, health_check
from hasched.views.why.mending import command_to_mend
from hasched.views.why.readiness import is_held_by_ready_check, ready_advice, ready_check
from hasched.views.words import AGENTS, APPLY

MAX_RANKS_LISTED = 100
MAX_FAILED_RANKS_READ = 2_000


class Group(NamedTuple):
    """One attempt for each of the ranks that failed alike."""

    attempts: list[Attempt]
    rolled_back: bool = False

    @property
    def latest(self) -> Attempt:
        return max(self.attempts, key=lambda attempt: attempt.ended_at)


def of_run(view: View, index: JobIndex, run: Run) -> list[Group]:
    """The last failure of each rank that has not succeeded since, for the latest such ranks."""
    if run.succeeded == run.size:
        return []
    first, past = sort_key(run.number, 0), sort_key(run.number + 1, 0)
    failed: dict[int, Attempt] = {}
    done: set[int] = set()
    for task_id, at in chain(index.lingering.items(), reversed(index.ended.items())):
        if first <= at < past and at not in done:
            attempt = view.state.attempts[task_id]
            if attempt.state == SUCCEEDED:
                done.add(at)
            elif is_failure(attempt) and (at not in failed or failed[at].number < attempt.number):
                failed[at] = attempt
                if len(failed) == MAX_FAILED_RANKS_READ:
                    break
    return _grouped(list(failed.values()))


def of_service(view: View, goal: Goal, ended: list[Attempt]) -> list[Group]:
    """Those that a rank has yet to get over, and those that got a version rolled back."""
    if not goal.wanted:
        return []
    undone = of_undone_version(goal, ended)
    latest = {attempt.rank: attempt for attempt in ended}
    present = [attempt for attempt in latest.values() if _is_unresolved(view, goal, attempt)]
    evidence = [attempt for attempt in undone if is_failure(attempt) or _was_unwell(attempt)]
    by_rank = {attempt.rank: attempt for attempt in sorted(evidence, key=is_failure)}
    past = [attempt for attempt in by_rank.values() if attempt not in present]
    return _grouped(present) + [group._replace(rolled_back=True) for group in _grouped(past)]


def ended_attempts(view: View, index: JobIndex) -> list[Attempt]:
    """A service's, oldest first. Few are kept, except just after many have been stopped."""
    newest = list(index.ended)[-2 * view.limits.ended_attempts_per_service :]
    attempts = [view.state.attempts[task_id] for task_id in newest]
    return sorted(attempts, key=lambda attempt: attempt.ended_at)


def of_undone_version(goal: Goal, ended: list[Attempt]) -> list[Attempt]:
    undone, index = goal.job.rollout.undoes, goal.index
    if not undone or index.runs_alike(undone, goal.job.version):
        return []
    versions = {v for v in {attempt.version for attempt in ended} if index.runs_alike(v, undone)}
    return [attempt for attempt in ended if attempt.version in versions]


def describe(view: View, group: Group) -> Failure:
    attempt, ranks = group.latest, sorted(attempt.rank for attempt in group.attempts)
    cause, _ = diagnose(view, attempt)
    ago = words.span(view.now - attempt.ended_at)
    who = words.ranks(ranks)
    if not attempt.run:
        who += f" of version {attempt.version}"
    which = f", most recently rank {attempt.rank}" if len(ranks) > 1 else ""
    return Failure(
        task=task_status(attempt),
        member=member.member if (member := _member_to_blame(attempt)) else None,
        detail=f"{who} failed{which} on {attempt.host} {ago} ago, "
        f"in attempt {attempt.number}: {cause}",
        stderr=None,
        next_step=next_steps(view, member or attempt)["stderr"],
        count=len(ranks),
        ranks=ranks[:MAX_RANKS_LISTED],
        rolled_back=group.rolled_back,
    )


def record_of(view: View, failure: Failure) -> Attempt:
    """That of the task, the init step or the sidecar whose output explains the failure."""
    attempt = view.state.attempts[failure.task.id]
    if blamed := _member_to_blame(attempt):
        return blamed
    member = last_end(attempt, failure.member) if failure.member else None
    return as_task(attempt, member) if member else attempt


def _member_to_blame(attempt: Attempt) -> Attempt | None:
    """The init step or the sidecar whose output explains how a task ended."""
    step = failed_step(attempt) if attempt.reason == records.INIT_FAILED else None
    member = step or task_groups.interrupted_step(attempt) or task_groups.unwell_sidecar(attempt)
    return member and as_task(attempt, member)


def next_steps(view: View, attempt: Attempt) -> dict[str | None, str]:
    """By where the task turns out to have printed something: "stderr", "stdout" or None."""
    steps: dict[str | None, str] = {None: diagnose(view, attempt, has_output=False)[1]}
    for stream in ("stderr", "stdout"):
        logs = f" All its output: {words.logs(attempt, stderr=stream == 'stderr')}."
        has_run = attempt.started_at or attempt.HasField("exit_code")
        steps[stream] = diagnose(view, attempt)[1] + (logs if has_run else "")
    return {key: words.in_namespace(step, namespace_of(attempt.job)) for key, step in steps.items()}


def diagnose(view: View, attempt: Attempt, *, has_output: bool = True) -> tuple[str, str]:
    """What happened, and what to do about it."""
    spec = view.state.index.jobs[attempt.job].readable(attempt.version)
    said = f" (Mesos says: {attempt.message})" if attempt.message else ""
    again = APPLY
    # An edit reaches a run that is open by itself.
    if (run := view.state.index.jobs[attempt.job].runs.get(attempt.run)) and run.ended_at:
        again = f"{APPLY} and {command_to_mend(view, run)}"
    if member := attempt if attempt.member else _member_to_blame(attempt):
        cause, advice = task_groups.diagnose(member, has_output=has_output)
        who = f"its {'init step' if member.init_step else 'sidecar'} {member.member!r}"
        if not member.init_step or has_failed(member):
            return f"{who} failed: {cause}", f"{advice}, then {again}."
        late = ", as its timeout had passed" if attempt.stop_reason == records.TIMED_OUT else ""
        return f"it was stopped while {who} ran{late}", f"{advice}, then {again}."
    if not is_failure(attempt) and not attempt.started_at:
        return "it was still starting", f"Check `container` and `fetch`, and {again}."
    if not is_failure(attempt) and is_held_by_ready_check(attempt) and spec and spec.ready:
        check = ready_check(spec.ready, attempt)
        return f"it did not pass its ready check, {check}", ready_advice(spec.ready)
    if attempt.reason == records.UNHEALTHY or not is_failure(attempt):
        if spec is None:
            return "it did not pass its health check", f"Mend it or `health`, and {again}."
        check = health_check(spec, attempt)
        return f"it did not pass its health check, {check}", health_advice(spec)
    match attempt.stop_reason or attempt.reason:
        case records.EXITED:
            cause, advice = explain_exit(attempt, said, READ_OUTPUT if has_output else NO_OUTPUT)
            return cause, f"{advice}, then {again}."
        case records.TIMED_OUT if attempt.lingering:
            cause = "its timeout passed while its agent was unreachable, so it may have succeeded"
            return cause, f"Bring back the agent on {attempt.host}, which knows: {AGENTS}."
        case records.TIMED_OUT:
            limit = f" of {words.span(spec.timeout)}" if spec and spec.timeout else ""
            return f"it ran past its timeout{limit}", f"Raise `timeout`, and {again}."
        case records.OVER_LIMIT:
            cause = f"it used more than it had asked for{said}"
            memory = "limits.mem" if spec and spec.limits and spec.limits.mem else "resources.mem"
            return cause, f"Raise `{memory}` or `resources.disk`, and {again}."
        case records.LAUNCH_FAILED if spec and spec.has_downloads and has_failed_to_fetch(attempt):
            advice = (
                f"Its stderr names the URL. If that is a replica's, let {attempt.host} reach the "
                f"replicas' --advertise URLs and trust their certificates. Then {again}."
            )
            return f"it could not be started{said}", advice
        case records.LAUNCH_FAILED:
            advice = f"Check `user`, `container`, `fetch`, `limits` and `executor`, and {again}."
            return f"it could not be started{said}", advice
        case records.EXECUTOR_LOST:
            advice = f"Find out from its output why the executor ended, then {again}."
            return f"its executor ended{said}", advice
        case records.KILLED_BY_MESOS:
            advice = f"The agent's log on {attempt.host} says who asked; see also {AGENTS}."
            return f"it was killed, and not by hasched{said}", advice
        case records.ABANDONED:
            return "it was unreachable, and was abandoned", f"Check on its agent: {AGENTS}."
        case records.FRAMEWORK_REMOVED:
            advice = f"See that all is well again: {words.command('cluster')}."
            return "Mesos removed the framework, and killed it", advice
        case records.AGENT_LOST:
            return f"its agent was lost{said}", f"Check on {attempt.host}: {AGENTS}."
    cause = (reason_name(attempt.reason) or "no cause was given").replace("_", " ")
    return cause + said, f"See {words.command('status', attempt.job)}."


def _is_unresolved(view: View, goal: Goal, attempt: Attempt) -> bool:
    """Whether a rank's last ended task failed on what it runs now, with no long run since."""
    if attempt.rank >= goal.wanted or not is_failure(attempt):
        return False
    rank = view.state.rank(attempt.job, 0, attempt.rank)
    version = goal.version_for(attempt.rank)
    if rank is None or not rank.failures or not goal.index.runs_alike(attempt.version, version):
        return False
    if (holder := view.state.attempts.get(rank.holder)) is None:
        return True
    is_old = 0 < holder.started_at <= view.now - STABLE_AFTER_S
    return not is_old or (not is_ready(holder) and holder.health == Attempt.AWAITED)


def _was_unwell(attempt: Attempt) -> bool:
    """Whether a rollback stopped the task before it was ready, or while a sidecar kept failing."""
    is_unready = not attempt.started_at or attempt.health in (Attempt.AWAITED, Attempt.FAILING)
    return attempt.stop_reason == records.UPDATED and (
        is_unready or is_held_by_ready_check(attempt) or bool(task_groups.unwell_sidecar(attempt))
    )


def _grouped(attempts: list[Attempt]) -> list[Group]:
    """The largest first."""
    groups: dict[tuple[int, ...], Group] = {}
    for attempt in attempts:
        reason = attempt.stop_reason or attempt.reason
        key = attempt.version, reason, attempt.exit_code if reason == records.EXITED else 0
        groups.setdefault(key, Group([])).attempts.append(attempt)
    return sorted(groups.values(), key=lambda group: -len(group.attempts))
