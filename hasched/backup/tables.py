"""What the store's tools know of rows: each table's name and record, and whether a row decodes."""

import json
from collections.abc import Iterator

from google.protobuf.message import DecodeError, Message

from hasched.ha.log.table import Table
from hasched.proto.records_pb2 import Version
from hasched.proto.store_pb2 import Batch, Change
from hasched.scheduler.model.state import State


def _tables() -> Iterator[tuple[int, str, type[Message]]]:
    for name, table in vars(State()).items():
        if isinstance(table, Table):
            table.rows[""] = b""  # which decodes as an empty record of the table's kind
            yield table.number, name, type(table[""])


NAMES = {number: name for number, name, _ in _tables()}
KINDS = {number: kind for number, _, kind in _tables()}


def flaw_of(change: Change) -> str | None:
    """Why `State.apply` could not take it. A spec that is JSON troubles only its own job."""
    if (kind := KINDS.get(change.table)) is None:
        return None
    try:
        record = kind.FromString(change.record)
        if isinstance(record, Version) and change.HasField("record"):
            json.loads(record.spec_json)
    except DecodeError:
        return f"holds a record that cannot be decoded: {NAMES[change.table]} {change.key!r}"
    except (ValueError, RecursionError):
        return f"holds a spec that is not JSON: {NAMES[change.table]} {change.key!r}"
    return None


def first_flaw(batch: Batch) -> str | None:
    return next(filter(None, map(flaw_of, batch.changes)), None)
