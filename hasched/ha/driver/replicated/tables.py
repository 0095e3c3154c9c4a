"""What a framework's store holds: its tasks, their launches, and `driver.state`."""

from hasched.ha.log.table import Table, edit
from hasched.ha.log.tables import FIRST_DRIVER_TABLE, Tables
from hasched.ha.tasks.lifecycle import is_live, is_unsettled
from hasched.proto.driver_pb2 import Framework, Item, Launch
from hasched.proto.records_pb2 import Attempt
from hasched.proto.store_pb2 import Batch

# Two of the job scheduler's: its jobs, and its epochs, of which each of its leaders writes one.
_SCHEDULER_TABLES = (2, 14)


class FrameworkTables(Tables):
    """Standbys keep the indexes too, so a takeover has nothing to build."""

    def __init__(self) -> None:
        super().__init__()
        self.frameworks = Table(FIRST_DRIVER_TABLE, Framework, self.journal)
        self.tasks = Table(FIRST_DRIVER_TABLE + 1, Attempt, self.journal, self._task_changed)
        self.launches = Table(FIRST_DRIVER_TABLE + 2, Launch, self.journal, self._launch_changed)
        self.items = Table(FIRST_DRIVER_TABLE + 3, Item, self.journal, self._item_changed)
        # Sets of task IDs. A dict has the same order in every process.
        self.live: dict[str, None] = {}
        self.unsettled: dict[str, None] = {}
        self.undelivered: dict[str, None] = {}
        self.deletable: dict[str, None] = {}  # oldest first
        self.item_bytes = 0
        # For readers on other threads, which must not see what may be undone.
        self.committed_items: dict[str, str] = {}

    @property
    def holds_work(self) -> bool:
        return bool(self.tasks or self.items)

    def other_owner(self) -> str | None:
        is_schedulers = any(number in _SCHEDULER_TABLES for number in self.unknown_tables)
        return "`hasched serve`" if is_schedulers and not self.frameworks else None

    def change_framework(self, **fields: str) -> None:
        framework = edit(self.frameworks.get("") or Framework())
        framework.MergeFrom(Framework(**fields))
        self.frameworks.put("", framework)

    def change_launch(self, task_id: str, **fields: object) -> None:
        launch = edit(self.launches[task_id])
        for name, value in fields.items():
            setattr(launch, name, value)
        self.launches.put(task_id, launch)

    def apply(self, batch: Batch) -> None:
        super().apply(batch)
        self._publish([change.key for change in batch.changes if change.table == self.items.number])

    def mark_committed(self) -> None:
        self._publish([key for table, key, _ in self.journal if table is self.items])
        super().mark_committed()

    def _publish(self, keys: list[str]) -> None:
        for key in keys:
            if item := self.items.get(key):
                self.committed_items[key] = item.json
            else:
                self.committed_items.pop(key, None)

    def _task_changed(self, old: Attempt | None, new: Attempt | None) -> None:
        if task := new or old:
            _include(self.live, task.id, new is not None and is_live(new))
            _include(self.unsettled, task.id, new is not None and is_unsettled(new))

    def _launch_changed(self, old: Launch | None, new: Launch | None) -> None:
        if launch := new or old:
            task_id = launch.task_id
            _include(self.undelivered, task_id, new is not None and new.undelivered)
            _include(self.deletable, task_id, new is not None and _is_deletable(new))

    def _item_changed(self, old: Item | None, new: Item | None) -> None:
        self.item_bytes += (new.ByteSize() if new else 0) - (old.ByteSize() if old else 0)


def _is_deletable(launch: Launch) -> bool:
    """The framework has had its outcome, and has no need to launch it again after a failover."""
    is_settled = launch.is_terminal and not launch.undelivered
    return is_settled and (launch.changed_state or launch.forgotten)


def _include(ids: dict[str, None], task_id: str, is_member: bool) -> None:
    if is_member:
        ids[task_id] = None
    else:
        ids.pop(task_id, None)
