"""One simulated run of any application: its script, its ending, and what came of it."""

from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from chaos.history import History
from chaos.judge.verdict import Judgement
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import ExpectationFailed, World

W = TypeVar("W", bound=World)


@dataclass(frozen=True)
class Outcome:
    history: History
    judgement: Judgement
    logged: Counter[str]
    unmet: list[str]  # what the script expected, and did not see

    @property
    def failures(self) -> list[str]:
        return [*self.judgement.violations, *self.judgement.shortcomings, *self.unmet]


def play(
    world: W,
    parts: list[Callable[[W, Nemesis], Coroutine[Any, Any, None]]],
    judge: Callable[[History], Judgement],
) -> Outcome:
    """Starts the replicas, and runs each part in turn, even if an earlier one failed."""
    nemesis, unmet = Nemesis(world), []

    async def whole_run() -> None:
        await world.start()
        for part in parts:
            try:
                await part(world, nemesis)
            except ExpectationFailed as error:
                unmet.append(str(error))

    world.play(whole_run())
    logged = world.logged + world.ensemble.refusals
    return Outcome(world.history, judge(world.history), logged, unmet)
