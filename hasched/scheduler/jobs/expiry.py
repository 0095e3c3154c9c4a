"""Deletes finished jobs: after their `expire_after`, or to make room for new jobs.

Only one-off jobs make room, when the cluster nears its limit of jobs, or a team its share.
Each leaves a small record, so that applying its file again brings it back and does not run it.
"""

import hashlib
import heapq
import math
from collections.abc import Iterator
from itertools import islice

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import ExpiredJob, Job
from hasched.scheduler.batch.cron import next_instant
from hasched.scheduler.jobs import history
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.lookup import followers_of, jobs_before
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.transaction import Transaction
from hasched.spec.names import namespace_of

REVIEW_EVERY_S = 60.0


class Expiry:
    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = txn.state
        self._limits = txn.view.limits
        self._review_at = 0.0
        self._crowded: dict[str, None] = {}  # namespaces whose finished jobs have to make room

    def has_room(self) -> bool:
        """Whether one more job fits, counting on the `review` that follows in this step."""
        if (lacking := len(self._state.jobs) + 1 - self._limits.jobs) <= 0:
            return True
        self._review_at = 0.0
        return len(list(islice(self._candidates(), lacking))) == lacking

    def has_share(self, namespace: str) -> bool:
        """Whether the namespace holds fewer jobs than are free, counting on `review` likewise."""
        if not (lacking := self._beyond_share(namespace, new=1)):
            return True
        self._crowded[namespace] = None
        return len(list(islice(self._candidates(namespace=namespace), lacking))) == lacking

    def review(self) -> None:
        for namespace in list(self._crowded):
            wanted = min(self._beyond_share(namespace), self._limits.expiries_per_step)
            names = list(islice(self._candidates(namespace=namespace), wanted))
            self._expire_some(names)
            if not names or not self._beyond_share(namespace):
                del self._crowded[namespace]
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
        self._expire_some(names)

    def restore_run(self, job: Job, *, rerun: bool) -> bool:
        """Gives a new, unstored job the run that it had before it expired, if it is the same."""
        if (expired := self._state.expired_jobs.get(job.name)) is None:
            return False
        self._state.expired_jobs.delete(job.name)
        if rerun or expired.spec_digest != _digest(self._state, job):
            return False
        run = edit(expired.run)
        run.version, job.runs = job.version, run.number
        self._state.put_run(run)
        return True

    def _beyond_share(self, namespace: str, new: int = 0) -> int:
        """How many of its jobs must go for it to hold, with `new` more, half of what others leave.

        The others' finished one-off jobs do not count, since they expire when room is needed.
        """
        index = self._state.index
        own, free = index.job_counts.get(namespace, 0), self._limits.jobs - len(self._state.jobs)
        # Each job that comes or goes moves both numbers.
        if (excess := own - free + 2 * new) < 2:
            return 0
        others = (name for name in index.first_run_ended_at if namespace_of(name) != namespace)
        return (excess - len(list(islice(filter(self._is_one_off, others), excess)))) // 2

    def _candidates(
        self, ended_by: float = float("inf"), namespace: str | None = None
    ) -> Iterator[str]:
        """The finished one-off jobs, by when they ended, or were changed or brought back since."""
        heap = [(at, name) for name, at in self._state.index.first_run_ended_at.items()]
        heapq.heapify(heap)
        while heap and heap[0][0] <= ended_by:
            at, name = heapq.heappop(heap)
            if namespace not in (None, namespace_of(name)) or not self._is_one_off(name):
                continue
            if (updated_at := self._state.jobs[name].updated_at) > at:
                heapq.heappush(heap, (updated_at, name))
            else:
                yield name

    def _is_one_off(self, name: str) -> bool:
        state = self._state
        job, spec = state.jobs.get(name), state.current_spec(name)
        if job is None or spec is None or job.runs != 1 or not spec.runs_on_apply:
            return False
        index = state.index.jobs[name]
        is_busy = index.live or index.lingering or job.deleting or name in self._txn.faults
        return not is_busy and name not in state.index.dependents

    def _expire_some(self, names: list[str]) -> None:
        evictions = 0
        for name in names:
            evictions += len(self._state.index.jobs[name].ended)
            self._txn.guard(name, _expire, self._txn, name)
            if evictions >= self._limits.evictions_per_step:
                break


def expire_if_due(txn: Transaction, job: Job, expire_after: float) -> None:
    """Part of the job's review. A chain expires from its end, once all of it has been idle."""
    state, subject = txn.state, JobSubject(job.name)
    if (due_at := expires_at(state, job)) == math.inf:
        return  # whatever changes that has the job reviewed
    if not txn.is_due_or_wait(due_at, subject):
        return
    earlier = (_idle_since(state, each) for each in jobs_before(state, job.name))
    is_chain_idle = all(since is not None and since + expire_after <= txn.now for since in earlier)
    if is_chain_idle and not followers_of(state, job.name) and not state.cluster.paused:
        _expire(txn, job.name)
    else:
        txn.work_queue.add_at(txn.now + min(max(expire_after, 1.0), REVIEW_EVERY_S), subject)


def expires_at(state: Records, job: Job) -> float:
    """The earliest. Never, for a job that has had no run, or has more to do."""
    spec = state.current_spec(job.name)
    if spec and spec.expire_after and (since := _idle_since(state, job)):
        return max(since, job.updated_at) + spec.expire_after
    return math.inf


def _idle_since(state: Records, job: Job) -> float | None:
    index, spec = state.index.jobs[job.name], state.current_spec(job.name)
    if spec is None or index.open_runs or index.live or index.lingering:
        return None
    if spec.schedule and next_instant(spec.schedule, job.scheduled_through) < math.inf:
        return None
    if any(backfill.waiting and not backfill.cancelled for backfill in job.backfills):
        return None
    return max((run.ended_at for run in index.runs.values()), default=0)


def _expire(txn: Transaction, name: str) -> None:
    """For a job with a long history, this has to be called in several steps."""
    state, expired_jobs = txn.state, txn.state.expired_jobs
    last = next(state.index.jobs[name].newest_runs())
    record = ExpiredJob(spec_digest=_digest(state, state.jobs[name]), run=last)
    if last.params:  # which can be large, and `apply` starts no such run
        record.spec_digest = b""
        del record.run.params[:]
    history.forget(txn, name, "job expired")
    if state.jobs.get(name) is None:
        expired_jobs.put(name, record)
        limit = txn.view.limits.expired_jobs
        if len(expired_jobs) > limit + limit // 1_000:
            for oldest in list(islice(expired_jobs, len(expired_jobs) - limit)):
                expired_jobs.delete(oldest)


def _digest(state: Records, job: Job) -> bytes:
    text = state.versions[key_of(job.name, job.version)].spec_json
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
