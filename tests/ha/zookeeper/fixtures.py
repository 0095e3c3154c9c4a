"""One real ZooKeeper for all the tests of a process. Each test gets a path of its own."""

import uuid

import pytest
from kazoo.client import KazooClient

from hasched.ha.log.layout import Identity, Store
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.local.zookeeper import ZooKeeperServer


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with ZooKeeperServer(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server


@pytest.fixture(scope="session")
def operator(server):
    """A plain client, for what someone might do with zkCli."""
    client = KazooClient(server.hosts)
    client.start(timeout=60)
    yield client
    client.stop()
    client.close()


@pytest.fixture
def zk(server, runner):
    zk = runner.run(KazooZooKeeper(server.hosts, request_timeout_s=60).__aenter__())
    runner.run(zk.connect(60))
    yield zk
    runner.run(zk.__aexit__())


@pytest.fixture
def address(server):
    """A path that does not exist yet."""
    return ZooKeeperAddress(server.hosts, f"/{uuid.uuid4().hex}/hasched")


@pytest.fixture
def store(zk, address, runner):
    store = Store(zk, address.path)
    runner.run(store.initialise(Identity("store-1", "framework-1")))
    return store
