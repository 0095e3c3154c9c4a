"""What a framework under test is to do, and in which of the ways that the driver allows."""

import json
import random
from dataclasses import asdict, dataclass, field
from typing import Literal, Self

from chaos.framework.facts import PlanChosen
from hasched.ha.dicts import Message

KillTime = Literal["at launch", "on update", "from outside"]


@dataclass(frozen=True)
class Rank:
    """One piece of work. It is tried under the IDs `7-try-1`, `7-try-2`… until it succeeds."""

    seconds: float
    failures: int = 0  # see CHAOS_FAILURES in chaos/workload.py
    kill: KillTime | None = None  # its first try runs until the framework kills it
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    ranks: list[Rank]
    uses_state: bool  # otherwise it keeps everything in memory, and starts afresh in each epoch
    at_once: int = 4
    command: str = "task"
    cpus: float = 0.1
    stop_s: float = 0
    is_partition_aware: bool = False
    acknowledges: Literal["implicitly", "in the callback", "from outside"] = "implicitly"
    spare_offers: Literal["decline", "decline for long", "suppress", "hold"] = "decline"
    launches_from_outside: bool = False
    reuses_dropped_ids: bool = False
    reconciles: bool = False

    @classmethod
    def draw(cls, rng: random.Random) -> Self:
        uses_state = rng.random() < 0.5
        kills: list[KillTime | None] = ["at launch", "on update", "from outside", *[None] * 12]
        ranks = [
            Rank(round(3 * rng.random() ** 2, 2), rng.choice([0, 0, 0, 1, 2]), rng.choice(kills))
            for _ in range(rng.randint(8, 24))
        ]
        # So that work is under way at the first fault, and sometimes fills the agents for long.
        long_ranks = [Rank(rng.choice([5, 15]))] * rng.choice([1, 1, 3])
        return cls(
            [*long_ranks, *ranks],
            uses_state,
            at_once=rng.choice([2, 3, 6]),
            cpus=rng.choice([0.1, 0.1, 1, 3]),
            stop_s=rng.choice([0, 0, 0.5, 2]),
            is_partition_aware=rng.random() < 0.5,
            acknowledges=rng.choice(
                ["implicitly", "implicitly", "in the callback", "from outside"]
            ),
            spare_offers=rng.choice(["decline", "decline for long", "suppress", "hold"]),
            # Outside a callback, a launch and a write to `state` would not be one commit.
            launches_from_outside=not uses_state and rng.random() < 0.3,
            reuses_dropped_ids=rng.random() < 0.3,
            reconciles=uses_state and rng.random() < 0.3,
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"ranks": [Rank(**rank) for rank in fields["ranks"]]})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def fact(self, at: float) -> PlanChosen:
        ranks = len(self.ranks)
        return PlanChosen(at, ranks, self.uses_state, self.is_partition_aware, self.reconciles)

    def framework_info(self, user: str) -> Message:
        capabilities = [{"type": "PARTITION_AWARE"}] if self.is_partition_aware else []
        return {"name": "chaos", "user": user, "capabilities": capabilities}

    def task_info(self, number: int, attempt: int, agent_id: Message) -> Message:
        """The task reads the same variables as one of the job scheduler's."""
        rank, task_id = self.ranks[number], f"{number}-try-{attempt}"
        variables = rank.variables | {
            "HASCHED_TASK_ID": task_id,
            "HASCHED_JOB": "work",
            "HASCHED_RUN": 1,
            "HASCHED_RANK": number,
            "HASCHED_ATTEMPT": attempt,
            "CHAOS_REVISION": 1,
            "CHAOS_FAILURES": 0 if rank.kill else rank.failures,
            "CHAOS_STOP_SECONDS": self.stop_s,
        }
        if not rank.kill or attempt > 1:
            variables["CHAOS_SECONDS"] = rank.seconds
        listed = [{"name": name, "value": str(value)} for name, value in variables.items()]
        return {
            "name": task_id,
            "task_id": {"value": task_id},
            "agent_id": agent_id,
            "command": {"value": self.command, "environment": {"variables": listed}},
            "resources": [
                {"name": "cpus", "type": "SCALAR", "scalar": {"value": self.cpus}},
                {"name": "mem", "type": "SCALAR", "scalar": {"value": 32}},
            ],
        }


def rank_and_try(task_id: str) -> tuple[int, int]:
    rank, attempt = task_id.split("-try-")
    return int(rank), int(attempt)
