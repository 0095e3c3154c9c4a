"""Offers on their way to the framework, and the launches that must be sent again.

A launch is stored before it is sent, so a leader can die in between. The framework has chosen that
task's agent and resources, so the next leader keeps that room out of the framework's offers until
the master has said whether the launch arrived, and sends it again there if not.
"""

import json
import math
import pickle
from collections.abc import Iterator
from typing import Any

from hasched.ha.dicts import Message
from hasched.ha.driver.calls import new_call
from hasched.ha.driver.replicated.launches import requested_tasks
from hasched.ha.driver.replicated.resources import without_launch
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.replicated.tasks import FrameworkTasks
from hasched.ha.mesos.messages import JsonCall
from hasched.ha.tasks.lifecycle import is_unconfirmed_launch
from hasched.ha.tasks.status import Report, Update
from hasched.ha.transaction import Effects, Transaction

# How long offers wait for the master's first answer about a launch on their agent.
FIRST_ANSWER_TIMEOUT_S = 1.0
# How long its room is kept. Then the framework is told that the task never started.
RESEND_TIMEOUT_S = 60.0
# Meanwhile the framework may decline that room for a long time, or suppress offers.
REVIVE_EVERY_S = 3.0
NO_FILTER = {"refuse_seconds": 0}


class Offers:
    def __init__(
        self,
        tables: FrameworkTables,
        transaction: Transaction[Effects[Any]],
        tasks: FrameworkTasks,
        framework_id: str,
    ) -> None:
        self._tables = tables
        self._transaction = transaction
        self._tasks = tasks
        self._framework_id = framework_id
        # By ID, as Mesos made them: those that the framework has yet to see, and those it holds.
        self._waiting: dict[str, Message] = {}
        self._given: dict[str, Message] = {}
        self._is_due = False
        # By agent, the launches from earlier streams that may not have arrived.
        self._in_doubt: dict[str, dict[str, None]] = {}
        self._unanswered: set[str] = set()
        self._answers_due_at = math.inf
        self._resend_by: dict[str, float] = {}
        self._revive_at = -math.inf

    @property
    def next_deadline(self) -> float:
        if self._tasks.never_arrived or (self._is_due and not self._tables.cluster.expects_strays):
            return -math.inf
        revive_at = self._revive_at if self._resend_by else math.inf
        return min(self._answers_due_at, revive_at, *self._resend_by.values())

    def stream_changed(self, *, is_subscribed: bool) -> None:
        for memory in (self._waiting, self._given, self._in_doubt, self._resend_by):
            memory.clear()
        self._unanswered.clear()
        self._answers_due_at = math.inf
        for task_id in self._tables.unsettled if is_subscribed else ():
            if not self._is_in_doubt(task_id):
                continue
            self._in_doubt.setdefault(self._tables.tasks[task_id].agent_id, {})[task_id] = None
            if self._tables.launches[task_id].awaits_offer:
                self._tasks.never_arrived.append(task_id)
            else:
                self._unanswered.add(task_id)
                self._answers_due_at = self._transaction.now + FIRST_ANSWER_TIMEOUT_S

    def offered(self, offers: list[Message]) -> None:
        self._waiting |= {offer["id"]["value"]: offer for offer in offers}
        self._is_due = True

    def rescinded(self, offer_id: str) -> bool:
        """Whether the framework holds it, and so must be told."""
        self._waiting.pop(offer_id, None)
        return self._given.pop(offer_id, None) is not None

    def heard(self, update: Update) -> None:
        if update.task_id in (doubted := self._in_doubt.get(update.agent_id, {})):
            self._unanswered.discard(update.task_id)
            if update.report is not Report.NOT_FOUND:
                del doubted[update.task_id]
            self._is_due = True

    def reconsider(self) -> None:
        """For when room that was kept may be free."""
        self._is_due = True

    def answered(self, offer_ids: list[Message]) -> list[Message]:
        """The framework has accepted or declined these. Returns those that it held."""
        found = (self._given.pop(str(offer_id.get("value")), None) for offer_id in offer_ids)
        return [offer for offer in found if offer]

    def take_events(self) -> Iterator[Message]:
        """Sends what can be sent again. Yields the events that are then due to the framework."""
        now = self._transaction.now
        if now >= self._answers_due_at:
            self._unanswered.clear()
            self._answers_due_at, self._is_due = math.inf, True
        if self._tasks.never_arrived:
            yield from self._seek_room()
        for task_id, at in list(self._resend_by.items()):
            if now < at and self._awaits_offer(task_id):
                continue
            del self._resend_by[task_id]
            if self._awaits_offer(task_id):
                self._tasks.drop(
                    task_id, "its launch was lost, and its agent has had no room since"
                )
                self._is_due = True
        if self._resend_by and now >= self._revive_at:
            self._send("revive")
            self._revive_at = now + REVIVE_EVERY_S
        # After a restore, a task that the store lacks may be running. Reconciliation finds it.
        if self._is_due and not self._tables.cluster.expects_strays:
            self._is_due = False
            if offers := [*filter(None, map(self._for_framework, list(self._waiting.values())))]:
                yield {"type": "OFFERS", "offers": {"offers": offers}}

    def _seek_room(self) -> Iterator[Message]:
        task_ids, self._tasks.never_arrived = self._tasks.never_arrived, []
        agents = set()
        for task_id in filter(self._awaits_offer, task_ids):
            agents.add(agent_id := self._tables.tasks[task_id].agent_id)
            self._in_doubt.setdefault(agent_id, {})[task_id] = None
            self._resend_by[task_id] = self._transaction.now + RESEND_TIMEOUT_S
        self._revive_at, self._is_due = -math.inf, True
        for offer_id, offer in list(self._given.items()):
            if offer["agent_id"]["value"] in agents and offer_id in self._given:
                self._waiting[offer_id] = self._given.pop(offer_id)
                yield {"type": "RESCIND", "rescind": {"offer_id": {"value": offer_id}}}

    def _for_framework(self, offer: Message) -> Message | None:
        """What the framework may use of this offer. None if it is used here, or must wait."""
        agent_id, offer_id, left = offer["agent_id"]["value"], offer["id"]["value"], offer
        doubted = list(filter(self._is_in_doubt, self._in_doubt.get(agent_id, ())))
        if self._unanswered.intersection(doubted):
            return None
        resend = []
        # The tasks of a group share one operation.
        for text in dict.fromkeys(self._tables.launches[task_id].operation for task_id in doubted):
            operation = json.loads(text)
            if (rest := without_launch(left, operation)) is not None:
                left = rest
                if all(self._awaits_offer(task.id) for task in requested_tasks(operation)):
                    resend.append(text)
        if resend:
            self._resend(self._waiting.pop(offer_id), resend)
            return None
        if left is not offer and not _is_usable(left):
            return None
        self._given[offer_id] = self._waiting.pop(offer_id)
        return _copy(left)

    def _resend(self, offer: Message, texts: list[str]) -> None:
        operations = list(map(json.loads, texts))
        for text, operation in zip(texts, operations, strict=True):
            for task in requested_tasks(operation):
                self._tasks.record_launch(task, text)
                self.launched(task.id)
                self._transaction.note("sending a lost launch again", task=task.id)
        self._send("accept", offer_ids=[offer["id"]], operations=operations, filters=NO_FILTER)

    def launched(self, task_id: str) -> None:
        """On the present stream, so there is no more room to keep for it."""
        if self._resend_by.pop(task_id, None):
            self._is_due = True
            for doubted in self._in_doubt.values():
                doubted.pop(task_id, None)

    def _is_in_doubt(self, task_id: str) -> bool:
        task = self._tables.tasks.get(task_id)
        is_unconfirmed = task is not None and is_unconfirmed_launch(task)
        return is_unconfirmed and bool(self._tables.launches[task_id].operation)

    def _awaits_offer(self, task_id: str) -> bool:
        return self._is_in_doubt(task_id) and self._tables.launches[task_id].awaits_offer

    def _send(self, kind: str, **fields: object) -> None:
        call = JsonCall.of(new_call(kind, self._framework_id, **fields))
        self._transaction.effects.calls.append(call)


def _copy(offer: Message) -> Message:
    """The framework may change its offers. `copy.deepcopy` would take several times as long."""
    copied: Message = pickle.loads(pickle.dumps(offer))
    return copied


def _is_usable(offer: Message) -> bool:
    return {"cpus", "mem"} <= {resource["name"] for resource in offer["resources"]}
