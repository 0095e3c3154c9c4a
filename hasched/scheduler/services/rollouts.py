"""A service's versions: which one has proved itself, whether the next is overdue, and rollback."""

import json
import math

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Job, Rank, Version
from hasched.scheduler.context import Context
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.state import State, key_of
from hasched.scheduler.services.goal import Goal
from hasched.spec.job import Job as Spec

# Nothing could progress while there was no stream, so a rollout gets this long after a new one.
GRACE_AFTER_OUTAGE_S = 30.0
# Counting progress reads every young task, and a large service is reviewed many times a second.
COUNT_EVERY_S = 1.0
# A task that fails by itself this soon has crashed early. The next must outlast it by half.
EARLY_CRASH_S = 300.0
OUTLAST_FACTOR = 1.5
# A version is no longer stable if a rank crashes early twice in a row, this soon after the rollout.
PROBATION_S = 2 * EARLY_CRASH_S


def add_version(context: Context, job: Job, spec_json: str) -> None:
    """The caller stores `job`."""
    job.version += 1
    version = Version(job=job.name, number=job.version, spec_json=spec_json, by=context.by)
    context.state.versions.put(key_of(job.name, job.version), version)


def spec_json(spec: Spec) -> str:
    return json.dumps(spec.normal_form(), separators=(",", ":"), ensure_ascii=False)


def begin(context: Context, job: Job) -> None:
    """Follows `add_version`, on the same unstored `job`."""
    index, rollout, previous = context.state.index.jobs[job.name], job.rollout, job.version - 1
    update = index.spec(job.version).update
    if previous and index.runs_alike(previous, job.version):
        rollout.canary &= bool(update.canary)
        if not rollout.progress_at:
            rollout.stable_version = job.version
        return
    stable = rollout.stable_version or (previous if _has_served(context, job, previous) else 0)
    is_new = bool(stable) and not index.runs_alike(stable, job.version)
    earlier = rollout.earlier_stable_version
    for field in rollout.DESCRIPTOR.fields:  # `Clear` would also drop those of a newer release
        rollout.ClearField(field.name)  # type: ignore[arg-type]
    rollout.stable_version, rollout.earlier_stable_version = stable, earlier
    rollout.canary = is_new and bool(update.canary) and isinstance(index.specs[stable], Spec)
    rollout.progress_at = rollout.began_at = context.now


def _has_served(context: Context, job: Job, version: int) -> bool:
    """A version that never had room for every rank is still one to go back to, unless it fails."""
    state, index = context.state, context.state.index.jobs[job.name]
    if not index.ready or job.rollout.has_failed:
        return False
    ranks = filter(None, (state.rank(job.name, 0, number) for number in index.of_run(0).ranks))
    if any(rank.crashed_after and index.runs_alike(rank.failed_version, version) for rank in ranks):
        return False
    return all(index.runs_alike(edition.version, version) for edition in index.wanted)


def restart(context: Context, job: Job) -> None:
    """It rolls like an update, deadline included. The caller stores `job`."""
    job.restarts += 1
    job.rollout.progress_at, job.rollout.most_ready, job.rollout.overdue = context.now, 0, False
    job.rollout.has_failed = False


def way_back(state: State, job: Job) -> int:
    """The version that a rollback goes to unless told. For a service, never one that failed."""
    rollout, index = job.rollout, state.index.jobs[job.name]
    if job.batch:
        return job.version - 1
    if rollout.undoes:
        return 0
    stable = (rollout.stable_version, rollout.earlier_stable_version)
    return next((v for v in stable if v and not index.runs_alike(v, job.version)), 0)


def roll_back(context: Context, job: Job, to: int, *, automatic: bool) -> None:
    """Makes a new version with the spec of an earlier one. The caller stores `job`."""
    state, undone = context.state, job.version
    index = state.index.jobs[job.name]
    # A `scale` stands. A size that came with the version is rolled back with it.
    present, restored = index.specs[undone], index.spec(to)
    if not isinstance(present, Spec) or present.instances == job.instances:
        job.instances = restored.instances
    if restored.data_per_rank:
        job.instances = min(job.instances, len(restored.data_per_rank))
    add_version(context, job, state.versions[key_of(job.name, to)].spec_json)
    if not job.batch:
        begin(context, job)
        rollout = job.rollout
        rollout.undoes, rollout.restores, rollout.automatic = undone, to, automatic
        rollout.canary = False


def min_ready_from(context: Context, attempt: Attempt) -> float:
    """For a task that has just become ready. 0 stands for its start."""
    rank, job = context.state.rank_held_by(attempt), context.state.jobs.get(attempt.job)
    if job and rank and rank.crashed_after and rank.failed_version == attempt.version:
        is_on_trial = job.rollout.progress_at and attempt.version != job.rollout.stable_version
        is_suspect = is_on_trial or rank.failures > 1
        return context.now + (OUTLAST_FACTOR * rank.crashed_after if is_suspect else 0)
    return context.now if attempt.health == Attempt.PASSING else 0


