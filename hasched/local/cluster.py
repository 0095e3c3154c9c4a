"""The one-machine cluster: ZooKeeper, Mesos and the replicas, started and stopped in order."""

import json
import re
import secrets
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from hasched.client.sessions import local_token
from hasched.errors import HaschedError, InvalidInput
from hasched.local.directory import DirectoryLock, make_private_folder, replace_text
from hasched.local.loopback import document_at, status_of
from hasched.local.mesos import DEFAULT_ATTRIBUTES, assign_attributes, parse_agent_resources
from hasched.local.mesos_cluster import DEFAULT, LocalMesos, local_mesos
from hasched.local.mesos_handle import OPEN, MesosSecurity
from hasched.local.ports import LOOPBACK, PortInUse, PortLease, lease_remembered_port
from hasched.local.processes import Daemon, wait_for
from hasched.local.zookeeper import ZooKeeperServer
from hasched.local_access import DEV_STORE, Publication
from hasched.server.secrets.keyring import add_key

# Without -P, a folder named hasched in the working directory would be run in our place.
_HASCHED = (sys.executable, "-P", "-m", "hasched")
_MAX_PORT = 65535
_OWN_ENTRY = re.compile(
    r"lock|cluster\.json|token|zk-auth|secrets-key|zookeeper|mesos|replica-[0-9]+"
)


class Replica(Daemon):
    """One `hasched serve`. It keeps its port from one start to the next."""

    def __init__(self, name: str, port: int, arguments: Sequence[str], log_path: Path) -> None:
        address = f"{LOOPBACK}:{port}"
        command = [*_HASCHED, "serve", *arguments, "--listen", address, "--name", name]
        super().__init__(name, command, log_path)
        self.url = f"http://{address}"

    def wait_until_ready(self, timeout: float = 60) -> None:
        self.wait_for(lambda: status_of(f"{self.url}/readyz") == 200, "be ready", timeout)

    def leads(self) -> bool:
        return self.alive() and not self.frozen() and self.view().get("role") == "leader"

    def view(self) -> dict[str, Any]:
        """The cluster as this replica sees it. Empty if it does not answer."""
        return document_at(f"{self.url}/v1/cluster", timeout=2)


