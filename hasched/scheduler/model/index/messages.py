"""The messages of each task, and the room that they take."""

from hasched.proto.records_pb2 import Message
from hasched.scheduler.model.groups import Groups

# So that empty messages also run into the limits.
MESSAGE_OVERHEAD_BYTES = 512


def weight(data: bytes) -> int:
    return len(data) + MESSAGE_OVERHEAD_BYTES


class MessageIndex:
    def __init__(self) -> None:
        self.numbers: Groups[str, int] = Groups()
        self.outgoing: dict[tuple[str, int], int] = {}  # each number, by task ID and sequence
        self.bytes = 0
        self.undelivered_bytes = 0  # of live attempts

    def changed(self, old: Message | None, new: Message | None) -> None:
        if old is not None:
            self.numbers.include(old.task_id, old.number, False)
            self.bytes -= weight(old.data)
            if old.to_executor and old.sequence:
                del self.outgoing[old.task_id, old.sequence]
        if new is not None:
            self.numbers.include(new.task_id, new.number, True)
            self.bytes += weight(new.data)
            if new.to_executor and new.sequence:
                self.outgoing[new.task_id, new.sequence] = new.number
