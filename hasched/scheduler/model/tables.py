"""The two tables that are bounded by their size, and so keep their rows in order of age."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterator

from hasched.ha.log.table import Journal, Table
from hasched.proto.records_pb2 import Events, Receipt
from hasched.scheduler.model.groups import add

# What a row costs beside its bytes, in memory and in loading time.
ROW_OVERHEAD_BYTES = 200


class EventLog(Table[Events]):
    """A row has events of one commit, so few rows are ever decoded."""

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


def is_automatic(key: str) -> bool:
    """Whether a client or a replica made the key up, for the retries of one call."""
    return key.startswith("auto-")


def receipt_key(key: str, namespace: str | None) -> str:
    """Each namespace has keys of its own, apart from admin's. No key holds a newline."""
    return key if namespace is None else f"{key}\n{namespace}"


class ReceiptTable(Table[Receipt]):
    """The stored answers to requests, by `receipt_key`."""

    def __init__(self, number: int, journal: Journal) -> None:
        super().__init__(number, Receipt, journal)
        # Both by `is_automatic`, since the two kinds of key are kept for different times.
        self.sizes: dict[bool, OrderedDict[str, int]] = {False: OrderedDict(), True: OrderedDict()}
        self.size_bytes = {False: 0, True: 0}
        self.bytes_of: dict[tuple[bool, str], int] = {}  # by that and the namespace

    def amend(self, key: str, record: Receipt) -> None:
        super().amend(key, record)
        self._count(key)

    def replace(self, key: str, row: bytes | None) -> None:
        super().replace(key, row)
        self._count(key)

    def _count(self, key: str) -> None:
        automatic = is_automatic(key)
        growth = -self.sizes[automatic].pop(key, 0)
        if (row := self.rows.get(key)) is not None:
            self.sizes[automatic][key] = size = len(key) + len(row) + ROW_OVERHEAD_BYTES
            growth += size
        self.size_bytes[automatic] += growth
        if growth and (namespace := key.partition("\n")[2]):
            add(self.bytes_of, (automatic, namespace), growth)
