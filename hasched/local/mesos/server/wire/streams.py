"""The open subscriptions of schedulers and executors."""

from google.protobuf.message import Message

from hasched.ha.mesos import recordio
from hasched.local.mesos.server.wire import formats
from hasched.local.mesos.server.wire.http import Connection


class Streams:
    """Buffers events until `flush`, so that they share one write."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Connection, str]] = {}
        self._records: dict[str, list[bytes]] = {}

    def add(self, stream_id: str, connection: Connection, form: str) -> None:
        self._open[stream_id] = (connection, form)

    def send(self, stream_id: str, event: Message) -> None:
        if stream := self._open.get(stream_id):
            record = recordio.encode(formats.encode(event, stream[1]))
            self._records.setdefault(stream_id, []).append(record)

    def end(self, stream_id: str) -> None:
        self.flush()
        if stream := self._open.pop(stream_id, None):
            stream[0].end_stream()

    def flush(self) -> None:
        for stream_id, records in self._records.items():
            self._open[stream_id][0].write_chunk(b"".join(records))
        self._records.clear()
