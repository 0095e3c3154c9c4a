import pytest

from hasched.errors import HaschedError
from hasched.local.ports import PortInUse, PortLease
from hasched.local.zookeeper import ZooKeeperEnsemble, ZooKeeperServer, find_zookeeper


def test_a_server_keeps_its_port_while_it_is_down(tmp_path):
    with ZooKeeperServer(tmp_path / "naïve folder") as server:
        first = server.pid
        server.kill()
        assert server.mode() is None
        with pytest.raises(PortInUse, match=str(server.port)):
            PortLease(server.port)
        server.start()
        assert (server.mode(), server.pid != first) == ("standalone", True)
        assert (server.directory / "data/version-2").is_dir()
    assert not server.process.alive()


def test_an_ensemble_replaces_its_leader(tmp_path):
    with ZooKeeperEnsemble(tmp_path) as ensemble:
        first = ensemble.leader()
        first.kill()
        assert ensemble.leader() is not first
    assert not any(server.process.alive() for server in ensemble.servers)


def test_a_wrong_home_says_how_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOOKEEPER_HOME", str(tmp_path))
    with pytest.raises(HaschedError, match=r"holds no ZooKeeper jar.*apt-get install zookeeper"):
        find_zookeeper()
