import asyncio

import pytest

from chaos.certificates import Authority
from hasched.ha.zookeeper import kazoo_client
from hasched.ha.zookeeper.access import Tls, ZooKeeperAccess
from hasched.ha.zookeeper.interface import StoreError
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_server_that_accepts_and_never_answers_is_tried_again(monkeypatch, tmp_path, tls):
    # kazoo itself would now wait for longer than this test does.
    monkeypatch.setattr(kazoo_client, "SESSION_TIMEOUT_S", 600)
    monkeypatch.setattr(kazoo_client, "HANDSHAKE_TIMEOUT_S", 0.2)
    access = ZooKeeperAccess(tls=Tls(Authority(tmp_path).path) if tls else None)
    connections = []

    async def main():
        server = await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1", 0)
        async with KazooZooKeeper(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", access) as zk:
            for _ in range(300):
                try:
                    await zk.connect(0.1)
                except StoreError:
                    if len(connections) > 1:
                        break
            server.close()

    asyncio.run(main())
    assert len(connections) > 1
