"""Backups for tests, and the `state` commands run in this process."""

import io

from click.testing import CliRunner

from hasched.backup.format import Backup, decode, encode
from hasched.cli import main
from hasched.ha.log.compaction import in_chunks
from hasched.proto.backup_pb2 import Header
from hasched.proto.records_pb2 import Receipt
from hasched.proto.store_pb2 import Batch, Change
from tests.scheduler.driver import Cluster, batch, service


def header(**fields):
    usual = {"store_id": "store-0", "framework_id": "framework-0", "source": "a", "taken_at": 1e9}
    return Header(**usual | fields)


def of_receipts(**bodies):
    """With a batch for each row."""
    rows = {key: Receipt(body=body).SerializeToString() for key, body in bodies.items()}
    changes = [Change(table=7, key=key, record=row) for key, row in rows.items()]
    return Backup(header(), [Batch(changes=[change]) for change in changes])


def of_state(state, **fields):
    return Backup(header(**fields), list(in_chunks(state.export())))


def working_state():
    """The service `web` and the batch job `work`, with their tasks running."""
    cluster = Cluster()
    cluster.start(service())
    cluster.start(batch(), "agent-2")
    return cluster.state


def as_bytes(backup):
    return b"".join(encode(backup.header, backup.batches))


def as_file(data):
    return io.BufferedReader(io.BytesIO(data))


def from_bytes(data):
    return decode(as_file(data), "b")


def changes(backup):
    return [change for each in backup.batches for change in each.changes]


def state_command(*words, **env):
    unset = dict.fromkeys(("HASCHED_ZK", "HASCHED_URL", "HASCHED_CONFIG"))
    words = ["state", *map(str, words)]
    return CliRunner().invoke(main, words, env=unset | env, catch_exceptions=False)
