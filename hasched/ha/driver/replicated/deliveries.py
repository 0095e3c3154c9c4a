"""Decides when a scheduler object gets a task's update, and remembers which ones it has had.

A new leader's object starts with an empty memory. It may launch its predecessor's tasks again, and
must then hear once how each of them stands, whether that news came before its launch or after.
"""

import json
import math
from collections import deque

from hasched.ha.dicts import Message, encode_data
from hasched.ha.driver.replicated.resources import scalars_of
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.driver.replicated.tasks import News
from hasched.ha.tasks.lifecycle import OVER
from hasched.ha.tasks.work_queue import WorkQueue

# An object that keeps its tasks in memory cannot place an update about a task that it has yet to
# launch again. So, unless the framework has stored state, such an update waits until the object
# has had the chance: this long after an offer that would fit any of its tasks.
REPEAT_TIMEOUT_S = 5.0
# Or this long, if its offers were smaller, or if it has shown that it does repeat its launches.
LONG_TIMEOUT_S = 600.0

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Deliveries:
    def __init__(self, tables: FrameworkTables) -> None:
        self._tables = tables
        self._postponed: WorkQueue[str] = WorkQueue()
        self._not_before = math.inf  # no postponed update is given sooner
        stored = tables.frameworks.get("")
        self._largest_task: dict[str, float] = json.loads((stored and stored.largest_task) or "{}")
        self._held: list[str] = []  # postponed until the object starts a task
        self._has_started_a_task = False
        self._has_repeated = False
        self.replays: deque[str] = deque()  # tasks for `replay`, once this callback has returned
        self.launched: set[str] = set()  # by this object
        self._known: set[str] = set()  # it has launched them, or asked about them
        self._knows_all = False
        self._told: set[str] = set()  # it has had their latest stored update

    @property
    def next_deadline(self) -> float:
        return max(self._postponed.next_deadline, self._not_before)

    def begin(self) -> None:
        for task_id in self._tables.undelivered:
            self._postponed.add(task_id)

    def subscribed(self, now: float) -> None:
        self._not_before = now if self._tables.items else math.inf
        if self._has_started_a_task:
            self.had_its_chance(now)

    def offered(self, offers: list[Message], now: float) -> None:
        if self._not_before > now + (LONG_TIMEOUT_S if self._has_repeated else REPEAT_TIMEOUT_S):
            fits = any(_covers(scalars_of(offer), self._largest_task) for offer in offers)
            self.had_its_chance(now + (0 if fits else LONG_TIMEOUT_S))

    def had_its_chance(self, now: float) -> None:
        """The object could repeat its launches now, or has shown that it does not mean to."""
        wait_s = LONG_TIMEOUT_S if self._has_repeated else REPEAT_TIMEOUT_S
        self._not_before = min(self._not_before, now + wait_s)

    def catching_up(self, now: float) -> None:
        """The object has repeated a launch, so it will repeat the others, at its own pace."""
        self._has_repeated = True
        self._not_before = now + (0 if self._tables.items else LONG_TIMEOUT_S)

    def unsubscribed(self) -> None:
        """With no offers, the object can repeat no launch."""
        self._not_before = math.inf

    def release_postponed(self, now: float, most: int) -> None:
        for task_id in self._postponed.take(now, most) if now >= self._not_before else ():
            if task_id not in self._tables.undelivered:
                continue
            # While its own tasks fill the cluster, the object gets no offer to repeat them on.
            # A task's end frees room, so only a terminal update can count on an offer.
            is_terminal = self._tables.launches[task_id].is_terminal
            if is_terminal or self._has_started_a_task or self._tables.items:
                self.replays.append(task_id)
            else:
                self._held.append(task_id)

    def store(
        self, news: News, now: float, *, awaits_acknowledgement: bytes, must_wait: bool
    ) -> bool:
        """Records an update. False if it must wait; `replay` then gives it."""
        task_id = news.task_id
        is_expected = task_id in self._known or self._knows_all or bool(self._tables.items)
        is_expected &= not must_wait
        kept = news.status.copy()
        kept.pop("uuid", None)
        self._tables.change_launch(
            task_id,
            operation="",
            awaits_offer=False,
            status=_to_json(kept),
            is_terminal=self._tables.tasks[task_id].state in OVER,
            undelivered=not is_expected,
            changed_state=False,
            unacknowledged_uuid=awaits_acknowledgement if is_expected else b"",
        )
        if is_expected:
            self._told.add(task_id)
        else:
            self._told.discard(task_id)
            self._postponed.add_at(now + REPEAT_TIMEOUT_S, task_id)
        return is_expected

    def replay(self, task_id: str) -> Message | None:
        """The task's latest update, unless this object or the framework's state has it already."""
        self._known.add(task_id)
        launch = self._tables.launches.get(task_id)
        if launch is None or not launch.status or launch.changed_state or task_id in self._told:
            return None
        self._told.add(task_id)
        if launch.undelivered:
            self._tables.change_launch(task_id, undelivered=False)
        status: Message = json.loads(launch.status)
        if launch.unacknowledged_uuid:  # its agent sends nothing newer until this is acknowledged
            status["uuid"] = encode_data(launch.unacknowledged_uuid)
        return status

    def is_told(self, task_id: str) -> bool:
        return task_id in self._told

    def started(self, task_id: str, info: Message, now: float) -> None:
        """The object has launched a task that is no repeat."""
        self.had_its_chance(now)
        if not _covers(largest := self._largest_task, needs := scalars_of(info)):
            largest |= {name: max(need, largest.get(name, 0)) for name, need in needs.items()}
            self._tables.change_framework(largest_task=_to_json(largest))
        self._known.add(task_id)
        self._told.discard(task_id)
        self._has_started_a_task = True
        while self._held:
            self._postponed.add(self._held.pop())

    def expect(self, task_id: str) -> None:
        self._known.add(task_id)

    def expect_all(self) -> list[str]:
        """For a framework that reconciles implicitly. Returns the tasks whose updates waited."""
        self._knows_all = True
        return list(self._tables.undelivered)

    def deleted(self, task_id: str) -> None:
        for memory in (self.launched, self._known, self._told):
            memory.discard(task_id)


def _covers(amounts: dict[str, float], needs: dict[str, float]) -> bool:
    return all(amounts.get(name, 0) >= need for name, need in needs.items())
