"""Three replicas, each of which runs either the last release or the code under test."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from chaos.secured import Keyring, write_config
from chaos.secured_zookeeper import SecuredZooKeeper
from hasched import Client
from hasched.local.mesos_cluster import local_mesos
from hasched.local.mesos_handle import OPEN
from hasched.local.ports import LOOPBACK, lease_free_port
from hasched.local.processes import Daemon, wait_for
from hasched.local.zookeeper import ZooKeeperServer

RELEASE = "f87e3a1"
CHECKOUT = Path(__file__).parents[2]
HASCHED = [sys.executable, "-P", "-m", "hasched"]
NAMES = ("a", "b", "c")


def unpack_release(directory):
    archive = ["git", "-C", CHECKOUT, "archive", RELEASE, "hasched"]
    packed = subprocess.run(archive, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        tar.extractall(directory)
    ask = [sys.executable, "-P", "-c", "import hasched; print(hasched.__path__[0])"]
    found = subprocess.check_output(
        ask, env={**os.environ, "PYTHONPATH": str(directory)}, text=True
    )
    assert Path(found.strip()) == directory / "hasched"
    return directory


class MixedCluster:
    """`code` is the folder that holds a `hasched` package: `self.old` or CHECKOUT."""

    def __init__(self, directory, stack, *, secured):
        self.directory = directory
        self.old = unpack_release(directory / "release")
        self.keyring = Keyring(directory / "etc")
        self.secured = secured
        self.replicas = {}
        self._stack = stack
        self._ports = {name: self._free_port() for name in NAMES}
        home = directory / "zookeeper"
        server = SecuredZooKeeper(home, self.keyring.ca) if secured else ZooKeeperServer(home)
        self.zk_url = f"zk://{stack.enter_context(server).hosts}/hasched"
        mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
        ports = ",".join("{0}-{0}".format(self._free_port()) for _ in range(4))
        self.mesos = stack.enter_context(
            local_mesos(
                directory / "mesos",
                bin_dir=Path(mesos_bin) if mesos_bin else None,
                agents=2,
                resources=f"cpus:8;mem:4096;disk:1024;ports:[{ports}]",
                security=self.keyring.mesos_security(tls=False) if secured else OPEN,
            )
        )
        scheme = "https" if secured else "http"
        self.urls = {name: f"{scheme}://{LOOPBACK}:{port}" for name, port in self._ports.items()}

    def client(self, *names):
        urls = [self.urls[name] for name in names or NAMES]
        return self.keyring.client(urls) if self.secured else Client(urls, timeout=60)

    def run(self, code, *words, fails=False, **variables):
        """A command as an operator runs it on a replica's host. Returns what it printed."""
        variables = {"HASCHED_URL": ",".join(self.urls.values()), **variables}
        variables["PYTHONPATH"] = str(code)
        variables["HASCHED_CONFIG"] = str(self._write_config("operator"))
        if self.secured:
            variables["HASCHED_TOKEN"] = self.keyring.admin_token
            variables["HASCHED_TLS_CA"] = str(self.keyring.ca.path)
        command = [*HASCHED, *map(str, words)]
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=90
        )
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        return result.stdout + result.stderr if fails else result.stdout

    def serve_words(self, name):
        listen = f"--listen={LOOPBACK}:{self._ports[name]}"
        return ["serve", f"--config={self._write_config(name)}", f"--name={name}", listen]

    def start(self, name, code, **variables):
        """Stops the replica as systemd would, if it runs, and starts it on `code`."""
        self.stop(name)
        command = [*HASCHED, *self.serve_words(name)]
        log = self.directory / f"{name}.log"
        replica = self.replicas[name] = Daemon(
            name, command, log, {"PYTHONPATH": str(code), **variables}
        )
        self._stack.callback(replica.kill)
        replica.start()
        replica.wait_for(lambda: self.is_ready(name), "be ready")

    def stop(self, name):
        if replica := self.replicas.pop(name, None):
            replica.require_alive()
            replica.terminate(30)

    def lead_with(self, name):
        """Returns once that replica leads, and is subscribed."""

        def leads():
            with self.client(name) as client:
                status = client.cluster()
                if status.role != "leader" and status.leader:
                    client.handover(to=name)
                return status.role == "leader" and status.subscribed

        wait_for(leads, f"{name} to lead (see the logs in {self.directory})")

    def logs(self):
        return "".join((self.directory / f"{name}.log").read_text() for name in NAMES)

    def is_ready(self, name):
        return self.keyring.get(f"{self.urls[name]}/readyz")

    def _write_config(self, name):
        # A busy machine must not change the leader behind the test's back.
        settings = {"zk": self.zk_url, "master": self.mesos.url, "takeover-after": "30s"}
        settings["secrets-dir"] = self.keyring.secrets_dir
        if self.secured:
            settings |= self.keyring.replica_settings(name, mesos_tls=False)
        return write_config(self.directory / f"{name}.toml", settings)

    def _free_port(self):
        lease = lease_free_port()
        self._stack.callback(lease.release)
        return lease.port
