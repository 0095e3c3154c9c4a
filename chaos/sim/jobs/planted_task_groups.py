"""Bugs in init steps and sidecars, with the rules that must catch them."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.patching import Bug, around
from hasched.proto.records_pb2 import MAIN_ENDED
from hasched.scheduler.mesos import task_group
from hasched.scheduler.placement.sidecars import SidecarRestarts
from hasched.scheduler.tasks import group_members


def a_command_that_waits_for_no_step() -> AbstractContextManager[object]:
    def nested(real: Any, words: Any, run: str, enter: str, after: str, mark: str) -> Any:
        return real(words, run, enter, after if mark else "", mark)

    return around(task_group, "nested", nested)


def a_sidecar_that_is_stopped_with_its_task() -> AbstractContextManager[object]:
    def stop(real: Any, txn: Any, attempt: Any, _: Any, *, only_steps: bool) -> None:
        real(txn, attempt, MAIN_ENDED, only_steps=False)

    return around(group_members, "stop", stop)


def a_sidecar_that_is_never_restarted() -> AbstractContextManager[object]:
    return patch.object(SidecarRestarts, "serve", lambda *_: None)


TARGETS: dict[Bug, tuple[str, str]] = {
    a_command_that_waits_for_no_step: ("sidecars", "Steps run first"),
    a_sidecar_that_is_stopped_with_its_task: ("sidecars", "Sidecars last as long as their task"),
    a_sidecar_that_is_never_restarted: ("sidecars", "Sidecars last as long as their task"),
}
