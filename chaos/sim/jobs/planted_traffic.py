"""Bugs in `stop_delay` and `ready` that the judge must catch."""

from contextlib import AbstractContextManager
from typing import Any

from chaos.sim.patching import Bug, around
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.tasks.stop_delay import StopDelays
from hasched.scheduler.view import View
from hasched.server.readiness.prober import Prober


def a_stop_delay_that_only_the_launching_leader_keeps() -> AbstractContextManager[object]:
    def held_until(real: Any, delays: StopDelays, view: View, task: Attempt) -> Any:
        return real(delays, view, task) if task.epoch == view.epoch else 0

    return around(StopDelays, "held_until", held_until)


def a_cut_off_leader_that_calls_tasks_unready() -> AbstractContextManager[object]:
    async def take_turn(real: Any, *arguments: Any) -> Any:
        return (await real(*arguments))._replace(is_conclusive=True)

    return around(Prober, "_take_turn", take_turn)


TARGETS: dict[Bug, tuple[str, str]] = {
    a_stop_delay_that_only_the_launching_leader_keeps: ("traffic", "Tasks leave discovery first"),
    a_cut_off_leader_that_calls_tasks_unready: ("traffic", "Readiness follows the checks"),
}
