"""Backups for tests, and the `state` commands run in this process."""

import io

from click.testing import CliRunner

from hasched.backup.format import Backup, decode, encode
from hasched.cli import main
from hasched.ha.log.compaction import in_chunks
from hasched.proto.backup_pb2 import Header
from hasched.proto.records_pb2 import Receipt
from hasched.proto.store_pb2 import Batch, Change
from hasched.scheduler.model.requests import SetSecret
from tests.scheduler.driver import Cluster, batch, service
from tests.scheduler.shared_cluster import SharedCluster, borrower, server


def header(**fields):
    usual = {"store_id": "store-0", "framework_id": "framework-0", "source": "a", "taken_at": 1e9}
    return Header(**usual | fields)


def of_receipts(**bodies):
    """With a batch for each row."""
    rows = {key: Receipt(body=body).SerializeToString() for key, body in bodies.items()}
    changes = [Change(table=7, key=key, record=row) for key, row in rows.items()]
    return Backup(header(), [Batch(changes=[change]) for change in changes])


def of_state(state, **fields):
    return Backup(header(format=state.cluster.format, **fields), list(in_chunks(state.export())))


def working_state():
    """The service `web` and the batch job `work`, with their tasks running."""
    cluster = Cluster()
    cluster.start(service())
    cluster.start(batch(), "agent-2")
    return cluster.state


def shared_state():
    """With a secret, and a claim of `web@shop` on the room of `spare@lab`, which it is evicting."""
    cluster = SharedCluster(a=2)
    cluster.define("shop", guarantee={"cpus": 2}, limit={"cpus": 4}, weight=2, users=["shop"])
    cluster.define("lab")
    cluster.do(SetSecret("db@shop", "key-1", b"ciphertext"))
    cluster.apply(borrower("spare", "lab", 2))
    cluster.play(0.5)
    cluster.apply(server("web", "shop", 1))
    cluster.play(1.5)
    assert cluster.state.claims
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
