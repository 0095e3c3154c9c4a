"""The implementations of `LocalMesos`: the stand-in, and real masters and agents."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
from google.protobuf.json_format import MessageToJson

from hasched.errors import InvalidInput
from hasched.local.loopback import document_at
from hasched.local.mesos import (
    ADDRESSES_FILE,
    DEFAULT_ATTRIBUTES,
    DEFAULT_RESOURCES,
    agent_hostname,
)
from hasched.local.mesos.model.resources.attributes import (
    MASTERS_DOMAIN,
    parse_domain,
    without_domain,
)
from hasched.local.mesos.reachable import reachable_by_tasks
from hasched.local.mesos.server.tally import Tally
from hasched.local.mesos_handle import OPEN, LocalMesos, MesosSecurity
from hasched.local.ports import LOOPBACK, lease_remembered_port
from hasched.local.processes import Daemon, descendants, kill_trees, task_search_path
from hasched.proto.mesos_pb2 import DomainInfo

__all__ = [
    "DEFAULT",
    "LocalMesos",
    "MesosSecurity",
    "PretendMesos",
    "RealMesos",
    "StandInMesos",
    "local_mesos",
]

DEFAULT = DEFAULT_RESOURCES


class StandInMesos(LocalMesos):
    control_url: str
    _flags: tuple[str, ...] = ()

    def inject(self, fault: str) -> None:
        """Any fault of the control route, such as "agents/0/partition"."""
        self._post(f"{self.control_url}/{fault}")

    def daemons(self) -> list[Daemon]:
        return [self._server]

    def _start(self) -> None:
        command = [
            *(sys.executable, "-P", "-m", "hasched.local.mesos", f"--dir={self.directory}"),
            *(f"--masters={self._master_count}", f"--agents={len(self._shares)}"),
            *(f"--resources={choice}" for choice in self._resources),
            *(f"--attributes={choice}" for choice in self._attribute_choices),
            *([f"--zk={self._zk}"] if self._zk else []),
            *self._flags,
        ]
        if self._security.credentials:
            command.append(f"--credentials-file={self._credentials_file}")
        if self._security.agent_credentials:
            command.append(f"--agent-credentials-file={self._agent_credentials_file}")
        if self._security.tls_cert:
            command.append(f"--tls-cert={self._security.tls_cert.absolute()}")
        if self._security.tls_key:
            command.append(f"--tls-key={self._security.tls_key.absolute()}")
        self._server = Daemon("The Mesos stand-in", command, self.directory / "stand-in.log")
        self._cleanup.callback(self._server.terminate)
        self._server.start()
        addresses = self._wait(self._read_addresses, "the stand-in to listen")
        self.master_urls, self.control_url = addresses["masters"], addresses["control"]

    def _read_addresses(self) -> dict[str, Any] | None:
        try:
            addresses: dict[str, Any] = json.loads((self.directory / ADDRESSES_FILE).read_text())
        except FileNotFoundError:
            return None
        return addresses if addresses["pid"] == self._server.pid else None

    def _find_agents(self) -> list[str]:
        overview = self._wait(lambda: document_at(self.control_url), "the control route")
        return [agent["id"] for agent in overview["agents"]]

    def _restart_master(self, index: int) -> None:
        self.inject(f"masters/{index}/kill")
        self.inject(f"masters/{index}/start")

    def _freeze_agent(self, index: int) -> None:
        self.inject(f"agents/{index}/freeze")

    def _thaw_agent(self, index: int) -> None:
        self.inject(f"agents/{index}/thaw")

    def _stop_agent(self, index: int) -> None:
        self.inject(f"agents/{index}/stop")

    def _start_agent(self, index: int) -> None:
        self.inject(f"agents/{index}/start")

    def _destroy_agent(self, index: int) -> None:
        self.inject(f"agents/{index}/stop")
        self.inject(f"agents/{index}/power-off")


class PretendMesos(StandInMesos):
    """The stand-in with tasks that start no process, on any number of agents."""

    _flags = ("--pretend",)
    _SHARES_PORTS = False

    def tally(self) -> Tally:
        return Tally(**self._wait(lambda: document_at(f"{self.control_url}/tally"), "the tally"))

    def live(self) -> Counter[str]:
        """How many tasks use resources, by the part of their IDs before the first dot."""
        answer = self._wait(lambda: self._ask("GET", f"{self.control_url}/live"), "the counts")
        return Counter(answer.json())

    def _hostname(self, index: int) -> str:
        return f"agent-{index}"


class RealMesos(LocalMesos):
    """Runs `mesos-master` and `mesos-agent` from `bin_dir`."""

    _VOLUMES = "work/volumes"

    def __init__(
        self,
        bin_dir: Path,
        directory: Path,
        *,
        agents: int = 3,
        resources: str | Sequence[str] = DEFAULT,
        attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
        masters: int = 1,
        zk: str | None = None,
        security: MesosSecurity = OPEN,
    ) -> None:
        super().__init__(
            directory,
            agents=agents,
            resources=resources,
            attributes=attributes,
            masters=masters,
            zk=zk,
            security=security,
        )
        self._bin_dir = bin_dir.absolute()
        for program in ("mesos-master", "mesos-agent"):
            if not os.access(self._bin_dir / program, os.X_OK):
                raise InvalidInput(f"There is no program {program} in {bin_dir}.")
        if security.tls_cert:
            raise InvalidInput("Only the stand-in can be started with TLS, not real Mesos.")
        if masters > 1 and zk is None:
            raise InvalidInput("Several real masters need ZooKeeper to elect a leader.")
        self._masters: list[Daemon] = []
        self._agent_daemons: list[Daemon] = []
        self._ports: dict[Daemon, int] = {}
        # By agent: the executors of its earlier processes, which are no longer its children.
        self._orphans: list[list[psutil.Process]] = [[] for _ in self._shares]
        self._stopped: set[Daemon] = set()

    def daemons(self) -> list[Daemon]:
        return [daemon for daemon in self._ports if daemon not in self._stopped]

    def _start(self) -> None:
        for index in range(self._master_count):
            self._masters.append(master := self._daemon("master", index, self._master_flags()))
            self.master_urls.append(f"http://{LOOPBACK}:{self._ports[master]}")
            self._cleanup.callback(master.kill)
            master.start()
        self.leading_master()
        for index in range(len(self._shares)):
            self._agent_daemons.append(self._daemon("agent", index, self._agent_flags(index)))
            self._cleanup.callback(self._destroy_agent, index)
            self._start_agent(index)

    def _daemon(self, kind: str, index: int, flags: list[str]) -> Daemon:
        home = self.directory / f"{kind}-{index}"
        if kind == "agent":
            home = self._cleanup.enter_context(reachable_by_tasks(home))
        lease = lease_remembered_port(home / "port")
        self._cleanup.callback(lease.release)
        command = [
            str(self._bin_dir / f"mesos-{kind}"),
            *(f"--ip={LOOPBACK}", f"--port={lease.port}"),
            *(f"--work_dir={home / 'work'}", "--zk_session_timeout=4secs", *flags),
        ]
        daemon = Daemon(f"Mesos {kind} {index}", command, home / "log", {"LIBPROCESS_IP": LOOPBACK})
        self._ports[daemon] = lease.port
        return daemon

    def _master_flags(self) -> list[str]:
        flags = [
            f"--hostname={LOOPBACK}",
            "--agent_ping_timeout=1secs",
            "--max_agent_ping_timeouts=3",
            _domain_flag(MASTERS_DOMAIN),
        ]
        if self._zk:
            flags += [f"--zk={self.url}", f"--quorum={self._master_count // 2 + 1}"]
        if self._security.credentials:
            flags += [
                f"--credentials={self._credentials_file}",
                *("--authenticate_http_frameworks", "--http_framework_authenticators=basic"),
                *("--authenticate_http_readonly", "--authenticate_http_readwrite"),
            ]
        return flags

    def _agent_flags(self, index: int) -> list[str]:
        environment = {"LIBPROCESS_IP": LOOPBACK, "PATH": task_search_path()}
        locked = [
            "--authenticate_http_readonly",
            f"--http_credentials={self._agent_credentials_file}",
        ]
        return [
            f"--master={self.url.removeprefix('http://')}",
            f"--resources={self._shares[index].as_flag()}",
            f"--attributes={without_domain(self._attributes[index])}",
            *([_domain_flag(domain)] if (domain := parse_domain(self._attributes[index])) else []),
            f"--hostname={agent_hostname(index)}",
            f"--runtime_dir={self.directory / f'agent-{index}' / 'run'}",
            f"--fetcher_cache_dir={self.directory / f'agent-{index}' / 'cache'}",
            f"--launcher_dir={self._bin_dir}",
            f"--executor_environment_variables={json.dumps(environment)}",
            *("--launcher=posix", "--isolation=posix/cpu,posix/mem", "--containerizers=mesos"),
            *([] if os.geteuid() == 0 else ["--no-switch_user"]),
            *(locked if self._security.agent_credentials else []),
            *(["--no-systemd_enable_support"] if sys.platform == "linux" else []),
            "--registration_backoff_factor=100ms",
            # If we are killed, this is how long executors and tasks outlive their agent.
            "--recovery_timeout=30secs",
        ]

    def _find_agents(self) -> list[str]:
        by_port = {agent["port"]: agent["id"] for agent in self._listing("slaves")}
        return [by_port[self._ports[daemon]] for daemon in self._agent_daemons]

    def _restart_master(self, index: int) -> None:
        self._masters[index].kill()
        self._masters[index].start()

    def _freeze_agent(self, index: int) -> None:
        self._agent_daemons[index].freeze()

    def _thaw_agent(self, index: int) -> None:
        self._agent_daemons[index].thaw()

    def _stop_agent(self, index: int) -> None:
        agent = self._agent_daemons[index]
        self._stopped.add(agent)
        if agent.alive():
            agent.freeze()  # So that it starts no executor once they are listed.
            self._orphans[index] += descendants(agent.pid)
        agent.kill()

    def _start_agent(self, index: int) -> None:
        self._agent_daemons[index].start()
        self._stopped.discard(self._agent_daemons[index])

    def _destroy_agent(self, index: int) -> None:
        self._stop_agent(index)
        kill_trees(self._orphans[index])


def _domain_flag(domain: DomainInfo) -> str:
    return f"--domain={MessageToJson(domain, preserving_proto_field_name=True, indent=None)}"


def local_mesos(
    directory: Path,
    *,
    bin_dir: Path | None,
    agents: int = 3,
    resources: str | Sequence[str] = DEFAULT,
    attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
    masters: int = 1,
    zk: str | None = None,
    security: MesosSecurity = OPEN,
) -> LocalMesos:
    """Real Mesos from `bin_dir`, or without one the stand-in."""
    if bin_dir is None:
        return StandInMesos(
            directory,
            agents=agents,
            resources=resources,
            attributes=attributes,
            masters=masters,
            zk=zk,
            security=security,
        )
    return RealMesos(
        bin_dir,
        directory,
        agents=agents,
        resources=resources,
        attributes=attributes,
        masters=masters,
        zk=zk,
        security=security,
    )
