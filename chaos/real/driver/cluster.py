"""A cluster whose replicas run `chaos.framework.program`."""

import json
import sys
from pathlib import Path

from chaos.framework import program
from chaos.framework.facts import Registered
from chaos.framework.recorder import FrameworkRecorder
from chaos.history import History
from chaos.real.cluster import TIMEOUT_S, Cluster, Replica
from hasched.local.processes import wait_for


class FrameworkReplica(Replica):
    def __init__(self, name: str, cluster: Cluster) -> None:
        super().__init__(name, cluster)
        self._folder = cluster.directory
        settings = {
            "zk": self.store_url,
            "name": name,
            "listen": self.url.removeprefix("http://"),
            "advertise": self.advertised,
            "takeover_after": cluster.takeover_after_s,
        }
        arguments = [str(self._folder), self.masters, json.dumps(settings)]
        self.command = [sys.executable, "-m", program.__name__, *arguments]
        self._environment["PYTHONPATH"] = str(Path(program.__file__).parents[2])

    def ready(self) -> bool:
        is_up = self.alive() and not self.frozen()
        return is_up and program.ready_file(self._folder, self.pid).exists()

    def may_exit(self) -> None:
        """Every replica exits once the framework has finished."""
        self._should_live = False


class FrameworkCluster(Cluster):
    replica_type = FrameworkReplica
    recorder_type = FrameworkRecorder

    def frameworks_own_facts(self) -> History:
        path = self.directory / program.FACTS_FILE
        return History.load(path) if path.exists() else History()

    def leader(self, *, subscribed: bool = True) -> Replica:
        """Waits until the replica that the store names has had `registered` in that epoch."""

        def serving() -> Replica | None:
            latest = self.latest_epoch()
            has_registered = any(
                fact.replica == latest.leader and fact.at >= latest.at
                for fact in self.frameworks_own_facts().of(Registered)
            )
            replica = self.replica(latest.leader)
            return replica if replica.ready() and (has_registered or not subscribed) else None

        return wait_for(serving, "a replica to lead", TIMEOUT_S)
