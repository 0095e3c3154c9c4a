"""The stored events, in order. A row holds events of one commit, so few are ever decoded."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator

from hasched.ha.log.table import Journal, Table
from hasched.proto.records_pb2 import Events

# What a row costs beside its bytes, in memory and in loading time. It bounds the number of rows.
ROW_OVERHEAD_BYTES = 200


class EventLog(Table[Events]):
    def __init__(self, number: int, journal: Journal) -> None:
        super().__init__(number, Events, journal, self._changed)
        self.first_ids: list[int] = []  # of each row, ascending
        self.count = 0
        self.size_bytes = 0

    @property
    def first_id(self) -> int:
        return self.first_ids[0] if self.first_ids else 1

    @property
    def last_id(self) -> int:
        """Committed or not. Only where IDs are consecutive."""
        return self.first_id + self.count - 1

    def add(self, row: Events, most: int, most_bytes: int) -> None:
        """Drops the oldest rows to make room. The new one stays, so the numbering goes on."""
        self.put(str(row.first_id), row)
        while (self.count > most or self.size_bytes > most_bytes) and len(self.first_ids) > 1:
            self.delete(str(self.first_ids[0]))

    def row_with(self, event_id: int) -> tuple[bytes, int]:
        """The row that holds a kept event, and the last ID in that row."""
        first_ids, after = self.first_ids, bisect_right(self.first_ids, event_id)
        last_id = first_ids[after] - 1 if after < len(first_ids) else self.last_id
        return self.rows[str(first_ids[after - 1])], last_id

    def rows_before(self, event_id: int) -> Iterator[bytes]:
        """Those that begin before it, newest first. They may be read at leisure."""
        rows, first_ids = self.rows.copy(), self.first_ids[: bisect_left(self.first_ids, event_id)]
        return (rows[str(first_id)] for first_id in reversed(first_ids))

    def _changed(self, old: Events | None, new: Events | None) -> None:
        if old is not None:
            del self.first_ids[bisect_left(self.first_ids, old.first_id)]
            self.count -= len(old.events)
            self.size_bytes -= old.ByteSize() + ROW_OVERHEAD_BYTES
        if new is not None:
            insort(self.first_ids, new.first_id)
            self.count += len(new.events)
            self.size_bytes += new.ByteSize() + ROW_OVERHEAD_BYTES
