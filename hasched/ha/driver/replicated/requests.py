"""Turns what a framework has asked for into records, and into the calls that then go to Mesos."""

import json
from typing import Any

from hasched.ha.dicts import Message, decode_data
from hasched.ha.driver.calls import new_call
from hasched.ha.driver.operations import launch_of, tasks_of
from hasched.ha.driver.replicated import launches
from hasched.ha.driver.replicated.deliveries import Deliveries
from hasched.ha.driver.replicated.offers import NO_FILTER, Offers
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.replicated.tasks import FrameworkTasks
from hasched.ha.driver.replicated.transaction import UserCall, UserTransaction
from hasched.ha.log.table import edit
from hasched.ha.mesos.messages import JsonCall
from hasched.ha.tasks.lifecycle import OVER
from hasched.ha.transaction import Effects, Transaction
from hasched.proto.records_pb2 import NEVER_STARTED
from hasched.proto.scheduler_pb2 import Call


class Requests:
    def __init__(
        self,
        tables: FrameworkTables,
        transaction: Transaction[Effects[Any]],
        tasks: FrameworkTasks,
        offers: Offers,
        deliveries: Deliveries,
        framework_id: str,
    ) -> None:
        self._tables = tables
        self._transaction = transaction
        self._tasks = tasks
        self._offers = offers
        self._deliveries = deliveries
        self._framework_id = framework_id

    def apply(self, transaction: UserTransaction) -> None:
        tables = self._tables
        for key, item in transaction.items.items():
            if item is None:
                tables.items.delete(key)
            else:
                tables.items.put(key, item)
        for call in transaction.calls:
            self._apply_call(call)
        for task_id in filter(tables.launches.rows.__contains__, transaction.forgotten):
            tables.change_launch(task_id, forgotten=True)
        if transaction.tears_down:
            cluster = edit(tables.cluster)
            cluster.tearing_down = True
            tables.put_cluster(cluster)

    def _apply_call(self, call: UserCall) -> None:
        match call.encoded.type:
            case Call.ACCEPT:
                self._accept(call)
                return
            case Call.RECONCILE:
                self._reconcile(call.body["reconcile"]["tasks"])
                return
            case Call.KILL if self._tasks.kill(call.body["kill"]["task_id"]["value"]):
                self._offers.reconsider()
                return  # the tracker sends it, and repeats it
            case Call.SUPPRESS:
                self._deliveries.had_its_chance(self._transaction.now)
            case Call.DECLINE:
                self._offers.answered(call.body["decline"]["offer_ids"])
            case Call.ACKNOWLEDGE:
                body = call.body["acknowledge"]
                launch = self._tables.launches.get(body["task_id"]["value"])
                if launch and launch.unacknowledged_uuid == decode_data(body["uuid"]):
                    self._tables.change_launch(launch.task_id, unacknowledged_uuid=b"")
        self._transaction.effects.calls.append(call.encoded)

    def _accept(self, call: UserCall) -> None:
        accept = call.body["accept"]
        offers = self._offers.answered(accept["offer_ids"])
        # Resources that an ACCEPT itself reserves or creates are on no later offer.
        is_resendable = all(call.tasks)
        launched_before = len(self._deliveries.launched)
        kept = [
            self._without_repeats(operation, tasks, is_resendable)
            for operation, tasks in zip(accept["operations"], call.tasks, strict=True)
        ]
        if all(new is old for new, old in zip(kept, accept["operations"], strict=True)):
            self._transaction.effects.calls.append(call.encoded)
        elif operations := list(filter(None, kept)):
            self._send("accept", **accept | {"operations": operations, "filters": NO_FILTER})
        elif len(self._deliveries.launched) > launched_before:
            # Mesos takes a second to offer it again, and there may be thousands of repeats to come.
            self._offers.offered(offers)
        else:
            self._send("decline", offer_ids=accept["offer_ids"], filters=accept.get("filters"))

    def _without_repeats(
        self, operation: Message, tasks: list[launches.RequestedTask], is_resendable: bool
    ) -> Message | None:
        """Stores the new launches. Returns what is left to send: `operation` itself, if all."""
        is_group = operation.get("type") == "LAUNCH_GROUP"
        # Mesos starts a group whole or not at all.
        may_start = not is_group or all(self._may_start(task.id) for task in tasks)
        new = []
        for task, info in zip(tasks, tasks_of(operation), strict=True):
            if may_start and self._may_start(task.id):
                resend = json.dumps(operation if is_group else launch_of([info]))
                self._tasks.record_launch(task, resend if is_resendable else "")
                self._offers.launched(task.id)
                self._deliveries.started(task.id, info, self._transaction.now)
                new.append(info)
            else:
                self._repeat(task.id)
            self._deliveries.launched.add(task.id)
        return operation if len(new) == len(tasks) else launch_of(new) if new else None

    def _may_start(self, task_id: str) -> bool:
        """Whether no launch of this ID has started, and none still can."""
        if (task := self._tables.tasks.get(task_id)) is None:
            return True
        launch = self._tables.launches[task_id]
        if task.reason != NEVER_STARTED or task.lingering:
            return launch.awaits_offer
        # An earlier object that was told of the drop may have run the work under another ID. So
        # this one is told too, and decides the same way.
        return launch.undelivered or launch.changed_state or self._deliveries.is_told(task_id)

    def _repeat(self, task_id: str) -> None:
        self._deliveries.replays.append(task_id)
        if task_id in self._deliveries.launched:
            what = "a task ID was launched again, which starts nothing; a retry needs a new ID"
            self._transaction.note(what, alarming=True, task=task_id)
        else:
            self._deliveries.catching_up(self._transaction.now)

    def _reconcile(self, asked: list[Message]) -> None:
        agents = {t["task_id"]["value"]: t.get("agent_id", {}).get("value", "") for t in asked}
        if not asked:
            self._deliveries.replays += self._deliveries.expect_all()
        for task_id, agent_id in (agents or dict.fromkeys(self._tables.live, "")).items():
            task = self._tables.tasks.get(task_id)
            if task is not None and (task.state in OVER or task_id in self._tables.undelivered):
                self._deliveries.replays.append(task_id)
            else:
                self._deliveries.expect(task_id)
                self._tasks.ask(task_id, agent_id)

    def _send(self, kind: str, **fields: Any) -> None:
        call = JsonCall.of(new_call(kind, self._framework_id, **fields))
        self._transaction.effects.calls.append(call)
