"""What doctor finds in ZooKeeper and in a store that have really been damaged."""

import pytest

from hasched.doctor.store import check_store
from hasched.ha.log.checksum import encode_znode
from hasched.ha.log.creation import create_store
from hasched.ha.log.layout import Store
from hasched.ha.zookeeper.access import OPEN, ZooKeeperAccess
from hasched.ha.zookeeper.interface import Create, Delete, Put
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.local.zookeeper import ZooKeeperEnsemble
from hasched.proto.store_pb2 import Entry
from tests.doctor.visit import Visit

both_ways = pytest.mark.parametrize(
    "load_all", [True, False], ids=["from a host", "from a replica"]
)


def entries(store, count):
    numbers = range(1, count + 1)
    return [Create(store.entry(n), encode_znode(Entry(number=n, last=True))) for n in numbers]


async def wrong_with(zk, root, load_all=False):
    checks = await check_store(zk, root, load_all=load_all)
    return {c.name: f"{c.result}: {c.detail}" for c in checks if c.result in ("failed", "warning")}


def test_an_ensemble_that_loses_one_server_after_another(tmp_path, server):
    ensemble = ZooKeeperEnsemble(tmp_path)
    for member in ensemble.servers:
        with (member.directory / "zoo.cfg").open("a") as config:
            config.write("maxSessionTimeout=2000\n")
    with ensemble:
        leader = ensemble.leader()
        first = next(member for member in ensemble.servers if member is not leader)
        url = f"zk://{ensemble.hosts}/hasched"

        whole = Visit("--zk", url)
        assert "it can lose 1" in whole.said("zookeeper.quorum", "ok")
        assert "of 2 s, so a silent leader" in whole.said("zookeeper.session", "failed")
        assert "no hasched store at /hasched" in whole.said("store.readable", "failed")
        assert {"zookeeper.acls", "mesos.master"} <= whole.names("skipped")

        part = Visit("--zk", f"zk://{leader.hosts}/hasched", env={"HASCHED_TAKEOVER_AFTER": "1s"})
        assert "lacks some of the ensemble's 3" in part.said("zookeeper.quorum", "warning")
        assert "asks for 10 s" in part.said("zookeeper.session", "warning")

        mixed = Visit("--zk", f"zk://{ensemble.hosts},{server.hosts}/hasched")
        assert server.hosts in mixed.said("zookeeper.quorum", "failed")

        first.kill()
        short = Visit("--zk", url)
        assert short.said("zookeeper.servers", "failed") == f"{first.hosts}: connection refused"
        assert "2 of 3" in short.said("zookeeper.quorum", "warning")


@both_ways
@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (lambda store: Delete(store.entry(2)), "/log/2 is missing"),
        (lambda store: Put(store.entry(2), b"\xff"), "/log/2"),
        (lambda store: Delete(store.heartbeat), "/beat is missing"),
    ],
)
async def test_damage_is_named(zk, store, load_all, spoil, finding):
    await zk.transact(entries(store, 3))
    assert "store.readable" not in await wrong_with(zk, store.root, load_all)

    await zk.transact([spoil(store)])

    said = (await wrong_with(zk, store.root, load_all))["store.readable"]
    assert said.startswith("failed: the store is damaged")
    assert finding in said


async def test_a_log_that_nobody_compacts(zk, store):
    creates = entries(store, 2_200)
    await zk.transact(creates[:1_100])
    assert "store.size" not in await wrong_with(zk, store.root)

    await zk.transact(creates[1_100:])

    assert "warning: the log has more" in (await wrong_with(zk, store.root))["store.size"]


async def test_every_kind_of_node_must_be_closed(zk, address, tmp_path):
    (tmp_path / "auth").write_text("hasched:sesame\n")
    access = ZooKeeperAccess.load(tmp_path / "auth")
    await create_store(address, None, access)
    async with KazooZooKeeper(address.hosts, access, request_timeout_s=60) as ours:
        await ours.connect(60)
        store = Store(ours, address.path)
        members = [f"{store.candidates}/c-1", f"{store.snapshots}/1-1-0"]
        await ours.transact([Create(path) for path in members])
        assert await wrong_with(ours, store.root) == {}
        assert "ACLs deny" in (await wrong_with(zk, store.root))["store.readable"]

        fixed = [f"{store.root}/{name}" for name in await ours.children(store.root)]
        for path in (store.root, *fixed, *members, store.entry(0)):
            await ours.set_acl(path, OPEN)
            said = (await wrong_with(ours, store.root))["zookeeper.acls"]
            assert said == f"failed: open to anyone, despite --zk-auth-file: {path}"
            await ours.set_acl(path, access.acl)

        (tmp_path / "auth").write_text("hasched:sesame\nformer:secret\n")
        wider = ZooKeeperAccess.load(tmp_path / "auth").acl
        await ours.set_acl(store.epoch, wider)
        await ours.set_acl(store.root.rpartition("/")[0], OPEN)
        said = " ".join(c.detail for c in await check_store(ours, store.root, load_all=False))
        assert "digest:former:rwcda" in said
        assert "anyone may delete nodes under" in said
        assert not any(grant.id in said for grant in wider)
