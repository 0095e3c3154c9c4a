"""The client's method that waits until a run has ended or a service has settled."""

import itertools
import math
import time
from collections.abc import Callable

from hasched import documents
from hasched.client.connection import Connection, path_of, require_seconds
from hasched.client.transport import Document, Request
from hasched.errors import Conflict, Unavailable
from hasched.spec.units import format_duration

FIRST_POLL_SECONDS = 0.05
LAST_POLL_SECONDS = 0.5

Progress = documents.JobStatus | documents.RunStatus


class Waiting(Connection):
    def wait(
        self,
        job: str,
        *,
        run: int | None = None,
        followers: bool = False,
        timeout: float | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Progress:
        """Waits until a batch run has ended, or a service has settled.

        Returns the run's RunStatus or the service's JobStatus: look at its `state`. The run is the
        latest that was not skipped, or the first to come, unless `run` names one. With `followers`,
        it also waits for the jobs that come `after` it: look at the `state` of each of the
        status's `followers` too.

        A service has settled when it is running with its rollout complete and no old task left, or
        stopped, or when its `rollout` is overdue, or awaits promotion with every rank ready.

        `on_progress` is called with each status fetched. Once the cluster has answered, an outage
        does not end the wait. Raises TimeoutError after `timeout` seconds, and Conflict if the
        scheduler has set the job aside.
        """
        job = self.full_name(job)
        if timeout is not None:
            require_seconds(timeout)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        status: Progress | None = None
        for poll in itertools.count(1):
            try:
                status = self._progress(job, run, deadline, followers)
            except Unavailable:
                if status is None:
                    raise
            else:
                # Runs that start meanwhile are not the one waited for.
                run = status.number if isinstance(status, documents.RunStatus) else None
                if on_progress:
                    on_progress(status)
                if _is_settled(status) and not (followers and _unfinished_follower(status)):
                    return status
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                break
            time.sleep(min(poll * FIRST_POLL_SECONDS, LAST_POLL_SECONDS, remaining))
        waited = format_duration(max(timeout or 0, 0))
        if status and _is_settled(status) and (late := _unfinished_follower(status)):
            raise TimeoutError(f"{late.full_job} is still {late.state} after {waited}")
        raise TimeoutError(f"{job} is still {status and status.state} after {waited}")

    def _progress(self, name: str, run: int | None, deadline: float, followers: bool) -> Progress:
        def get(answer: type[Document], *steps: str | int) -> Document:
            # The last poll, at the deadline, still needs time for its answer.
            timeout = min(self._timeout, max(deadline - time.monotonic(), 1.0))
            return self._transport.send(Request("GET", path_of("jobs", *steps)), answer, timeout)

        job = get(documents.JobStatus, name)
        number = job.run if run is None else run
        if run is None and job.last_run in ("pending", "running") and "schedule" in job.spec:
            # The job's `run` is an older one, if the latest is queued behind that.
            runs = get(documents.RunPage, name, "runs").runs
            number = max((each.number for each in runs if not each.ended_at), default=number)
        status = job if number is None else get(documents.RunStatus, name, "runs", number)
        if job.fault and not _is_settled(status):
            raise Conflict(f"the scheduler has set {name} aside: {job.fault}")
        late = _unfinished_follower(status) if followers else None
        if late and (fault := get(documents.JobStatus, late.full_job).fault):
            raise Conflict(f"the scheduler has set {late.full_job} aside: {fault}")
        return status


def _unfinished_follower(status: Progress) -> documents.Follower | None:
    followers = status.followers if isinstance(status, documents.RunStatus) else None
    return next((f for f in followers or () if f.state in ("waiting", "pending", "running")), None)


def _is_settled(status: Progress) -> bool:
    if isinstance(status, documents.RunStatus) or status.kind == "batch":
        return status.state in ("succeeded", "failed", "stopped", "skipped")
    rollout = status.rollout.state if status.rollout else "complete"
    if status.state == "stopped" or rollout == "overdue":
        return True
    counts = status.counts
    if rollout == "awaiting_promotion":
        return counts.ready >= counts.wanted - counts.stopped
    has_leftovers = counts.stopping or counts.launching + counts.running > counts.wanted
    return status.state == "running" and rollout == "complete" and not has_leftovers
