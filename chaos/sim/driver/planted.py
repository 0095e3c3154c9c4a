"""Bugs in the driver that the judge must catch, each by the promise that it breaks."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any
from unittest.mock import patch

from chaos.framework.scheduler import PlannedFailure
from chaos.sim.patching import Bug, around, kills_sent_once, name_of, sent_before_commit
from hasched.ha.driver.replicated import deliveries, tasks
from hasched.ha.driver.replicated.controller import FrameworkController
from hasched.ha.driver.replicated.deliveries import Deliveries
from hasched.ha.driver.replicated.epoch import FrameworkEpoch
from hasched.ha.driver.replicated.requests import Requests
from hasched.ha.driver.replicated.tasks import FrameworkTasks, News
from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import LOST
from hasched.ha.tasks.updates import UpdateReceiver
from hasched.proto.records_pb2 import AGENT_LOST, NEVER_STARTED
from hasched.proto.scheduler_pb2 import Call

Patch = AbstractContextManager[object]

BUGS: dict[str, tuple[Bug, str]] = {}  # by name, with the promise


def breaks(promise: str) -> Callable[[Bug], Bug]:
    def register(plant: Bug) -> Bug:
        BUGS[name_of(plant)] = plant, promise
        return plant

    return register


@breaks("All or nothing")
def launch_before_commit() -> Patch:
    return sent_before_commit(FrameworkController, Call.ACCEPT)


@breaks("All or nothing")
def acknowledge_before_commit() -> Patch:
    return sent_before_commit(FrameworkController, Call.ACKNOWLEDGE)


@breaks("All or nothing")
def a_failed_callback_that_is_not_undone() -> Patch:
    def run(real: Any, controller: FrameworkController, work: Any) -> Any:
        def swallow(callbacks: Any) -> None:
            with suppress(PlannedFailure):
                work(callbacks)

        return real(controller, swallow)

    return around(FrameworkController, "run", run)


@breaks("No second start")
def no_check_for_a_repeated_launch() -> Patch:
    return patch.object(Requests, "_may_start", lambda *_: True)


@breaks("No second start")
def a_dropped_launch_started_after_its_retry() -> Patch:
    def may_start(real: Any, requests: Requests, task_id: str) -> bool:
        task = requests._tables.tasks.get(task_id)
        return bool(real(requests, task_id) or (task and task.reason == NEVER_STARTED))

    return around(Requests, "_may_start", may_start)


@breaks("No lost launch")
def no_resending_of_a_lost_launch() -> Patch:
    return patch.object(tasks, "MAX_RESENDS", 0)


@breaks("One terminal update")
def an_update_after_the_end() -> Patch:
    def amended(real: Any, owner: FrameworkTasks, old: Any, task: Any) -> None:
        real(owner, old, task)
        owner.news.append(News(task.id, owner._status))

    return around(FrameworkTasks, "amended", amended)


@breaks("Outcomes are true")
def an_unreachable_task_called_gone() -> Patch:
    def report(owner: FrameworkTasks, task: Any) -> None:
        status = owner._unreachable_statuses.pop(task.id) | {"state": "TASK_GONE"}
        owner._end(edit(task), LOST, AGENT_LOST, status)

    return patch.object(FrameworkTasks, "_report_unreachable", report)


@breaks("Updates apply once")
def no_deduplication_of_updates() -> Patch:
    return patch.object(UpdateReceiver, "_is_repeat", lambda *_: False)


@breaks("Updates apply once")
def an_update_replayed_twice() -> Patch:
    def replay(real: Any, updates: Deliveries, task_id: str) -> Any:
        status = real(updates, task_id)
        if status and task_id not in twice:
            twice.add(task_id)
            updates._told.discard(task_id)
            updates.replays.append(task_id)
        return status

    twice: set[str] = set()
    return around(Deliveries, "replay", replay)


@breaks("Updates apply once")
def an_acknowledgement_that_the_framework_did_not_ask_for() -> Patch:
    def begin(real: Any, epoch: FrameworkEpoch, now: float) -> None:
        real(epoch, now)
        epoch._is_implicit = True

    return around(FrameworkEpoch, "begin", begin)


@breaks("Kills are repeated")
def a_kill_sent_only_once() -> Patch:
    return kills_sent_once()


@breaks("A new object catches up")
def no_wait_for_a_repeated_launch() -> Patch:
    return patch.object(deliveries, "REPEAT_TIMEOUT_S", 0)


@breaks("Finishes")
def a_replay_without_its_uuid() -> Patch:
    def replay(real: Any, updates: Deliveries, task_id: str) -> Any:
        status = real(updates, task_id)
        return status and {key: value for key, value in status.items() if key != "uuid"}

    return around(Deliveries, "replay", replay)
