"""Deletes old attempts, runs and versions, so that the store stays bounded.

An attempt that may still be running is never deleted: its record is what gets it stopped.
"""

import heapq
from collections.abc import Iterable

from hasched.proto.records_pb2 import Job
from hasched.scheduler.context import Context
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.model.job_index import JobIndex
from hasched.scheduler.model.state import key_of


class History:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = context.state
        self._limits = context.limits

    def trim(self, job: Job, index: JobIndex) -> None:
        limits = self._limits
        kept = (
            limits.ended_attempts_per_batch_job if job.batch else limits.ended_attempts_per_service
        )
        self._evict(index.ended, _excess(len(index.ended), kept))
        if len(index.runs) - len(index.open_runs) > limits.ended_runs_per_job:
            # Apart, so that a stopped job's skips do not push out its last real runs.
            skipped = set(index.skipped_runs)
            for numbers in (skipped, index.runs.keys() - index.open_runs.keys() - skipped):
                for number in sorted(numbers)[: -limits.ended_runs_per_job]:
                    self._state.runs.delete(key_of(job.name, number))
        if len(index.specs) > limits.versions_per_job:
            in_use = {index.runs[run].version for run in index.open_runs}
            in_use |= {job.rollout.stable_version, job.rollout.earlier_stable_version}
            in_use |= {edition.version for edition in index.wanted}
            for number in sorted(index.specs)[: -limits.versions_per_job]:
                # A corrected run can have live tasks of the version that it began with.
                has_tasks = job.batch and self._state.index.live_tasks(job.name, number)
                if number not in in_use and not has_tasks:
                    self._state.versions.delete(key_of(job.name, number))

    def trim_cluster(self) -> None:
        ended = self._state.index.attempt_ended_at
        self._evict(ended, _excess(len(ended), self._limits.ended_attempts))

    def forget(self, name: str, note: str = "job deleted") -> None:
        """Deletes a job that has no open rank, a slice at a time. Its own record goes last."""
        index = self._state.index.of_job(name)
        self._evict(index.ended, len(index.ended))
        if index.ended:
            self._context.work_queue.add_at(self._context.now + 0.001, JobSubject(name))
            return
        for number in list(index.runs):
            self._state.runs.delete(key_of(name, number))
        for number in list(index.specs):
            self._state.versions.delete(key_of(name, number))
        if self._state.jobs.get(name):
            self._state.jobs.delete(name)
            self._context.note(note, job=name)

    def _evict(self, task_ids: Iterable[str], count: int) -> None:
        """Those that ended first. A snapshot loads them in the order of their launches."""
        if not (count := min(count, self._limits.evictions_per_step)):
            return
        ended_at = self._state.index.attempt_ended_at
        for task_id in heapq.nsmallest(count, task_ids, key=ended_at.__getitem__):
            self._state.attempts.delete(task_id)
            for number in list(self._state.index.messages.numbers.of(task_id)):
                self._state.messages.delete(key_of(task_id, number))


def _excess(count: int, limit: int) -> int:
    """Nothing until a hundredth over, because finding the oldest takes a few milliseconds."""
    return count - limit if count > limit + limit // 100 else 0
