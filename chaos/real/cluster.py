"""The processes under test: three each of ZooKeeper, masters and replicas, joined by proxies."""

import asyncio
import re
import signal
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from chaos.history import EpochRaised, Healed, History, ReplicaBroke
from chaos.real.observer import Observer
from chaos.real.proxies.link import Link, Opaque
from chaos.real.proxies.mesos_link import MesosConversation, MesosLink
from chaos.real.proxies.network import Network
from chaos.real.proxies.zookeeper_link import ZooKeeperConversation, ZooKeeperLink
from chaos.recorder import Recorder
from hasched.ha.log.creation import create_store
from hasched.ha.zookeeper.address import ZooKeeperAddress
from hasched.local import cluster as local
from hasched.local.loopback import document_at, status_of
from hasched.local.mesos_cluster import LocalMesos, local_mesos
from hasched.local.ports import LOOPBACK
from hasched.local.processes import wait_for
from hasched.local.zookeeper import ZooKeeperEnsemble, ZooKeeperServer

ROOT = "/hasched"
TIMEOUT_S = 90.0

_SIZE = 3
_TRACEBACK = re.compile(
    r"^.*Traceback \(most recent call last\).*(?:\n[ \t].*)*\n?.*", re.MULTILINE
)


class Replica(local.Replica):
    """A replica behind proxies. `peers` carries the connections that the others open to it."""

    def __init__(self, name: str, cluster: "Cluster") -> None:
        network = cluster.network
        self.zookeeper = ZooKeeperLink(name, network.rules)
        self.mesos = MesosLink(name, network.rules, cluster.recorder)
        self.peers = Link(name, "its peers", network.rules)
        self._history = cluster.history
        self._should_live = False
        to_zookeeper = partial(ZooKeeperConversation, self.zookeeper)
        servers = [
            f"{LOOPBACK}:{network.proxy(self.zookeeper, server.port, to_zookeeper)}"
            for server in cluster.ensemble.servers
        ]
        for url in cluster.mesos.master_urls:
            own = int(url.rpartition(":")[2])
            to_master = partial(MesosConversation, self.mesos)
            self.mesos.proxy_ports[own] = network.proxy(self.mesos, own, to_master)
        ports = self.mesos.proxy_ports.values()
        port = network.free_port()
        self.masters = ",".join(f"http://{LOOPBACK}:{proxy}" for proxy in ports)
        self.store_url = f"zk://{','.join(servers)}{ROOT}"
        self.advertised = f"{LOOPBACK}:{network.proxy(self.peers, port, Opaque)}"
        arguments = [
            f"--zk={self.store_url}",
            f"--master={self.masters}",
            f"--advertise=http://{self.advertised}",
            "--allow-root",  # as root, so that tasks can write to the run's private task log
            f"--takeover-after={cluster.takeover_after_s:g}s",
        ]
        super().__init__(name, port, arguments, cluster.directory / f"{name}.log")

    def status(self) -> dict[str, Any]:
        """The cluster's status as this replica gives it. Empty if it does not answer."""
        if not self.alive() or self.frozen():
            return {}
        return document_at(f"{self.url}/v1/cluster", timeout=2)

    def ready(self) -> bool:
        return self.alive() and not self.frozen() and status_of(f"{self.url}/readyz") == 200

    def start(self) -> None:
        self._check_alive()
        super().start()
        self._should_live = True

    def kill(self) -> None:
        self._check_alive()
        self._should_live = False
        super().kill()

    def terminate(self, grace_seconds: float = 30) -> None:
        self._check_alive()
        self._should_live = False
        super().terminate(grace_seconds)
        # While Python starts up, nothing handles the signal yet.
        if self.returncode not in (0, -signal.SIGTERM):
            self._broke(f"after SIGTERM, it {self.fate()}")

    def check_log(self) -> None:
        for trace in _TRACEBACK.findall(self.log_path.read_text(errors="replace")):
            self._broke(f"its log has a traceback, ending {trace.splitlines()[-1][-200:]!r}")

    def _check_alive(self) -> None:
        if self._should_live and not self.alive():
            self._broke(f"unasked, it {self.fate()}")

    def _broke(self, cause: str) -> None:
        self._history.add(ReplicaBroke(time.time(), self.name, cause))


class Cluster:
    """A context manager that starts and stops every process. Logs and data go in `directory`."""

    replica_type = Replica
    recorder_type = Recorder

    network: Network
    ensemble: ZooKeeperEnsemble
    mesos: LocalMesos
    observer: Observer

    def __init__(
        self,
        directory: Path,
        history: History,
        *,
        mesos_bin: Path | None = None,
        takeover_after_s: float = 2.0,
    ) -> None:
        self.directory = directory.absolute()
        self.history = history
        self.recorder = self.recorder_type(history)
        self.takeover_after_s = takeover_after_s
        self.replicas: list[Replica] = []
        self._mesos_bin = mesos_bin

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.network = stack.enter_context(Network())
            self.mesos = stack.enter_context(self._new_mesos(stack))
            self.ensemble = stack.enter_context(ZooKeeperEnsemble(self.directory / "zookeeper"))
            asyncio.run(create_store(ZooKeeperAddress(self.ensemble.hosts, ROOT)))
            self.observer = stack.enter_context(Observer(self.ensemble.hosts, ROOT, self.recorder))
            self.replicas = [self.replica_type(f"replica-{n + 1}", self) for n in range(_SIZE)]
            for replica in self.replicas:
                stack.callback(replica.kill)
            self.start_replicas()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        for replica in self.replicas:
            replica.check_log()

    def start_replicas(self) -> None:
        """Starts the replicas that are down, all at once, and waits until all are ready."""
        for replica in self.replicas:
            replica.thaw()
            replica.start()
        for replica in self.replicas:
            replica.wait_for(replica.ready, "be ready", TIMEOUT_S)

    def heal(self) -> None:
        """Lasting faults have ended with their blocks. This starts whatever is still down."""
        self.ensemble.start()
        for daemon in self.mesos.daemons():
            daemon.start()
        self.start_replicas()
        self.history.add(Healed(time.time()))

    def latest_epoch(self) -> EpochRaised:
        return max(
            wait_for(lambda: self.history.of(EpochRaised), "an epoch"), key=lambda e: e.epoch
        )

    def replica(self, name: str) -> Replica:
        return next(replica for replica in self.replicas if replica.name == name)

    def leader(self, *, subscribed: bool = True) -> Replica:
        """Waits until the replica that the store names says that it leads in that epoch."""

        def serving() -> Replica | None:
            latest = self.latest_epoch()
            status = self.replica(latest.leader).status()
            leads = (status.get("role"), status.get("epoch")) == ("leader", latest.epoch)
            serves = leads and (status["subscribed"] or not subscribed)
            return self.replica(latest.leader) if serves else None

        return wait_for(serving, "a replica to lead", TIMEOUT_S)

    def _new_mesos(self, stack: ExitStack) -> LocalMesos:
        zk = None
        if self._mesos_bin:
            # A real master exits when it loses ZooKeeper, so the masters get their own server.
            zk = stack.enter_context(ZooKeeperServer(self.directory / "mesos-zookeeper")).hosts
        return local_mesos(self.directory / "mesos", bin_dir=self._mesos_bin, masters=_SIZE, zk=zk)
