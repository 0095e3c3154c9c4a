"""A store goes to format 2 when it must and no sooner, and what was stored in it still opens."""

import json
from functools import partial

import pytest

from hasched.api.access.rights import ADMIN, Rights
from hasched.api.access.tokens import identify, read_tokens
from hasched.backup.capture import capture_store
from hasched.backup.commands import check_store, verify_file
from hasched.backup.file import read_backup
from hasched.backup.format import MAGIC
from hasched.backup.restore import Restore
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Log
from hasched.ha.zookeeper.retrying import until_answered
from hasched.proto.records_pb2 import Cluster as ClusterRecord
from hasched.proto.store_pb2 import ZnodeData
from hasched.scheduler.model import requests
from hasched.scheduler.model.state import State
from hasched.spec.files import load_namespaces
from hasched.spec.namespace import parse_namespace
from tests.backup.backups import as_bytes, shared_state, working_state
from tests.ha.log.writer import LARGE, Writer
from tests.scheduler.driver import Cluster, service
from tests.server.test_stored_formats import GOLDEN, restore_golden

NEW_FEATURES = [
    requests.ApplyNamespace("shop", parse_namespace({"name": "shop"})),
    requests.ApplyNamespace("default", parse_namespace({"name": "default"})),
    requests.Apply("spare", service("spare", preemptible=True)),
    requests.SetSecret("db", "key-1", b"ciphertext"),
]


def with_older(cluster, *names):
    """Until the next failover."""
    txn = cluster.scheduler._txn
    txn.view = txn.view._replace(replicas_below_format=lambda _: list(names))
    return cluster


async def formats(store, *paths):
    return [ZnodeData.FromString((await store.zk.get(path)).data).format for path in paths]


def format_of_file(backup):
    return int.from_bytes(as_bytes(backup)[len(MAGIC) :][:4])


@pytest.mark.parametrize("command", NEW_FEATURES, ids=lambda command: type(command).__name__)
def test_the_first_new_feature_raises_the_format_once_no_replica_is_older(command):
    cluster = with_older(Cluster(), "b", "c")
    cluster.start(service(namespace="default", preemptible=False, priority=5))
    status, problem = cluster.send(command)
    assert status == 409
    assert "cannot read: b, c; upgrade" in problem["detail"]
    assert cluster.standby.format == 1

    with_older(cluster).do(command)
    assert cluster.standby.format == 2
    for other in NEW_FEATURES:  # a replica that joins now cannot lead, so it stops nothing
        with_older(cluster, "late").do(other)


def test_a_dry_run_names_the_older_replica_and_raises_nothing():
    cluster, spec = Cluster(), service(preemptible=True)
    assert "cannot read: c" in with_older(cluster, "c").plan(spec).refusal
    assert with_older(cluster).plan(spec).refusal is None
    assert cluster.state.format == 1


async def test_entries_snapshots_and_backups_have_the_format_from_its_commit_on(store):
    writer = await Writer.take_over(store)
    for format in (1, 2):
        writer.log.state.put_cluster(ClusterRecord(format=format if format > 1 else 0))
        await writer.commit(**dict.fromkeys("abc", LARGE + b"%d" % format))
        entries = [store.entry(writer.log.position - part) for part in range(3)]
        assert await formats(store, *entries) == [format] * 3
        assert await writer.compact()
        chunks = [f"{store.snapshots}/{name}" for name in await store.zk.children(store.snapshots)]
        assert await formats(store, store.snapshot, *chunks) == [format] * 4
        assert format_of_file(await capture_store(store, "a")) == format


@pytest.mark.parametrize(("make_state", "format"), [(working_state, 1), (shared_state, 2)])
async def test_a_restored_store_has_the_format_of_its_records(zk, address, make_state, format):
    store, retry = Store(zk, address.path), partial(until_answered, address="zk", timeout_s=60)
    restore = Restore(store, Identity.new(), retry)
    await restore.claim()
    await restore.write(make_state())
    paths = (store.heartbeat, store.snapshot, f"{store.snapshots}/0-0-0")
    assert await formats(store, *paths) == [format] * 3


def assert_is_the_golden_cluster(state):
    shop, [claim] = state.namespaces["shop"], state.claims.values()
    assert (state.format, sorted(state.namespaces)) == (2, ["lab", "shop"])
    quota = [(each.name, each.thousandths) for each in (*shop.guarantee, *shop.limit)]
    assert (quota, shop.weight, shop.users) == ([("cpus", 2000), ("cpus", 4000)], 2, ["shop"])
    assert (state.current_spec("web@shop").user, state.jobs["web@shop"].defaulted) == (
        "shop",
        ["user"],
    )
    assert state.current_spec("spare@lab").preemptible
    assert (claim.job, [slot.agent_id for slot in claim.slots]) == ("web@shop", ["a"])
    assert sorted(task.preempted_by for task in state.attempts.values()) == ["", "web@shop"]
    assert state.secrets["db@shop"].ciphertext == b"ciphertext"


async def test_the_golden_store_opens_whole(operator, zk, address):
    """Its snapshot is in format 1, and the entry after that raises the format."""
    store = restore_golden(operator, zk, address.path, format=2)
    assert (await check_store(store, "golden")).damage == []
    assert_is_the_golden_cluster((await Log.load(store, State())).state)


def test_the_golden_backup_opens_whole():
    file = GOLDEN / "backup-format-2.backup"
    assert verify_file(file).damage == []
    assert as_bytes(read_backup(file)) == file.read_bytes()
    assert_is_the_golden_cluster(read_backup(file).load())


def test_the_golden_namespace_file_keeps_its_meaning_and_has_every_key():
    file = GOLDEN / "namespace-file-format-2.yaml"
    found = [each.model_dump(mode="json") for each in load_namespaces(file)]
    assert found == json.loads(file.with_suffix(".json").read_text())


TOKENS = {
    1: {"deploy": ADMIN, "viewer@example.test": Rights("read"), "typed": ADMIN},
    2: {
        "deploy": ADMIN,
        "viewer": Rights("read"),
        "shop-ci": Rights("write", frozenset({"shop"})),
        "support": Rights("read", frozenset({"blog", "shop"})),
    },
}


@pytest.mark.parametrize("format", TOKENS)
def test_the_golden_tokens_keep_their_rights(format):
    tokens = read_tokens(GOLDEN / f"tokens-format-{format}.txt")
    secrets = (name.partition("@")[0].ljust(32, "0") for name in TOKENS[format])
    found = [identify(tokens, secret) for secret in secrets]
    assert found == list(tokens)
    assert {token.name: token.rights for token in found} == TOKENS[format]
