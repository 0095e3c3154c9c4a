"""The one-machine cluster: ZooKeeper, Mesos and the replicas, started and stopped in order."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from hasched.errors import HaschedError, InvalidInput
from hasched.local.directory import DirectoryLock, replace_text
from hasched.local.loopback import document_at, status_of
from hasched.local.mesos import DEFAULT_ATTRIBUTES, deal_attributes, parse_agent_resources
from hasched.local.mesos_cluster import DEFAULT, LocalMesos, local_mesos
from hasched.local.mesos_handle import OPEN, MesosSecurity
from hasched.local.ports import LOOPBACK, PortInUse, PortLease, lease_remembered_port
from hasched.local.processes import Daemon, wait_for
from hasched.local.zookeeper import ZooKeeperServer

# Without -P, a folder named hasched in the working directory would be run in our place.
_HASCHED = (sys.executable, "-P", "-m", "hasched")
_MAX_PORT = 65535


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
    """Ready on entry, and gone on exit. Everything it keeps is in `directory`.

    With `master`, it uses that Mesos and starts none. Replicas listen on `port` and up.
    """

    zookeeper: ZooKeeperServer
    zk_url: str
    master_url: str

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
    ) -> None:
        if not 0 <= port <= _MAX_PORT + 1 - replicas:
            raise InvalidInput(f"{replicas} replicas do not fit from port {port} to {_MAX_PORT}.")
        self.directory = directory.absolute()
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
        self._mesos: LocalMesos | None = None
        self._cleanup = ExitStack()
        if master is None:
            # Refuses bad settings before anything is started.
            parse_agent_resources(agent_resources).share_ports(agents)
            deal_attributes(agent_attributes, agents)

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
        description = self.directory / "cluster.json"
        description.unlink(missing_ok=True)
        ports = [self._lease_port(index) for index in range(self._replica_count)]
        self.zookeeper = self._cleanup.enter_context(self._new_zookeeper())
        self.zk_url = f"zk://{self.zookeeper.hosts}/hasched"
        if self._master is None:
            mesos = self._new_mesos(self.zookeeper.hosts if self._masters > 1 else None)
            self._mesos = self._cleanup.enter_context(mesos)
        self.master_url = self.mesos.url if self._master is None else self._master
        self._initialise_store()
        self._start_replicas(ports)
        self._cleanup.callback(description.unlink, missing_ok=True)
        replace_text(description, json.dumps(self._describe(), indent=2) + "\n")

    def _lease_port(self, index: int) -> int:
        note = self.directory / _replica_name(index) / "port"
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
        arguments = ["--zk", self.zk_url, "--master", self.master_url, *self._serve_args]
        return Replica(name, port, arguments, self.directory / name / "log")

    def _store_arguments(self) -> list[str]:
        return ["--zk", self.zk_url]

    def _initialise_store(self) -> None:
        command = [*_HASCHED, "init", *self._store_arguments()]
        result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
        if result.returncode != 0:
            raise HaschedError(f"`hasched init` failed: {result.stderr.strip()}")

    def _start_replicas(self, ports: list[int]) -> None:
        self._cleanup.callback(self._kill_replicas)
        for index, port in enumerate(ports):
            self.replicas.append(self._new_replica(_replica_name(index), port))
            self.replicas[-1].start()
        for replica in self.replicas:
            replica.wait_until_ready()

    def _kill_replicas(self) -> None:
        """All that they have confirmed is stored, and there is nobody to hand over to."""
        for replica in self.replicas:
            replica.kill()

    def _describe(self) -> dict[str, object]:
        replicas = [{"name": r.name, "url": r.url, "pid": r.pid} for r in self.replicas]
        return {"zk": self.zk_url, "master": self.master_url, "replicas": replicas}


def _replica_name(index: int) -> str:
    return f"replica-{index + 1}"
