"""Bugs in a migrated cluster that the judge must catch, each with the rule that it breaks."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.patching import Bug, around, name_of
from hasched.scheduler.migration import adoption
from hasched.scheduler.model.state import State
from hasched.server import rivals
from hasched.server.readiness.probe import Outcome
from hasched.server.readiness.prober import Prober


def a_leader_that_takes_the_framework_from_marathon() -> AbstractContextManager[object]:
    async def find(*_: object) -> None:
        return None

    return patch.object(rivals.Rivals, "find", find)


def a_deposed_replica_taken_for_marathon() -> AbstractContextManager[object]:
    return patch.object(rivals, "OWN_LABEL", "")


def adopted_tasks_that_hold_no_rank() -> AbstractContextManager[object]:
    def adopt(real: Any, *arguments: Any) -> None:
        with patch.object(State, "put_rank", lambda *_: None):
            real(*arguments)

    return around(adoption._Service, "adopt", adopt)


def reservations_that_are_not_adopted() -> AbstractContextManager[object]:
    return patch.object(adoption._Service, "_add_volume", lambda *_: None)


def a_health_check_at_the_wrong_port() -> AbstractContextManager[object]:
    async def take_turn(real: Any, prober: Prober, task: Any, check: Any) -> Any:
        outcome = await real(prober, task, check)
        return Outcome("nothing listens there") if task.foreign.leader_checks else outcome

    return around(Prober, "_take_turn", take_turn)


_RULES: dict[Bug, str] = {
    a_leader_that_takes_the_framework_from_marathon: "No fight with Marathon",
    a_deposed_replica_taken_for_marathon: "Only Marathon halts",
    adopted_tasks_that_hold_no_rank: "No migrated task is doubled",
    reservations_that_are_not_adopted: "Migrated data stays",
    a_health_check_at_the_wrong_port: "Migrated tasks run on",
}
BUGS = {name_of(bug): (bug, rule) for bug, rule in _RULES.items()}
