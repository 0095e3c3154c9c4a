"""Deletes finished one-off jobs when the cluster nears its limit of jobs.

Each leaves a small record, so that applying its file again brings it back and does not run it.
"""

import hashlib
import heapq
from collections.abc import Iterator
from itertools import islice

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import ExpiredJob, Job
from hasched.scheduler.jobs import history
from hasched.scheduler.model.state import key_of
from hasched.scheduler.transaction import Transaction

REVIEW_EVERY_S = 60.0


class Expiry:
    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = txn.state
        self._limits = txn.view.limits
        self._review_at = 0.0

    def has_room(self) -> bool:
        """Whether one more job fits, counting on the `review` that follows in this step."""
        if (lacking := len(self._state.jobs) + 1 - self._limits.jobs) <= 0:
            return True
        self._review_at = 0.0
        return len(list(islice(self._candidates(), lacking))) == lacking

    def review(self) -> None:
        limits, now, count = self._limits, self._txn.now, len(self._state.jobs)
        if now < self._review_at or (excess := count - limits.jobs * 3 // 4) <= 0:
            return
        if count > limits.jobs:
            # A few more than needed, since finding the oldest takes a few milliseconds.
            wanted = count - limits.jobs + limits.jobs // 1_000
            names = list(islice(self._candidates(), wanted))
        else:
            old = self._candidates(ended_by=now - limits.finished_job_retention_s)
            names = list(islice(old, min(excess, limits.expiries_per_step)))
        if not names or count <= limits.jobs:
            self._review_at = now + REVIEW_EVERY_S
        evictions = 0
        for name in names:
            evictions += len(self._state.index.jobs[name].ended)
            self._txn.guard(name, self._expire, name)
            if evictions >= limits.evictions_per_step:
                break

    def restore_run(self, job: Job, *, rerun: bool) -> bool:
        """Gives a new, unstored job the run that it had before it expired, if it is the same."""
        if (expired := self._state.expired_jobs.get(job.name)) is None:
            return False
        self._state.expired_jobs.delete(job.name)
        if rerun or expired.spec_digest != self._digest(job):
            return False
        run = edit(expired.run)
        run.version, job.runs = job.version, run.number
        self._state.put_run(run)
        return True

    def _candidates(self, ended_by: float = float("inf")) -> Iterator[str]:
        """The finished one-off jobs, by when they ended, or were changed or brought back since."""
        heap = [(at, name) for name, at in self._state.index.first_run_ended_at.items()]
        heapq.heapify(heap)
        while heap and heap[0][0] <= ended_by:
            at, name = heapq.heappop(heap)
            if not self._is_one_off(name):
                continue
            if (updated_at := self._state.jobs[name].updated_at) > at:
                heapq.heappush(heap, (updated_at, name))
            else:
                yield name

    def _is_one_off(self, name: str) -> bool:
        state = self._state
        job, spec = state.jobs.get(name), state.current_spec(name)
        if job is None or spec is None or job.runs != 1 or spec.schedule or spec.after:
            return False
        index = state.index.jobs[name]
        is_busy = index.live or index.lingering or job.deleting or name in self._txn.faults
        return not is_busy and name not in state.index.dependents

    def _expire(self, name: str) -> None:
        """For a job with a long history, this has to be called in several steps."""
        state, expired_jobs = self._state, self._state.expired_jobs
        record = ExpiredJob(
            spec_digest=self._digest(state.jobs[name]), run=state.runs[key_of(name, 1)]
        )
        history.forget(self._txn, name, "job expired")
        if state.jobs.get(name) is None:
            expired_jobs.put(name, record)
            limit = self._limits.expired_jobs
            if len(expired_jobs) > limit + limit // 1_000:
                for oldest in list(islice(expired_jobs, len(expired_jobs) - limit)):
                    expired_jobs.delete(oldest)

    def _digest(self, job: Job) -> bytes:
        text = self._state.versions[key_of(job.name, job.version)].spec_json
        return hashlib.blake2b(text.encode(), digest_size=16).digest()
