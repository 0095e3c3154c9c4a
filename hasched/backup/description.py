"""Describes a backup: its summary, and its rows as JSON."""

import base64
import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from google.protobuf.message import Message

from hasched.backup.format import Backup
from hasched.backup.tables import KINDS, NAMES, empty_tables_for
from hasched.documents.backups import BackupSummary
from hasched.ha.log.checksum import FIRST_FORMAT
from hasched.proto.records_pb2 import Events
from hasched.proto.secrets_pb2 import Secret
from hasched.proto.store_pb2 import Change
from hasched.proto.webhooks_pb2 import Webhook


def summary(backup: Backup) -> BackupSummary:
    header = backup.header
    counts = Counter(row.table for row in backup.rows())
    own = empty_tables_for(set(counts)).by_number.keys()
    return BackupSummary(
        store_id=header.store_id,
        framework_id=header.framework_id,
        position=header.position,
        taken_at=datetime.fromtimestamp(header.taken_at, UTC),
        last_event_at=_last_event_at(backup),
        source=header.source,
        release=header.release,
        latest=header.latest,
        format=header.format or FIRST_FORMAT,
        secret_key_ids=sorted(set(filter(None, map(_key_id, backup.rows())))),
        records={_table_name(number): counts[number] for number in sorted({*own, *counts})},
    )


def dump(backup: Backup) -> Iterator[dict[str, object]]:
    """Yields the summary, and then each row."""
    yield {"summary": summary(backup).model_dump(mode="json", exclude={"doubts"})}
    yield from map(_row, backup.rows())


def _last_event_at(backup: Backup) -> datetime | None:
    """Shows the state's real age: a replica that is cut off gives a new backup of old records."""
    rows = backup.rows()
    times = (Events.FromString(row.record).at for row in rows if KINDS.get(row.table) is Events)
    return datetime.fromtimestamp(at, UTC) if (at := max(times, default=0)) else None


def _table_name(number: int) -> str:
    return NAMES.get(number, str(number))


def _row(change: Change) -> dict[str, object]:
    """The decoded row. Its bytes are added if this release cannot decode all of them."""
    row: dict[str, object] = {"table": _table_name(change.table), "key": change.key}
    if kind := KINDS.get(change.table):
        record = kind.FromString(change.record)
        row["record"] = _fields(record)
        size = record.ByteSize()
        record.DiscardUnknownFields()
        if record.ByteSize() == size:
            return row
    return {**row, "base64": _plain(change.record)}


def _fields(record: Message) -> dict[str, object]:
    """Not protobuf's own JSON, which quotes 64-bit numbers so that jq cannot compare them."""
    fields: dict[str, object] = {}
    for field in record.DESCRIPTOR.fields:
        value = getattr(record, field.name)
        if field.is_repeated:
            value = [_plain(each) for each in value]
        elif field.has_presence and not record.HasField(field.name):
            value = None
        elif field.enum_type and (known := field.enum_type.values_by_number.get(value)):
            value = known.name.lower()
        fields[field.name] = _plain(value)
    return fields


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return _fields(value) if isinstance(value, Message) else value


def _key_id(row: Change) -> str | None:
    """The key that the row is encrypted with, if it is."""
    if (kind := KINDS.get(row.table)) is Webhook:
        return Webhook.FromString(row.record).target.key_id
    return Secret.FromString(row.record).key_id if kind is Secret else None
