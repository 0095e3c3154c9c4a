"""An application's stored records, in memory. Every replica holds a copy.

A standby only ever calls `apply`. A leader changes the tables, and then either stores
`uncommitted()` and calls `mark_committed`, or calls `roll_back`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from google.protobuf.message import DecodeError

from hasched.ha.log.checksum import FIRST_FORMAT
from hasched.ha.log.table import Journal, Table
from hasched.proto.records_pb2 import Cluster
from hasched.proto.store_pb2 import Batch, Change

# The job scheduler numbers its tables from 2, and the driver from here.
FIRST_DRIVER_TABLE = 100


class Tables:
    """A subclass adds its tables as attributes. Their numbers are stored, so they never change."""

    def __init__(self) -> None:
        self.journal: Journal = []
        self.cluster = Cluster()
        self.clusters = Table(1, Cluster, self.journal, self._cluster_changed)
        # Rows of tables that this program does not know. They pass through snapshots unread.
        self._unknown: dict[int, dict[str, bytes]] = {}

    @cached_property
    def by_name(self) -> dict[str, Table[Any]]:
        return {name: table for name, table in vars(self).items() if isinstance(table, Table)}

    @cached_property
    def by_number(self) -> dict[int, Table[Any]]:
        return {table.number: table for table in self.by_name.values()}

    @property
    def unknown_tables(self) -> list[int]:
        return [number for number, rows in self._unknown.items() if rows]

    @property
    def holds_work(self) -> bool:
        """Whether losing these records would lose or repeat a user's work."""
        return False

    def other_owner(self) -> str | None:
        """The kind of program that these records belong to, if that is not this one."""
        return None

    @property
    def format(self) -> int:
        """The oldest stored format that can hold these records, uncommitted ones included."""
        return self.cluster.format or FIRST_FORMAT

    @property
    def committed_cluster(self) -> Cluster:
        """For a reader that cannot wait for the commit under way."""
        for table, _, before in self.journal:
            if table is self.clusters:
                return Cluster.FromString(before or b"")
        return self.cluster

    def put_cluster(self, cluster: Cluster) -> None:
        self.clusters.put("", cluster)

    def flaw_of(self, change: Change) -> str | None:
        """Why `apply` could not take this change."""
        if (table := self.by_number.get(change.table)) is None:
            return None
        try:
            table.kind.FromString(change.record)
        except DecodeError:
            name = next(name for name, each in self.by_name.items() if each is table)
            return f"holds a record that cannot be decoded: {name} {change.key!r}"
        return None

    def first_flaw(self, batch: Batch) -> str | None:
        return next(filter(None, map(self.flaw_of, batch.changes)), None)

    def apply(self, batch: Batch) -> None:
        for change in batch.changes:
            row = change.record if change.HasField("record") else None
            if (table := self.by_number.get(change.table)) is not None:
                table.replace(change.key, row)
            elif row is None:
                self._unknown.get(change.table, {}).pop(change.key, None)
            else:
                self._unknown.setdefault(change.table, {})[change.key] = row

    def uncommitted(self) -> Batch:
        """Each row that differs from the last commit, once."""
        originals: dict[tuple[int, str], bytes | None] = {}
        for table, key, before in self.journal:
            originals.setdefault((table.number, key), before)
        batch, tables = Batch(), self.by_number
        add = batch.changes.add
        for (number, key), before in originals.items():
            if (row := tables[number].rows.get(key)) != before:
                add(table=number, key=key, record=row)
        return batch

    def mark_committed(self) -> None:
        self.journal.clear()
        for table in self.by_number.values():
            table.forget_decoded()

    def savepoint(self) -> int:
        return len(self.journal)

    def roll_back(self, savepoint: int = 0) -> None:
        while len(self.journal) > savepoint:
            table, key, before = self.journal.pop()
            table.replace(key, before)

    def row_counts(self) -> dict[str, int]:
        return {name: len(table) for name, table in self.by_name.items()}

    def export(self) -> Iterator[Change]:
        """The rows that exist now, each as it stands when the iterator reaches it."""
        listed = [(number, rows, list(rows)) for number, rows in self._rows().items()]
        return (
            Change(table=number, key=key, record=rows[key])
            for number, rows, keys in listed
            for key in keys
            if key in rows
        )

    def committed_rows(self) -> Iterator[Change]:
        """The committed rows as they are at this call, however long they take to be read."""
        tables = {number: rows.copy() for number, rows in self._rows().items()}
        for table, key, before in reversed(self.journal):
            if before is None:
                tables[table.number].pop(key, None)
            else:
                tables[table.number][key] = before
        return (
            Change(table=number, key=key, record=row)
            for number, rows in tables.items()
            for key, row in rows.items()
        )

    def _rows(self) -> dict[int, dict[str, bytes]]:
        return {number: table.rows for number, table in self.by_number.items()} | self._unknown

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        self.cluster = new or Cluster()
