"""The services' tasks that wait for room for their replacements, and the room that was found.

None of it is stored. A new leader looks again, and at worst another job takes the room first.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from hasched.scheduler.model.resources import Needs

# A rank that has been queued for this long is taken to have no room.
NO_ROOM_AFTER_S = 10.0


class Search(NamedTuple):
    task_ids: list[str]  # the tasks that could go, in order
    most: int  # how many of them the budget allows
    since: float


class Room(NamedTuple):
    agent_id: str
    host: str
    needs: Needs  # what is kept from other jobs there
    until: float


@dataclass
class Moves:
    searches: dict[str, Search] = field(default_factory=dict)  # by job
    found: dict[str, dict[str, Room]] = field(default_factory=dict)  # by job, then task ID


def errand_for(job: str) -> str:
    return f"{job}/move"
