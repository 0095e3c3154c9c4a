"""A task's ID is `job.run.rank.serial`, so that it names its rank even when no record does.

A migrated task keeps Marathon's ID, so where a record may exist, use `lookup.rank_of_task`.
"""

import re
from typing import NamedTuple

from hasched.spec.values import MAX_INSTANCES

_TASK_ID = re.compile(r"(.+)\.([0-9]{1,15})\.([0-9]{1,9})\.[^.]+-[0-9]+-[0-9]+")


class RankId(NamedTuple):
    job: str
    run: int  # 0 in a service
    rank: int


def task_id_for(job: str, run: int, rank: int, serial: str) -> str:
    return f"{job}.{run}.{rank}.{serial}"


def rank_of(task_id: str) -> RankId | None:
    """None for a task that some other program launched under our framework's ID."""
    match = _TASK_ID.fullmatch(task_id)
    if match is None or int(match[3]) >= MAX_INSTANCES:
        return None
    return RankId(match[1], int(match[2]), int(match[3]))


def claim_key(job: str, run: int, version: int) -> str:
    return f"{job}/{run}/{version}"


def sort_key(run: int, rank: int) -> int:
    """One number that sorts by run, then rank, so that a list need not decode every attempt."""
    return run * MAX_INSTANCES + rank


def key_matches(key: int, run: int, rank: int | None = None) -> bool:
    """Whether a `sort_key` is that of the rank or, with no rank given, of any in the run."""
    return run == key // MAX_INSTANCES and rank in (None, key % MAX_INSTANCES)