def count_crash(context: Context, rank: Rank, attempt: Attempt) -> None:
    """Takes a failed task. Changes `rank`, which the caller stores."""
    uptime_s = context.now - attempt.started_at
    is_repeat = bool(rank.crashed_after) and rank.failed_version == attempt.version
    is_early = _has_crashed(attempt) and uptime_s < EARLY_CRASH_S
    rank.crashed_after = max(uptime_s, 0.001) if is_early else 0
    old = context.state.jobs[attempt.job]
    if not context.state.index.jobs[old.name].runs_alike(attempt.version, old.version):
        return
    job = edit(old)
    rollout = job.rollout
    if is_early and is_repeat and context.now < rollout.stable_since + PROBATION_S:
        rollout.stable_version, rollout.stable_since = rollout.earlier_stable_version, 0
        rollout.progress_at, rollout.most_ready = context.now, 0
        context.note("version keeps crashing", alarming=True, job=job.name, version=job.version)
    is_own_fault = _has_crashed(attempt) or attempt.reason == records.LAUNCH_FAILED
    if is_own_fault and rollout.progress_at and attempt.restarts == job.restarts:
        rollout.has_failed = True
    if job != old:
        context.state.jobs.put(job.name, job)


def _has_crashed(attempt: Attempt) -> bool:
    """A host's reboot ends Mesos's own executors too, and is not held against a version."""
    if attempt.reason == records.EXECUTOR_LOST:
        return bool(attempt.executor_id)
    return attempt.reason in (records.EXITED, records.UNHEALTHY, records.OVER_LIMIT)


def lost_at(context: Context, attempt: Attempt) -> float:
    """For `Rank.lost_at`, when its task has ended."""
    rollout = context.state.jobs[attempt.job].rollout
    is_stable = context.state.index.jobs[attempt.job].runs_alike(
        attempt.version, rollout.stable_version
    )
    if not rollout.progress_at or not is_stable or attempt.stop_reason == records.UPDATED:
        return 0
    return attempt.unreachable_at or context.now


def deadline_at(context: Context, goal: Goal) -> float:
    rollout, deadline_s = goal.job.rollout, goal.spec.update.deadline
    is_idle = context.state.cluster.paused or not context.subscription or goal.awaits_promotion
    if is_idle or not goal.wanted or not rollout.progress_at or rollout.overdue:
        return math.inf
    working_since = max(context.subscribed_at, context.state.cluster.resumed_at)
    due_at = max(
        rollout.progress_at + deadline_s, working_since + min(deadline_s, GRACE_AFTER_OUTAGE_S)
    )
    if context.now < due_at:
        return due_at
    # A task that was running in time may finish proving itself, however long that takes.
    young = (context.state.attempts[task_id] for task_id in goal.unproven)
    in_time = (task for task in young if task.started_at <= due_at and goal.is_up_to_date(task))
    return max((goal.unproven[task.id] for task in in_time), default=due_at)


def review(context: Context, goal: Goal) -> bool:
    """True if it changed which version the ranks should have."""
    if not goal.job.rollout.progress_at or not goal.wanted:
        return False
    job, subject = edit(goal.job), JobSubject(goal.job.name)
    rollout = job.rollout
    count_at = rollout.progress_at + min(COUNT_EVERY_S, goal.spec.update.deadline)
    if goal.updated < goal.wanted and context.now < count_at:
        context.work_queue.add_at(count_at, subject)
        return False
    updated = goal.proven
    is_complete = updated == goal.wanted and not rollout.canary
    has_news = is_complete or updated > rollout.most_ready
    if has_news:
        rollout.most_ready, rollout.progress_at, rollout.overdue = updated, context.now, False
        rollout.has_failed = False
        if is_complete:
            _complete(context, job, goal)
    elif (due_at := deadline_at(context, goal)) > context.now:
        context.work_queue.add_at(due_at, subject)
    else:
        _fail(context, job, goal)
    context.work_queue.add_at(min(goal.unproven.values(), default=math.inf), subject)
    if job != goal.job:
        context.state.jobs.put(job.name, job)
        context.work_queue.add(subject)
    return job.version != goal.job.version


def _complete(context: Context, job: Job, goal: Goal) -> None:
    rollout = job.rollout
    if not goal.index.runs_alike(rollout.stable_version, job.version):
        rollout.earlier_stable_version = rollout.stable_version
        rollout.stable_since = 0 if rollout.undoes else context.now
    rollout.stable_version, rollout.progress_at = job.version, 0
    context.note("rollout complete", job=job.name, version=job.version)


def _is_to_blame(goal: Goal) -> bool:
    """A version is not, if all that it lacks is room that the stable one lacked too."""
    job, stable = goal.job, goal.job.rollout.stable_version
    has_grown = goal.spec.instances > goal.index.spec(stable).instances
    runs_wherever_it_fits = 0 < job.most_placed <= goal.proven and not has_grown
    return not runs_wherever_it_fits and not goal.index.runs_alike(stable, job.version)


def _fail(context: Context, job: Job, goal: Goal) -> None:
    stable = job.rollout.stable_version
    can_go_back = isinstance(goal.index.specs.get(stable), Spec) and not job.rollout.undoes
    if goal.spec.update.rollback and can_go_back and _is_to_blame(goal):
        context.note(
            "rolling back",
            alarming=True,
            job=job.name,
            version=job.version,
            to=stable,
            reason="overdue",
        )
        roll_back(context, job, stable, automatic=True)
        job.updated_at = context.now
    else:
        context.note("rollout overdue", alarming=True, job=job.name, version=job.version)
        job.rollout.overdue = True