class LocalCluster:
    """A context manager that starts the cluster and stops it. All its files are in `directory`.

    With `master`, it uses that Mesos and starts none. Replicas listen on `port` and up.
    Unless `open_store` is set, the store gets a password, which it then keeps.
    """

    zookeeper: ZooKeeperServer
    zk_url: str
    master_url: str
    zk_auth_file: Path | None = None
    token_file: Path | None = None  # None unless the replicas have made their own token

    def __init__(
        self,
        directory: Path,
        *,
        port: int = 0,
        replicas: int = 3,
        agents: int = 3,
        agent_resources: str = DEFAULT,
        agent_attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
        master: str | None = None,
        mesos_bin: Path | None = None,
        masters: int = 1,
        serve_args: Sequence[str] = (),
        open_store: bool = False,
    ) -> None:
        if not 0 <= port <= _MAX_PORT + 1 - replicas:
            raise InvalidInput(f"{replicas} replicas do not fit from port {port} to {_MAX_PORT}.")
        self.directory = directory.absolute()
        self.secrets_key_file = self.directory / "secrets-key"
        self.replicas: list[Replica] = []
        self._port = port
        self._replica_count = replicas
        self._agents = agents
        self._agent_resources = agent_resources
        self._agent_attributes = agent_attributes
        self._master = master
        self._mesos_bin = mesos_bin
        self._masters = masters
        self._serve_args = serve_args
        self._open_store = open_store
        self._mesos: LocalMesos | None = None
        self._cleanup = ExitStack()
        if master is None:
            # Refuses bad settings before anything is started.
            parse_agent_resources(agent_resources).share_ports(agents)
            assign_attributes(agent_attributes, agents)

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def mesos(self) -> LocalMesos:
        if self._mesos is None:
            raise HaschedError("This cluster runs no Mesos of its own.")
        return self._mesos

    @property
    def urls(self) -> list[str]:
        return [replica.url for replica in self.replicas]

    def daemons(self) -> list[Daemon]:
        mesos = self._mesos.daemons() if self._mesos else []
        return [self.zookeeper.process, *mesos, *self.replicas]

    def leader(self, timeout: float = 30) -> Replica:
        return wait_for(
            lambda: next((replica for replica in self.replicas if replica.leads()), None),
            f"a replica to lead (see the logs in {self.directory})",
            timeout,
        )

    def _start(self) -> None:
        self._cleanup.enter_context(DirectoryLock(self.directory, "`hasched dev`"))
        self._close_to_others()
        description = self.directory / "cluster.json"
        description.unlink(missing_ok=True)
        ports = [self._lease_port(index) for index in range(self._replica_count)]
        self.zookeeper = self._cleanup.enter_context(self._new_zookeeper())
        self.zk_url = f"zk://{self.zookeeper.hosts}{DEV_STORE}"
        self._choose_password()
        if not self.secrets_key_file.exists():
            add_key(self.secrets_key_file)
        if self._master is None:
            mesos = self._new_mesos(self.zookeeper.hosts if self._masters > 1 else None)
            self._mesos = self._cleanup.enter_context(mesos)
        self.master_url = self.mesos.url if self._master is None else self._master
        self._initialise_store()
        self._start_replicas(ports)
        self._save_token()
        self._cleanup.callback(description.unlink, missing_ok=True)
        replace_text(description, json.dumps(self._describe(), indent=2) + "\n")

    def _close_to_others(self) -> None:
        # A directory that is used for something else too keeps its mode.
        if all(_OWN_ENTRY.fullmatch(entry.name) for entry in self.directory.iterdir()):
            self.directory.chmod(0o700)
        for name in ("zookeeper", "mesos"):
            make_private_folder(self.directory / name)
        for folder in self.directory.glob("replica-[0-9]*/"):
            make_private_folder(folder)

    def _choose_password(self) -> None:
        path = self.directory / "zk-auth"
        if not path.exists():
            if self._open_store:
                return
            replace_text(path, f"hasched:{secrets.token_hex(24)}\n")
        self.zk_auth_file = path
        publication = Publication("zookeeper", LOOPBACK, self.zookeeper.port)
        self._cleanup.enter_context(publication).publish(str(path))

    def _save_token(self) -> None:
        """Writes the token to a file for programs such as curl. Our commands do not need it."""
        path = self.directory / "token"
        path.unlink(missing_ok=True)
        if self.replicas and (found := local_token(self.urls[0])):
            replace_text(path, f"{found[1]}\n")
            self.token_file = path

    def _lease_port(self, index: int) -> int:
        note = self.directory / _replica_name(index) / "port"
        make_private_folder(note.parent)
        try:
            lease = PortLease(self._port + index) if self._port else lease_remembered_port(note)
        except PortInUse as error:
            raise PortInUse(f"{error} Choose another --port, or 0 for free ones.") from None
        self._cleanup.callback(lease.release)
        return lease.port

    def _new_zookeeper(self) -> ZooKeeperServer:
        return ZooKeeperServer(self.directory / "zookeeper")

    def _new_mesos(self, zk: str | None, security: MesosSecurity = OPEN) -> LocalMesos:
        return local_mesos(
            self.directory / "mesos",
            bin_dir=self._mesos_bin,
            agents=self._agents,
            resources=self._agent_resources,
            attributes=self._agent_attributes,
            masters=self._masters,
            zk=zk,
            security=security,
        )

    def _new_replica(self, name: str, port: int) -> Replica:
        arguments = [*self._store_arguments(), "--master", self.master_url]
        arguments += ["--secrets-key-file", str(self.secrets_key_file), *self._serve_args]
        return Replica(name, port, arguments, self.directory / name / "log")

    def _store_arguments(self) -> list[str]:
        auth = ["--zk-auth-file", str(self.zk_auth_file)] if self.zk_auth_file else []
        return ["--zk", self.zk_url, *(auth or ["--insecure-open-store"])]

    def _initialise_store(self) -> None:
        command = [*_HASCHED, "init", *self._store_arguments()]

        def initialised() -> bool:
            result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
            # An open store cannot be closed while the sessions of its last replicas linger.
            if result.returncode != 0 and "could be locked out" not in result.stderr:
                raise HaschedError(f"`hasched init` failed: {result.stderr.strip()}")
            return result.returncode == 0

        wait_for(initialised, f"the replicas that use {self.zk_url} with no password to be gone")

    def _start_replicas(self, ports: list[int]) -> None:
        self._cleanup.callback(self._kill_replicas)
        for index, port in enumerate(ports):
            self.replicas.append(self._new_replica(_replica_name(index), port))
            self.replicas[-1].start()
        for replica in self.replicas:
            replica.wait_until_ready()

    def _kill_replicas(self) -> None:
        """A kill is safe: confirmed work is stored, and no replica remains to hand over to."""
        for replica in self.replicas:
            replica.kill()

    def _describe(self) -> dict[str, object]:
        replicas = [{"name": r.name, "url": r.url, "pid": r.pid} for r in self.replicas]
        return {
            "zk": self.zk_url,
            "zk_auth_file": self.zk_auth_file and str(self.zk_auth_file),
            "master": self.master_url,
            "token_file": self.token_file and str(self.token_file),
            "replicas": replicas,
        }


def _replica_name(index: int) -> str:
    return f"replica-{index + 1}"
