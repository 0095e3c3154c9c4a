"""What the end of a service's task says about its version. Rollouts decide by these records."""

from hasched.ha.log.table import edit
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

# A task that fails by itself this soon has crashed early. The next must outlast it by half.
EARLY_CRASH_S = 300.0
OUTLAST_FACTOR = 1.5
# A version is no longer stable if a rank crashes early twice in a row, this soon after the rollout.
PROBATION_S = 2 * EARLY_CRASH_S
_FAILED_TO_START = (records.LAUNCH_FAILED, records.INIT_FAILED)


def min_ready_from(view: View, attempt: Attempt) -> float:
    """When `min_ready` begins for a task that has just become ready. 0 stands for its start."""
    if (restart_at := max((m.restart_at for m in attempt.members), default=0)) > view.now:
        return restart_at  # of a sidecar
    rank, job = view.state.rank_held_by(attempt), view.state.jobs.get(attempt.job)
    if job and rank and rank.crashed_after and rank.failed_version == attempt.version:
        is_on_trial = job.rollout.progress_at and attempt.version != job.rollout.stable_version
        is_suspect = is_on_trial or rank.failures > 1
        return view.now + (OUTLAST_FACTOR * rank.crashed_after if is_suspect else 0)
    return view.now if Attempt.PASSING in (attempt.health, attempt.readiness) else 0


def count(txn: Transaction, rank: Rank, attempt: Attempt) -> None:
    """Takes a failed task. Changes `rank`, which the caller stores."""
    uptime_s = txn.now - attempt.started_at
    is_repeat = bool(rank.crashed_after) and rank.failed_version == attempt.version
    is_early = _has_crashed(attempt) and uptime_s < EARLY_CRASH_S
    rank.crashed_after = max(uptime_s, 0.001) if is_early else 0
    job = edit(txn.state.jobs[attempt.job])
    rollout = job.rollout
    if not txn.state.index.jobs[job.name].runs_alike(attempt.version, job.version):
        return
    if is_early and is_repeat and txn.now < rollout.stable_since + PROBATION_S:
        rollout.stable_version, rollout.stable_since = rollout.earlier_stable_version, 0
        rollout.progress_at, rollout.most_ready = txn.now, 0
        txn.note("version keeps crashing", alarming=True, job=job.name, version=job.version)
    is_own_fault = _has_crashed(attempt) or attempt.reason in _FAILED_TO_START
    if is_own_fault and rollout.progress_at and attempt.restarts == job.restarts:
        rollout.has_failed = True
    txn.state.put_job(job)


def lost_at(view: View, attempt: Attempt) -> float:
    """When a task of the stable version was lost during a rollout. 0 for any other that ended."""
    rollout, index = view.state.jobs[attempt.job].rollout, view.state.index.jobs[attempt.job]
    is_stable = index.runs_alike(attempt.version, rollout.stable_version)
    if not rollout.progress_at or not is_stable or attempt.stop_reason == records.UPDATED:
        return 0
    return attempt.unreachable_at or view.now


def _has_crashed(attempt: Attempt) -> bool:
    """A host's reboot ends Mesos's own executors too, and does not count against a version."""
    if attempt.reason == records.EXECUTOR_LOST:
        return bool(attempt.executor_id)
    return attempt.reason in (records.EXITED, records.UNHEALTHY, records.OVER_LIMIT)
