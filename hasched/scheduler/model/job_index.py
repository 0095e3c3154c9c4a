"""One job's versions, runs, ranks and attempts."""

from collections import Counter, defaultdict
from typing import NamedTuple

from hasched.errors import InvalidJob
from hasched.proto.records_pb2 import Attempt, Run
from hasched.scheduler.model.groups import Crowd, Groups, add, include
from hasched.scheduler.model.lifecycle import is_past_saving, is_ready, shown_state
from hasched.spec.job import Job as Spec
from hasched.spec.values import MAX_INSTANCES


def place(run: int, rank: int) -> int:
    """One number that sorts by run, then rank, so that a list need not decode every attempt."""
    return run * MAX_INSTANCES + rank


def is_at(where: int, run: int | None, rank: int | None) -> bool:
    return run in (None, where // MAX_INSTANCES) and rank in (None, where % MAX_INSTANCES)


class Edition(NamedTuple):
    """What a task was launched with, in the respects for which it can be replaced."""

    version: int
    restarts: int
    needs_digest: int

    @classmethod
    def of(cls, attempt: Attempt) -> "Edition":
        return cls(attempt.version, attempt.restarts, attempt.needs_digest)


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
        self.skipped_runs: dict[int, None] = {}
        self.by_run: defaultdict[int, RunIndex] = defaultdict(RunIndex)
        # Attempts by ID, with the `place` of each.
        self.live: dict[str, int] = {}
        self.lingering: dict[str, int] = {}
        self.ended: dict[str, int] = {}  # roughly oldest first
        self.crowd = Crowd()
        # The rest is for a service. An attempt is wanted if it is live, and meant to be.
        self.wanted: Groups[Edition, str] = Groups()
        self.unready: dict[str, None] = {}
        self.ready_by_edition: dict[Edition, int] = {}
        self.surging: dict[int, None] = {}  # ranks with a predecessor
        self.min_ready_from: dict[str, float] = {}  # of each ready attempt
        self.readiness_changes = 0

    @property
    def ready(self) -> int:
        return sum(self.ready_by_edition.values())

    def spec(self, version: int) -> Spec:
        spec = self.specs[version]
        if isinstance(spec, InvalidJob):
            raise InvalidJob([f"this release cannot read version {version}:", *spec.problems])
        return spec

    def runs_alike(self, version: int, other: int) -> bool:
        """An unreadable version is like no other, so that applying a readable one replaces it."""
        if version == other:
            return True
        one, two = self.specs.get(version), self.specs.get(other)
        return (
            isinstance(one, Spec) and isinstance(two, Spec) and one.launch_form == two.launch_form
        )

    def held_runs(self) -> list[Run]:
        return [self.runs[number] for number in self.open_runs if self.runs[number].held]

    def of_run(self, run: int) -> RunIndex:
        return self.by_run.get(run) or RunIndex()

    def lingers_in(self, run: int, rank: int | None = None) -> bool:
        """Whether an attempt there is recorded as over, and has shown life since."""
        return bool(self.lingering) and any(is_at(at, run, rank) for at in self.lingering.values())

    def count_live(self, attempt: Attempt, task_id: str, present: bool) -> None:
        run, step = attempt.run, 1 if present else -1
        add(self.by_run[run].live_states, shown_state(attempt), step)
        # Or a task that was given up with its agent would keep others out of its rack for weeks.
        if not is_past_saving(attempt):
            self.crowd.count_values(attempt.attributes, step)
        if run or attempt.stop_reason:
            return
        edition = Edition.of(attempt)
        self.wanted.include(edition, task_id, present)
        if is_ready(attempt):
            add(self.ready_by_edition, edition, step)
            if present:
                self.min_ready_from[task_id] = attempt.min_ready_from or attempt.started_at
            else:
                del self.min_ready_from[task_id]
            self.readiness_changes += 1
        else:
            include(self.unready, task_id, present)
