"""What the backup tools know of rows: each table's name and record, and whether a row decodes."""

from hasched.scheduler.model.state import State

_SCHEMA = State()

NAMES = {table.number: name for name, table in _SCHEMA.by_name.items()}
KINDS = {table.number: table.kind for table in _SCHEMA.by_name.values()}
flaw_of = _SCHEMA.flaw_of
first_flaw = _SCHEMA.first_flaw
