"""A service's versions: which one is stable, whether the next is overdue, and rollback.

A function that takes a `job` changes it, and its caller stores it.
"""

import math
from functools import partial

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt, Job
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.apps import carry_definition
from hasched.scheduler.model.lifecycle import stop_delay_s
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

# Nothing could progress while there was no stream, so a rollout gets this long after a new one.
GRACE_AFTER_OUTAGE_S = 30.0
# Counting progress reads every young task, and a large service is reviewed many times a second.
COUNT_EVERY_S = 1.0


def begin(view: View, job: Job) -> None:
    """Begins the rollout of the version that has just been added."""
    index, rollout, previous = view.state.index.jobs[job.name], job.rollout, job.version - 1
    update = index.spec(job.version).update
    if previous and index.runs_alike(previous, job.version):
        rollout.canary &= bool(update.canary)
        if not rollout.progress_at:
            rollout.stable_version = job.version
        return
    stable = rollout.stable_version or (previous if _has_served(view.state, job, previous) else 0)
    is_new = bool(stable) and not index.runs_alike(stable, job.version)
    earlier = rollout.earlier_stable_version
    for each in rollout.DESCRIPTOR.fields:  # `Clear` would also drop those of a newer release
        rollout.ClearField(each.name)  # type: ignore[arg-type]
    rollout.stable_version, rollout.earlier_stable_version = stable, earlier
    rollout.canary = is_new and bool(update.canary and index.readable(stable))
    rollout.progress_at = rollout.began_at = view.now


def roll_back(txn: Transaction, job: Job, to: int, *, by: str = "", automatic: bool) -> None:
    """Makes a new version with the spec of an earlier one."""
    index, rollout, undone = txn.state.index.jobs[job.name], job.rollout, job.version
    # A `scale` stands. A size that came with the version is rolled back with it.
    present, restored = index.readable(undone), index.spec(to)
    if present is None or present.instances == job.instances:
        job.instances = restored.instances
    if restored.data_per_rank:
        job.instances = min(job.instances, len(restored.data_per_rank))
    txn.state.add_version(job, txn.state.versions[key_of(job.name, to)].spec_json, by)
    carry_definition(txn.state, job, to, job.instances, txn.now)
    if not job.batch:
        begin(txn.view, job)
        rollout.undoes, rollout.restores, rollout.automatic = undone, to, automatic
        rollout.canary = False


def default_rollback(state: Records, job: Job) -> int:
    """The version that `hasched rollback` goes to, or 0. For a service, never one that failed."""
    rollout, index = job.rollout, state.index.jobs[job.name]
    if job.batch:
        return job.version - 1
    stable = () if rollout.undoes else (rollout.stable_version, rollout.earlier_stable_version)
    return next((v for v in stable if v and not index.runs_alike(v, job.version)), 0)


def rolls_back_when_overdue(goal: Goal) -> bool:
    job, stable = goal.job, goal.job.rollout.stable_version
    earlier = goal.index.readable(stable)
    if earlier is None or not goal.spec.update.rollback or job.rollout.undoes:
        return False
    if not goal.is_allowed(stable):
        return False
    # A version is not at fault if all that it lacks is room that the stable one lacked too.
    has_grown = goal.spec.instances > earlier.instances
    runs_wherever_it_fits = 0 < job.most_placed <= goal.available and not has_grown
    return not runs_wherever_it_fits and not goal.index.runs_alike(stable, job.version)


def deadline_at(view: View, goal: Goal) -> float:
    # The wait before an old task is signalled says nothing about the version.
    rollout, deadline_s = goal.job.rollout, goal.spec.update.deadline + stop_delay_s(goal.spec)
    is_idle = view.state.cluster.paused or not view.subscription or goal.awaits_promotion
    if is_idle or goal.awaits_stopped_ranks:
        return math.inf
    if not goal.wanted or not rollout.progress_at or rollout.overdue:
        return math.inf
    working_since = max(view.subscribed_at, view.state.cluster.resumed_at)
    grace_s = min(deadline_s, GRACE_AFTER_OUTAGE_S)
    if view.now < (due_at := max(rollout.progress_at + deadline_s, working_since + grace_s)):
        return due_at
    # The time that its victims take to stop says nothing about the version.
    claim = view.state.claims.get(claim_key(goal.job.name, 0, goal.job.version))
    if claim and claim.slots and not rollout.has_failed and view.now < claim.until:
        return claim.until
    # A task that was running in time may see out its `min_ready`, however long that takes.
    young = (view.state.attempts[task_id] for task_id in goal.young)
    in_time = (task for task in young if _last_start(task) <= due_at and goal.is_up_to_date(task))
    return max((goal.young[task.id] for task in in_time), default=due_at)


def review(txn: Transaction, goal: Goal) -> bool:
    """Counts a rollout's progress, and ends it. True if that has made a new version."""
    if not goal.job.rollout.progress_at or not goal.to_run:
        return False
    job, subject = edit(goal.job), JobSubject(goal.job.name)
    rollout = job.rollout
    count_at = rollout.progress_at + min(COUNT_EVERY_S, goal.spec.update.deadline)
    if goal.updated < goal.to_run and not txn.is_due_or_wait(count_at, subject):
        return False
    available = goal.available
    is_complete = available >= goal.to_run and not rollout.canary
    if is_complete or available > rollout.most_ready:
        rollout.most_ready, rollout.progress_at = available, txn.now
        rollout.overdue = rollout.has_failed = False
        if is_complete:
            _complete(txn, job, goal)
    elif txn.is_due_or_wait(deadline_at(txn.view, goal), subject):
        _miss_deadline(txn, job, goal)
    txn.work_queue.add_at(min(goal.young.values(), default=math.inf), subject)
    if txn.state.put_job(job):
        txn.work_queue.add(subject)
    return job.version != goal.job.version


def _last_start(task: Attempt) -> float:
    """Each restart of a sidecar begins `min_ready` anew, and must not put off the deadline too."""
    return max([task.started_at, *(member.restart_at for member in task.members)])


def _has_served(state: Records, job: Job, version: int) -> bool:
    """A version that never had room for every rank is still one to go back to, unless it fails."""
    index = state.index.jobs[job.name]
    if not index.ready or job.rollout.has_failed:
        return False
    ranks = state.ranks_in(job.name, 0, index.of_run(0).ranks)
    if any(rank.crashed_after and index.runs_alike(rank.failed_version, version) for rank in ranks):
        return False
    return all(index.runs_alike(revision.version, version) for revision in index.wanted)


def _complete(txn: Transaction, job: Job, goal: Goal) -> None:
    rollout = job.rollout
    if not goal.index.runs_alike(rollout.stable_version, job.version):
        rollout.earlier_stable_version = rollout.stable_version
        rollout.stable_since = 0 if rollout.undoes else txn.now
    rollout.stable_version, rollout.progress_at = job.version, 0
    txn.note("rollout complete", job=job.name, version=job.version)


def _miss_deadline(txn: Transaction, job: Job, goal: Goal) -> None:
    note = partial(txn.note, alarming=True, job=job.name, version=job.version)
    if rolls_back_when_overdue(goal):
        note("rolling back", to=job.rollout.stable_version, reason="overdue")
        roll_back(txn, job, job.rollout.stable_version, automatic=True)
        job.updated_at = txn.now
    else:
        note("rollout overdue")
        job.rollout.overdue = True
