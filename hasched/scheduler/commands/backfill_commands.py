"""Commands that begin and cancel a backfill. `outline` is also the dry run."""

import math
from datetime import datetime
from functools import cache

from hasched.errors import Conflict, InvalidInput
from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Backfill, Job
from hasched.scheduler.batch import backfills
from hasched.scheduler.commands import admission, stored_format
from hasched.scheduler.model import params, requests
from hasched.scheduler.model.lookup import find_job, scheduled_head
from hasched.scheduler.model.requests import Backfilled
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.sections.schedule import Schedule


def carry_out(txn: Transaction, command: requests.BackfillCommand) -> Backfilled:
    job = edit(find_job(txn.state, command.job))
    if isinstance(command, requests.CancelBackfill):
        if not job.backfills:
            raise Conflict(f"job {job.name!r} has had no backfill")
        backfill = edit(job.backfills[-1])
        backfill.cancelled |= backfills.is_active(backfill)
    else:
        backfill = outline(txn.view, job, command)
        stored_format.require_format_2(txn, "a backfill")
    # A new one says all that is known of its range, so a repeat pushes no other range out.
    kept = [each for each in job.backfills if not _is_same_work(each, backfill)]
    kept = [*map(edit, kept), backfill][-txn.view.limits.backfills_per_job :]
    del job.backfills[:]
    job.backfills.extend(kept)
    txn.state.put_job(job)
    txn.review_job(job.name)
    return Backfilled(job.name, backfill)


def outline(view: View, job: Job, command: requests.StartBackfill) -> Backfill:
    """The backfill that the command would store. A repeat goes on with the one under way."""
    admission.check_has_runs(job)
    admission.check_not_stopped(view, job)
    spec = view.state.spec(job.name, job.version)
    schedule, latest = _schedule_of(view, spec)
    backfill = Backfill(
        number=job.backfills[-1].number + 1 if job.backfills else 1,
        first=_instant(command.first, schedule),
        last=_instant(command.last, schedule) if command.last else math.inf,
        params=params.resolve(view.state, spec, command.params),
        parallelism=command.parallelism,
        rerun=Backfill.Rerun.Value(command.rerun.upper()),
    )
    if job.backfills and backfills.is_active(active := job.backfills[-1]) and not active.cancelled:
        if not _is_same_work(active, backfill) or active.rerun != backfill.rerun:
            raise Conflict(
                f"job {job.name!r} has another backfill under way; wait for it, or end it with "
                f"`hasched backfill {job.name} --cancel`"
            )
        active = edit(active)
        active.parallelism = command.parallelism
        return active
    backfills.plan(view.state, job, backfill, _times(view, schedule, backfill, latest))
    return backfill


def _is_same_work(one: Backfill, other: Backfill) -> bool:
    return (one.first, one.last, one.params) == (other.first, other.last, other.params)


def _schedule_of(view: View, spec: Spec) -> tuple[Schedule, float]:
    """With the latest time to backfill. Later instants are left to the schedule itself."""
    if (head := scheduled_head(view.state, spec)) and head.schedule:
        return head.schedule, view.state.jobs[head.full_name].scheduled_through
    return _daily(), view.now


@cache
def _daily() -> Schedule:
    return Schedule(cron="@daily")


def _instant(time: datetime, schedule: Schedule) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=schedule.zone)).timestamp()


def _times(view: View, schedule: Schedule, backfill: Backfill, latest: float) -> list[int]:
    if backfill.last < backfill.first:
        raise InvalidInput("the range ends before it begins; swap --from and --to")
    times, time, most = list[int](), backfill.first - 0.001, view.limits.times_per_backfill
    while (time := schedule.next_after(time)) <= min(backfill.last, latest):
        if len(times) == most:
            last = datetime.fromtimestamp(times[-1], schedule.zone).isoformat()
            raise InvalidInput(
                f"a backfill covers at most {most:,} times, which here reach to {last}; "
                "divide the range"
            )
        times.append(int(time))
    if not times and backfill.last < math.inf:
        raise InvalidInput("no past time of the job's schedule lies in this range")
    return times
