"""Makes the records of a backup safe to lead from.

Work may have gone on after the backup, and Mesos cannot say what has run and ended. So whatever
could repeat such work waits for a user's word.
"""

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import is_live
from hasched.scheduler.event_recorder import EventRecorder
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.state import State


def prepare(state: State, now: float, *, is_latest: bool) -> list[str]:
    """Returns the batch jobs whose runs are held. `is_latest` means that nothing has run since."""
    cluster = edit(state.cluster)
    cluster.paused, cluster.restored_at = True, now
    if not is_latest:
        cluster.unrecorded_until, cluster.expects_strays = now, True
    state.put_cluster(cluster)
    for attempt in [edit(attempt) for attempt in state.attempts.values() if is_live(attempt)]:
        attempt.may_have_started = True
        attempt.miscounted |= bool(attempt.executor_id) and not is_latest
        state.attempts.amend(attempt.id, attempt)
    held: dict[str, None] = {}
    for run in [edit(run) for run in state.runs.values() if not run.ended_at]:
        run.held |= not is_latest and not run.stop_reason
        state.put_run(run)
        if run.held:
            held[run.job] = None
    for job in [edit(job) for job in state.jobs.values() if job.backfills and not is_latest]:
        for backfill in job.backfills:  # the times that wait may have had their runs
            backfill.cancelled |= bool(backfill.waiting)
        state.put_job(job)
    for key in list(state.claims):  # their room has long been offered to others
        state.claims.delete(key)
    for number in list(state.epochs):  # the new store counts its own
        state.epochs.delete(number)
    # The new store numbers its events on from the backup's, so only those keep their IDs.
    for progress in [edit(each) for each in state.webhook_progress.values() if each.store_id]:
        progress.origins.add(store_id=progress.store_id, through=state.events.last_id)
        progress.store_id = ""
        state.webhook_progress.put(progress.webhook, progress)
    EventRecorder(state, Limits(), epoch=0).record_step(now)
    state.mark_committed()
    return sorted(held)
