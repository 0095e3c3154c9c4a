"""Ways into the records, by job and by run.

Each entry follows from one record alone, so records may arrive in any order, as they do from a
snapshot. Standbys keep these too, which is why a takeover has nothing to build. A dict stands
where a set would do, because its order is the same in every process.
"""

import json
from collections import Counter, defaultdict
from typing import TypeVar

from hasched.core.lifecycle import OVER, RUNNING, shown_state
from hasched.errors import InvalidJob
from hasched.proto.records_pb2 import Attempt, Rank, Run, Version
from hasched.spec.job import MAX_INSTANCES, parse_job
from hasched.spec.job import Job as Spec

K = TypeVar("K")


def place(run: int, rank: int) -> int:
    """One number that sorts by run, then rank, so that a list need not decode every attempt."""
    return run * MAX_INSTANCES + rank


def is_at(where: int, run: int | None, rank: int | None) -> bool:
    return run in (None, where // MAX_INSTANCES) and rank in (None, where % MAX_INSTANCES)


class RunIndex:
    """A batch run, or a service."""

    __slots__ = ("live_states", "ranks", "vacant")

    def __init__(self) -> None:
        self.ranks: dict[int, None] = {}
        self.vacant: dict[int, None] = {}
        self.live_states: Counter[str] = Counter()

    @property
    def held(self) -> int:
        return len(self.ranks) - len(self.vacant)


class JobIndex:
    def __init__(self) -> None:
        # A spec that this release cannot read troubles only its own job, and only when used.
        self.specs: dict[int, Spec | InvalidJob] = {}
        self.runs: dict[int, Run] = {}
        self.open_runs: dict[int, None] = {}
        self.by_run: defaultdict[int, RunIndex] = defaultdict(RunIndex)
        # Attempts by ID, with the `place` of each.
        self.live: dict[str, int] = {}
        self.lingering: dict[str, int] = {}
        self.ended: dict[str, int] = {}  # roughly oldest first
        self.wanted_by_version: dict[int, dict[str, None]] = {}  # live, and meant to be
        self.per_agent: Counter[str] = Counter()
        self.last_started_at = 0.0

    def spec(self, version: int) -> Spec:
        spec = self.specs[version]
        if isinstance(spec, InvalidJob):
            raise InvalidJob([f"this release cannot read version {version}:", *spec.problems])
        return spec

    def of_run(self, run: int) -> RunIndex:
        return self.by_run.get(run) or RunIndex()


class Index:
    def __init__(self) -> None:
        self.jobs: dict[str, JobIndex] = {}
        self.unsettled: dict[str, None] = {}  # live attempts that are not simply running
        self.ended_count = 0

    def of_job(self, name: str) -> JobIndex:
        return self.jobs.get(name) or JobIndex()

    def version_changed(self, old: Version | None, new: Version | None) -> None:
        if new is not None:
            try:
                spec: Spec | InvalidJob = parse_job(json.loads(new.spec_json))
            except InvalidJob as error:
                spec = error
            self._open(new.job).specs[new.number] = spec
        elif old is not None:
            del self.jobs[old.job].specs[old.number]
            self._tidy(old.job, 0)

    def run_changed(self, old: Run | None, new: Run | None) -> None:
        if new is not None:
            job = self._open(new.job)
            job.runs[new.number] = new
            _include(job.open_runs, new.number, not new.ended_at)
        elif old is not None:
            job = self.jobs[old.job]
            del job.runs[old.number]
            job.open_runs.pop(old.number, None)
            self._tidy(old.job, old.number)

    def rank_changed(self, old: Rank | None, new: Rank | None) -> None:
        if new is not None:
            run = self._open(new.job).by_run[new.run]
            run.ranks[new.index] = None
            _include(run.vacant, new.index, not new.holder)
        elif old is not None:
            run = self.jobs[old.job].by_run[old.run]
            del run.ranks[old.index]
            run.vacant.pop(old.index, None)
            self._tidy(old.job, old.run)

    def attempt_changed(self, old: Attempt | None, new: Attempt | None) -> None:
        if old is not None:
            self._count(self.jobs[old.job], old, False)
        if new is not None:
            self._count(self._open(new.job), new, True)
        if old is not None and (new is None or new.state in OVER):
            self._tidy(old.job, old.run)

    def _count(self, job: JobIndex, attempt: Attempt, present: bool) -> None:
        task_id, state, step = attempt.id, attempt.state, 1 if present else -1
        kept = job.live if state not in OVER else job.lingering if attempt.lingering else job.ended
        if present:
            kept[task_id] = place(attempt.run, attempt.rank)
        else:
            del kept[task_id]
        if state in OVER:
            if attempt.lingering:
                _include(self.unsettled, task_id, present)
            else:
                self.ended_count += step
            return
        _add(job.by_run[attempt.run].live_states, shown_state(attempt), step)
        _add(job.per_agent, attempt.agent_id, step)
        if state != RUNNING or attempt.stop_reason:
            _include(self.unsettled, task_id, present)
        if not attempt.stop_reason:
            wanted = job.wanted_by_version.setdefault(attempt.version, {})
            _include(wanted, task_id, present)
            if not wanted:
                del job.wanted_by_version[attempt.version]
            job.last_started_at = max(job.last_started_at, attempt.started_at)

    def _open(self, name: str) -> JobIndex:
        return self.jobs.get(name) or self.jobs.setdefault(name, JobIndex())

    def _tidy(self, name: str, run_number: int) -> None:
        job = self.jobs[name]
        if (run := job.by_run.get(run_number)) and not (run.ranks or run.live_states):
            del job.by_run[run_number]
        if not (job.specs or job.runs or job.by_run or job.lingering or job.ended):
            del self.jobs[name]


def _include(members: dict[K, None], key: K, present: bool) -> None:
    if present:
        members[key] = None
    else:
        members.pop(key, None)


def _add(counts: Counter[str], key: str, step: int) -> None:
    if total := counts.get(key, 0) + step:
        counts[key] = total
    else:
        counts.pop(key)
