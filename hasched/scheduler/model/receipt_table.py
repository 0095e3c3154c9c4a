"""The stored answers to requests, with their keys in the order in which they expire."""

from collections import OrderedDict

from hasched.ha.log.table import Journal, Table
from hasched.proto.records_pb2 import Receipt

# What a receipt costs in memory beside its key and its row.
ROW_OVERHEAD_BYTES = 200


def is_automatic(key: str) -> bool:
    """Whether a client or a replica made the key up, for the retries of one call."""
    return key.startswith("auto-")


class ReceiptTable(Table[Receipt]):
    def __init__(self, number: int, journal: Journal) -> None:
        super().__init__(number, Receipt, journal)
        # Both by `is_automatic`, since the two kinds of key are kept for different times.
        self.sizes: dict[bool, OrderedDict[str, int]] = {False: OrderedDict(), True: OrderedDict()}
        self.size_bytes = {False: 0, True: 0}

    def amend(self, key: str, record: Receipt) -> None:
        super().amend(key, record)
        self._count(key)

    def replace(self, key: str, row: bytes | None) -> None:
        super().replace(key, row)
        self._count(key)

    def _count(self, key: str) -> None:
        automatic = is_automatic(key)
        self.size_bytes[automatic] -= self.sizes[automatic].pop(key, 0)
        if (row := self.rows.get(key)) is not None:
            self.sizes[automatic][key] = size = len(key) + len(row) + ROW_OVERHEAD_BYTES
            self.size_bytes[automatic] += size
