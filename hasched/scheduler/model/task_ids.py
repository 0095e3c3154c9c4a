"""A task's ID is `job.run.rank.serial`, so that it tells its place even when no record does."""

import re
from typing import NamedTuple

from hasched.spec.values import MAX_INSTANCES

_TASK_ID = re.compile(r"(.+)\.([0-9]{1,15})\.([0-9]{1,9})\.[^.]+-[0-9]+-[0-9]+")


class Place(NamedTuple):
    job: str
    run: int  # 0 in a service
    rank: int


def task_id_for(job: str, run: int, rank: int, serial: str) -> str:
    return f"{job}.{run}.{rank}.{serial}"


def place_of(task_id: str) -> Place | None:
    """None for a task that some other program launched under our framework's ID."""
    match = _TASK_ID.fullmatch(task_id)
    if match is None or int(match[3]) >= MAX_INSTANCES:
        return None
    return Place(match[1], int(match[2]), int(match[3]))
