"""What two real replicas answer when the leader cannot serve. They have no Mesos."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
import requests

from hasched.api.access.tokens_editing import add_token
from hasched.backup.file import write_backup
from hasched.local.ports import lease_free_port
from hasched.local.processes import Daemon, wait_for
from hasched.local.zookeeper import ZooKeeperServer
from hasched.web import direct_session
from tests.backup.backups import of_state, working_state

HASCHED = [sys.executable, "-P", "-m", "hasched"]
TAKEOVER_AFTER_S = 2


class Pair:
    def __init__(self, directory, stack):
        self.zookeeper = stack.enter_context(ZooKeeperServer(directory / "zookeeper"))
        self._token = add_token(directory / "tokens", "operator", "admin")
        (directory / "zk-auth").write_text("hasched:password")
        store = [f"--zk=zk://{self.zookeeper.hosts}/hasched", f"--zk-auth-file={directory}/zk-auth"]
        write_backup(directory / "backup", of_state(working_state()))
        restore = [*HASCHED, "state", "restore", *store, directory / "backup"]
        subprocess.run(restore, check=True, capture_output=True, timeout=60)
        no_master, *leases = [lease_free_port() for _ in range(3)]
        for lease in (no_master, *leases):
            stack.callback(lease.release)
        serve = [*HASCHED, "serve", *store, f"--tokens-file={directory}/tokens"]
        serve += [f"--master=http://127.0.0.1:{no_master.port}", "--default-user=nobody"]
        serve += [f"--takeover-after={TAKEOVER_AFTER_S}s"]
        self.urls = [f"http://127.0.0.1:{lease.port}" for lease in leases]
        for lease in leases:
            command = [*serve, f"--listen=127.0.0.1:{lease.port}"]
            replica = Daemon("replica", command, directory / f"{lease.port}.log")
            stack.callback(replica.kill)
            replica.start()

    def get(self, url, path):
        headers = {"Authorization": f"Bearer {self._token}"}
        with direct_session() as session:
            return session.get(url + path, headers=headers, timeout=60)

    def leader_and_standby(self):
        def both():
            try:
                ready = [url for url in self.urls if self.get(url, "/readyz").ok]
            except requests.ConnectionError:
                return None
            roles = {self.get(url, "/v1/cluster").json()["role"]: url for url in ready}
            return len(roles) == 2 and (roles["leader"], roles["standby"])

        return wait_for(both, "a leader and a standby")

    @contextmanager
    def zookeeper_frozen(self):
        self.zookeeper.process.freeze()
        try:
            yield
        finally:
            self.zookeeper.process.thaw()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ExitStack() as stack:
        yield Pair(tmp_path_factory.mktemp("pair"), stack)


def test_a_standby_passes_on_why_the_leader_answered_503(pair):
    direct, forwarded = (pair.get(url, "/v1/strays") for url in pair.leader_and_standby())
    assert "Mesos has yet to say" in direct.json()["detail"]
    assert (forwarded.status_code, forwarded.json()) == (503, direct.json())
    assert forwarded.headers["Retry-After"] == direct.headers["Retry-After"]


def test_with_zookeeper_silent_for_takeover_after_no_replica_claims_to_be_well(pair):
    urls = pair.leader_and_standby()
    with pair.zookeeper_frozen():
        time.sleep(TAKEOVER_AFTER_S + 0.1)  # at least; a slow machine only makes it longer
        for url in urls:
            seen = pair.get(url, "/v1/cluster").json()
            assert (seen["role"], seen["leader"], seen["zookeeper"]) == ("standby", None, False)
            for path in ("/readyz", "/v1/discovery", "/v1/events"):
                answer = pair.get(url, path)
                assert (answer.status_code, "ZooKeeper" in answer.text) == (503, True)
            metrics = pair.get(url, "/metrics").text.splitlines()
            for gauge in ("leader", "leader_known", "zookeeper_reachable"):
                assert f"hasched_{gauge} 0.0" in metrics
    pair.leader_and_standby()
