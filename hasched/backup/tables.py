"""The tables that a store can hold: the job scheduler's, or those of a framework's driver."""

from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.ha.log.layout import Store
from hasched.ha.log.log import Log
from hasched.ha.log.tables import FIRST_DRIVER_TABLE
from hasched.proto.store_pb2 import Batch, Change
from hasched.scheduler.model.state import State

AnyTables = State | FrameworkTables

_JOBS, _FRAMEWORK = State(), FrameworkTables()
_TABLES = _JOBS.by_name | _FRAMEWORK.by_name

NAMES = {table.number: name for name, table in _TABLES.items()}
KINDS = {table.number: table.kind for table in _TABLES.values()}
# The tables whose rows make `holds_work` true.
WORK_TABLES = {
    _TABLES[name].number for name in ("jobs", "namespaces", "secrets", "webhooks", "tasks", "items")
}


def flaw_of(change: Change) -> str | None:
    """Why the row cannot be decoded, or None if it can."""
    return (_FRAMEWORK if change.table >= FIRST_DRIVER_TABLE else _JOBS).flaw_of(change)


def first_flaw(batch: Batch) -> str | None:
    return next(filter(None, map(flaw_of, batch.changes)), None)


def empty_tables_for(numbers: set[int]) -> AnyTables:
    """The tables of the program that has written rows under these table numbers."""
    return FrameworkTables() if _FRAMEWORK.frameworks.number in numbers else State()


async def load_store(store: Store) -> Log[AnyTables]:
    """Loads a store as the program that owns it would. Raises as `Log.load` does."""
    log = await Log.load(store, State())
    if _FRAMEWORK.frameworks.number in log.state.unknown_tables:
        return await Log.load(store, FrameworkTables())
    return log
