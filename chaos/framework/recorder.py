"""Reads a framework's tables out of the store's log."""

import json

from chaos.framework.facts import ItemStored, LaunchStored
from chaos.recorder import Recorder
from hasched.proto.driver_pb2 import Item, Launch
from hasched.proto.records_pb2 import Attempt
from hasched.proto.store_pb2 import Change

_TASKS_TABLE, _LAUNCHES_TABLE, _ITEMS_TABLE = 101, 102, 103


class FrameworkRecorder(Recorder):
    def change(self, at: float, commit: int, change: Change) -> None:
        if not change.HasField("record"):
            return
        if change.table == _TASKS_TABLE:
            self.attempt(at, commit, Attempt.FromString(change.record))
        elif change.table == _LAUNCHES_TABLE:
            launch = Launch.FromString(change.record)
            status = json.loads(launch.status or "{}")
            update = status.get("state", ""), status.get("message", ""), launch.is_terminal
            self.history.add(LaunchStored(at, commit, launch.task_id, launch.awaits_offer, *update))
        elif change.table == _ITEMS_TABLE:
            item = Item.FromString(change.record)
            self.history.add(ItemStored(at, commit, item.key, json.loads(item.json)))
