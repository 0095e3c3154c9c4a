"""Counts and times a scheduler's work at the master, so benchmarks measure all schedulers alike.

Times are those of `time.monotonic`, which every process on the machine shares.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from hasched.local.mesos.model import Observer
from hasched.local.mesos.model.messages import TERMINAL, State
from hasched.proto import mesos_pb2 as mesos


@dataclass(slots=True)
class Tally:
    subscriptions: int = 0
    launched: int = 0
    launched_again: int = 0  # under an ID that was used before
    # These count acknowledged updates.
    started: int = 0
    finished: int = 0
    failed: int = 0
    last_launch_at: float | None = None
    last_finish_at: float | None = None
    # These are of the latest subscription.
    subscribed_at: float | None = None
    first_offer_at: float | None = None
    first_launch_at: float | None = None
    reconciled_at: float | None = None  # when it had asked about every task that it found live


class TallyObserver(Observer):
    def __init__(self) -> None:
        self.tally = Tally()
        # Hashes, since a million IDs would outweigh all else here.
        self._used_ids: set[int] = set()
        self._unreconciled: dict[str, object] = {}

    def subscribed(self, live_tasks: Mapping[str, object]) -> None:
        tally = self.tally
        tally.subscriptions += 1
        tally.subscribed_at = time.monotonic()
        tally.first_offer_at = tally.first_launch_at = None
        tally.reconciled_at = None if live_tasks else tally.subscribed_at
        self._unreconciled = dict(live_tasks)

    def offered(self) -> None:
        self.tally.first_offer_at = self.tally.first_offer_at or time.monotonic()

    def launched(self, task_id: str) -> None:
        tally = self.tally
        tally.launched += 1
        tally.launched_again += hash(task_id) in self._used_ids
        self._used_ids.add(hash(task_id))
        tally.last_launch_at = time.monotonic()
        tally.first_launch_at = tally.first_launch_at or tally.last_launch_at

    def reconciled(self, task_id: str) -> None:
        if self._unreconciled.pop(task_id, None) and not self._unreconciled:
            self.tally.reconciled_at = time.monotonic()

    def acknowledged(self, task_id: str, state: State) -> None:
        tally = self.tally
        if state == mesos.TASK_RUNNING:
            tally.started += 1
        elif state in TERMINAL:
            self.reconciled(task_id)
            if state == mesos.TASK_FINISHED:
                tally.finished += 1
                tally.last_finish_at = time.monotonic()
            else:
                tally.failed += 1
