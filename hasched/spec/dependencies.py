"""Dependencies between jobs (`needs` and `after`): their cycles, and the order to apply them in."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from hasched.spec.field_types import Flag, JobName
from hasched.spec.sections.base import Section
from hasched.spec.values import as_variable

MAX_DEPENDENCIES = 100


class Need(Section):
    """A service that must be ready first."""

    shorthand_key = "job"

    job: JobName
    """A service."""
    restart: Flag = False
    """Restarts this job's tasks when that service moves."""


class _Follower(Protocol):
    @property
    def full_name(self) -> str: ...
    @property
    def predecessors(self) -> list[str]: ...


_Job = TypeVar("_Job", bound=_Follower)


def service_variable(job: str, port: str) -> str:
    """The variable that lists a needed service's addresses: HASCHED_SERVICE_DB__SQL."""
    return f"HASCHED_SERVICE_{as_variable(job)}__{as_variable(port)}"


def find_cycle(start: str, edges: Callable[[str], Iterable[str]]) -> list[str] | None:
    """A cycle that can be reached from `start`, as in ["a", "b", "a"], or None.

    Asks for each name's edges once at most.
    """
    path = {start: iter(edges(start))}
    cleared: set[str] = set()
    while path:
        name = next(path[next(reversed(path))], None)
        if name is None:
            cleared.add(path.popitem()[0])
        elif name in path:
            names = list(path)
            return [*names[names.index(name) :], name]
        elif name not in cleared:
            path[name] = iter(edges(name))
    return None


def in_apply_order(jobs: Sequence[_Job]) -> list[_Job]:
    """The jobs, each before those it runs after, and otherwise in the order given.

    Creating a job can start a run, whose followers must exist by the time it ends. Jobs that a
    cycle holds up come last, for the scheduler to refuse.
    """
    positions: dict[str, list[int]] = {}
    for position, job in enumerate(jobs):
        positions.setdefault(job.full_name, []).append(position)
    predecessors = [
        [p for name in job.predecessors for p in positions.get(name, ())] for job in jobs
    ]
    followers = Counter(position for each in predecessors for position in each)
    free = [position for position in range(len(jobs)) if not followers[position]]
    ordered = []
    while free:
        position = heapq.heappop(free)
        ordered.append(jobs[position])
        for predecessor in predecessors[position]:
            followers[predecessor] -= 1
            if not followers[predecessor]:
                heapq.heappush(free, predecessor)
    return ordered + [job for position, job in enumerate(jobs) if followers[position]]
