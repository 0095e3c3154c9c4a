"""Turns each instant of a schedule into one run or one skip.

The job's record says up to when that has been done, and moves in the same commit as the run. So no
instant is handled twice, whatever the clocks of successive leaders say.
"""

from functools import lru_cache

from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job
from hasched.scheduler.batch import runs
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.transaction import Transaction
from hasched.spec.sections.schedule import Schedule

# An instant that is handled later than this, or after the next has come, was missed.
MISSED_AFTER_S = 60.0
MAX_INSTANTS_CAUGHT_UP = 1_000

# A job is reviewed at each change of one of its tasks, and searching a calendar is slow.
next_instant = lru_cache(maxsize=50_000)(Schedule.next_after)


def tick(txn: Transaction, job: Job, schedule: Schedule) -> bool:
    """Changes `job`, which the caller stores. True if it stopped runs, to replace them."""
    if txn.state.cluster.paused:
        return False  # on resuming, `missed` decides
    index, replaced = txn.state.index.jobs[job.name], False
    for _ in range(txn.view.limits.instants_per_review):
        if (instant := next_instant(schedule, job.scheduled_through)) > txn.now:
            break
        job.scheduled_through = instant
        start_by = instant + schedule.start_deadline if schedule.start_deadline else 0
        if instant <= txn.state.cluster.unrecorded_until:
            runs.start(txn, job, instant, skipped=records.RESTORED)
            continue
        is_latest = next_instant(schedule, instant) > txn.now
        skipped = records.NO_REASON
        if 0 < start_by <= txn.now:
            skipped = records.START_DEADLINE
        elif not is_latest or txn.now - instant > MISSED_AFTER_S:
            if schedule.missed == "run-all":
                # They queue, or `overlap` would undo all but one.
                runs.start(txn, job, instant, start_by=start_by)
                continue
            if schedule.missed == "skip" or not is_latest:
                skipped = records.MISSED
        # An instant waits behind a backfill's run: it is not lost to it, and does not stop it.
        earlier = [run for run in runs.in_line(index) if not run.backfill]
        if not skipped and earlier and schedule.overlap == "skip":
            skipped = records.OVERLAP
        if job.stopped:
            skipped = records.JOB_STOPPED
        if not skipped and schedule.overlap == "replace":
            replaced |= bool(earlier)
            for run in earlier:
                runs.stop(txn, run, records.SUPERSEDED)
        runs.start(txn, job, instant, skipped=skipped, start_by=start_by)
    else:
        _pass_over_old_instants(txn, job, schedule)
    due_at = next_instant(schedule, job.scheduled_through)
    txn.work_queue.add_at(max(due_at, txn.now + 0.001), JobSubject(job.name))
    return replaced


def _pass_over_old_instants(txn: Transaction, job: Job, schedule: Schedule) -> None:
    """After a long pause, a short interval would keep the leader busy with recording skips."""
    last = txn.state.index.jobs[job.name].runs[job.runs]
    if schedule.every and last.skipped:
        end = min(txn.now, schedule.ends_at)
        oldest = end - MAX_INSTANTS_CAUGHT_UP * schedule.every.average_seconds
        job.scheduled_through = max(job.scheduled_through, oldest)
