"""The index of one job's versions, runs, ranks and attempts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hasched.errors import InvalidJob
from hasched.proto.records_pb2 import Attempt, Run
from hasched.scheduler.model.groups import Groups, PlacementCounts, add, include
from hasched.scheduler.model.lifecycle import is_out_of_reach, is_ready, shown_state
from hasched.scheduler.model.results import Results
from hasched.scheduler.model.task_ids import key_matches
from hasched.spec.job import Job as Spec


class Revision(NamedTuple):
    """What a task was launched with, in the respects for which it can be replaced."""

    version: int
    restarts: int
    needs_digest: int

    @classmethod
    def of(cls, attempt: Attempt) -> "Revision":
        return cls(attempt.version, attempt.restarts, attempt.needs_digest)


class RunIndex:
    """A batch run, or a service."""

    __slots__ = ("live_states", "ranks", "vacant")

    def __init__(self) -> None:
        self.ranks: dict[int, None] = {}
        self.vacant: dict[int, None] = {}
        self.live_states: Counter[str] = Counter()

    @property
    def filled(self) -> int:
        """How many ranks have a task."""
        return len(self.ranks) - len(self.vacant)

    def unopened(self, run: Run) -> int:
        """How many ranks of a run that has not been stopped have yet to get a record."""
        if run.listed:
            return run.size - run.succeeded - run.failed - len(self.ranks)
        return run.size - run.opened


class JobIndex:
    def __init__(self) -> None:
        # A spec that this release cannot read troubles only its own job, and only when used.
        self.specs: dict[int, Spec | InvalidJob] = {}
        self.runs: dict[int, Run] = {}
        self.open_runs: dict[int, None] = {}
        self.skipped_runs: dict[int, None] = {}
        self.by_run: defaultdict[int, RunIndex] = defaultdict(RunIndex)
        # Attempts by ID, with the `sort_key` of each.
        self.live: dict[str, int] = {}
        self.lingering: dict[str, int] = {}
        self.ended: dict[str, int] = {}  # roughly oldest first
        self.placements = PlacementCounts()
        # The rest is for a service. An attempt is wanted if it is live, and meant to be.
        self.wanted: Groups[Revision, str] = Groups()
        self.unready: dict[str, None] = {}
        self.ready_by_revision: dict[Revision, int] = {}
        self.surging: dict[int, None] = {}  # ranks with a predecessor
        self.min_ready_from: dict[str, float] = {}  # of each ready attempt
        self.readiness_changes = 0

    @property
    def ready(self) -> int:
        return sum(self.ready_by_revision.values())

    @cached_property
    def results(self) -> Results:
        return Results.of(self.runs.values())

    def runs_changed(self) -> None:
        vars(self).pop("results", None)

    def spec(self, version: int) -> Spec:
        spec = self.specs[version]
        if isinstance(spec, InvalidJob):
            raise InvalidJob([f"this release cannot read version {version}:", *spec.problems])
        return spec

    def readable(self, version: int) -> Spec | None:
        """None if the version is not kept, or this release cannot read it."""
        spec = self.specs.get(version)
        return spec if isinstance(spec, Spec) else None

    def runs_alike(self, version: int, other: int) -> bool:
        """Whether two versions launch the same task. An unreadable one is like no other."""
        if version == other:
            return True
        one, two = self.readable(version), self.readable(other)
        return bool(one and two and one.launch_form == two.launch_form)

    def newest_runs(self) -> Iterator[Run]:
        return (self.runs[number] for number in sorted(self.runs, reverse=True))

    def held_runs(self) -> list[Run]:
        return [self.runs[number] for number in self.open_runs if self.runs[number].held]

    def of_run(self, run: int) -> RunIndex:
        return self.by_run.get(run) or RunIndex()

    def lingering_in(self, run: int) -> list[str]:
        """The run's attempts that are recorded as over, and have shown life since."""
        return [task for task, key in self.lingering.items() if key_matches(key, run)]

    def count_start(self, run: int) -> None:
        """For a batch task that was launching, and now runs."""
        states = self.by_run[run].live_states
        add(states, "launching", -1)
        add(states, "running", 1)

    def count_live(self, attempt: Attempt, task_id: str, present: bool) -> None:
        run, step = attempt.run, 1 if present else -1
        add(self.by_run[run].live_states, shown_state(attempt), step)
        # Or a task that was given up with its agent would keep others out of its rack for weeks.
        if not is_out_of_reach(attempt):
            self.placements.count_values(attempt.attributes, step)
        if run or attempt.stop_reason:
            return
        revision = Revision.of(attempt)
        self.wanted.include(revision, task_id, present)
        if is_ready(attempt):
            add(self.ready_by_revision, revision, step)
            if present:
                self.min_ready_from[task_id] = attempt.min_ready_from or attempt.started_at
            else:
                del self.min_ready_from[task_id]
            self.readiness_changes += 1
        else:
            include(self.unready, task_id, present)
