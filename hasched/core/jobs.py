"""The review of one job: opening its ranks, ending its runs, rolling it, and forgetting it."""

from collections.abc import Iterator

from hasched.core.agenda import JobSubject, RankSubject, Subject
from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.demand import Demand
from hasched.core.history import History
from hasched.core.index import JobIndex
from hasched.core.lifecycle import LAUNCHING, RUNNING, AttemptState
from hasched.core.table import edit
from hasched.errors import InvalidJob
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Job, Rank, Run
from hasched.spec.job import Job as Spec

# A rollout moves on only when no task has started for this long, so that a version which
# crashes at once takes down one task and not all of them.
SETTLE_S = 1.0


def wanted_instances(job: Job) -> int:
    return 0 if job.stopped or job.deleting else job.instances


def outdated_versions(job: Job, index: JobIndex) -> list[int]:
    """The versions of a service's live tasks that run with something other than its spec."""
    current = _runs_with(index.spec(job.version))
    return [v for v in index.wanted_by_version if _runs_with(index.specs[v]) != current]


def _runs_with(spec: Spec | InvalidJob) -> object:
    if isinstance(spec, InvalidJob):
        return None  # so that applying a readable version replaces its tasks
    return spec.command, spec.resources, spec.ports, spec.env


class Jobs:
    def __init__(self, context: Context, attempts: Attempts, demand: Demand) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._demand = demand
        self.history = History(context)
        # For each service, the ranks below this are known to have a record.
        self._opened: dict[str, int] = {}

    def reconsider(self, name: str) -> None:
        """Has the job and all of its ranks reviewed, because its goal may have changed."""
        self._opened.pop(name, None)
        self._demand.withdraw_job(name)
        self._context.agenda.add(JobSubject(name))
        self._context.agenda.sweep(self._ranks_of(name))

    def reconsider_all(self) -> None:
        """Ranks that wait come first, so that a new leader launches before it has seen the rest."""
        names = list(self._state.index.jobs)
        self._context.agenda.sweep(rank for name in names for rank in self._ranks_of(name))
        self._context.agenda.sweep(map(JobSubject, names))
        self._context.agenda.sweep(
            rank for name in names for rank in self._ranks_of(name, only_vacant=True)
        )

    def review(self, name: str) -> None:
        job, index = self._state.jobs.get(name), self._state.index.of_job(name)
        if job is None:
            self.history.forget(name)
            return
        for number in list(index.open_runs):
            self._advance_run(index, index.runs[number])
        if job.deleting and not index.open_runs and not index.of_run(0).ranks:
            self._opened.pop(name, None)
            self.history.forget(name)
            return
        if not job.batch and wanted_instances(job):
            self._open_service_ranks(job, index)
            self._roll(job, index)
        self.history.trim(job, index)

    def _ranks_of(self, name: str, *, only_vacant: bool = False) -> Iterator[Subject]:
        for number, run in list(self._state.index.of_job(name).by_run.items()):
            for rank in list(run.vacant if only_vacant else run.ranks):
                yield RankSubject(name, number, rank)

    def _advance_run(self, index: JobIndex, run: Run) -> None:
        ranks = index.of_run(run.number)
        if not run.stop_reason and run.opened < run.size:
            room = min(
                run.size - run.opened,
                (index.spec(run.version).parallelism or run.size) - len(ranks.ranks),
                self._context.limits.vacant_ranks_per_run - len(ranks.vacant),
            )
            if room > 0:
                for number in range(run.opened, run.opened + room):
                    self._open_rank(run.job, run.number, number)
                run = edit(run)
                run.opened += room
                self._state.put_run(run)
        elif not ranks.ranks:
            run = edit(run)
            run.ended_at = self._context.now
            self._state.put_run(run)
            self._context.note(
                "run ended", job=run.job, run=run.number, succeeded=run.succeeded, failed=run.failed
            )

    def _open_service_ranks(self, job: Job, index: JobIndex) -> None:
        service, wanted = index.of_run(0), wanted_instances(job)
        room = self._context.limits.vacant_ranks_per_run - len(service.vacant)
        number = self._opened.get(job.name, 0)
        while number < wanted and room > 0:
            if number not in service.ranks:
                self._open_rank(job.name, 0, number)
                room -= 1
            number += 1
        self._opened[job.name] = number

    def _open_rank(self, job: str, run: int, number: int) -> None:
        self._state.put_rank(Rank(job=job, run=run, index=number))
        self._context.agenda.add(RankSubject(job, run, number))

    def _roll(self, job: Job, index: JobIndex) -> None:
        """Stops one outdated task, if every rank is running. Its rank then gets the new version."""
        if self._state.cluster.paused or not (versions := outdated_versions(job, index)):
            return
        service = index.of_run(0)
        if service.live_states["launching"]:
            # It serves nobody yet, and may be stuck on the very fault that the update mends.
            self._stop_one(index, versions, LAUNCHING)
        elif service.live_states["running"] == len(service.ranks) == wanted_instances(job):
            if (settled_at := index.last_started_at + SETTLE_S) > self._context.now:
                self._context.agenda.add_at(settled_at, JobSubject(job.name))
            else:
                self._stop_one(index, versions, RUNNING)

    def _stop_one(self, index: JobIndex, versions: list[int], state: AttemptState) -> None:
        # Few attempts are launching and many are running, so look among the fewer.
        task_ids = (
            self._state.index.unsettled
            if state == LAUNCHING
            else index.wanted_by_version[versions[0]]
        )
        for task_id in task_ids:
            if any(task_id in index.wanted_by_version[version] for version in versions):
                attempt = self._state.attempts[task_id]
                if attempt.state == state:
                    self._attempts.stop(attempt, records.UPDATED)
                    return
