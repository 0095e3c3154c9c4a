"""One handle on a Mesos cluster and its faults, be it the stand-in or the real programs."""

import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
from google.protobuf.json_format import ParseDict

from hasched.errors import HaschedError, InvalidInput, NotFound
from hasched.local.loopback import ask, document_at, status_of
from hasched.local.mesos import (
    ADDRESSES_FILE,
    DEFAULT_ATTRIBUTES,
    DEFAULT_RESOURCES,
    ZOOKEEPER_ROOT,
    agent_hostname,
    deal_attributes,
    parse_agent_resources,
)
from hasched.local.mesos.model import ReservedAmount, Resources
from hasched.local.mesos.model.inventory import inventory
from hasched.local.mesos.server.tally import Tally
from hasched.local.ports import LOOPBACK, lease_remembered_port
from hasched.local.processes import Daemon, descendants, kill_trees, wait_for
from hasched.proto.mesos_pb2 import Resource

T = TypeVar("T")

DEFAULT = DEFAULT_RESOURCES

# A master checks that it leads, and has recovered, before it looks at the method.
_SERVING = 405
_FOLLOWING = 307


class LocalMesos(ABC):
    """Ready on entry, and gone with all its tasks on exit.

    A silent agent becomes unreachable after about 4 s. Masters and agents keep their state in
    `directory`, so a later cluster there is this one after a power cut.
    Agents take `attributes` in turn.
    """

    # Within an agent's directory.
    _VOLUMES = "volumes"

    def __init__(
        self,
        directory: Path,
        *,
        agents: int = 3,
        resources: str = DEFAULT,
        attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
        masters: int = 1,
        zk: str | None = None,
    ) -> None:
        if agents < 0 or masters < 1:
            raise InvalidInput("A cluster needs at least 1 master, and at least 0 agents.")
        self.directory = directory.absolute()
        self.master_urls: list[str] = []
        self._resources = resources
        self._shares = self._share(parse_agent_resources(resources), agents)
        self._attributes = deal_attributes(attributes, agents)
        self._attribute_choices = attributes or [""]
        self._master_count = masters
        self._zk = zk
        self._agents: dict[str, int] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._start()
            self._wait(lambda: len(self._active_agents()) >= len(self._shares), "agents")
            self._agents = {agent_id: index for index, agent_id in enumerate(self._find_agents())}
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def url(self) -> str:
        """The value for `--master`."""
        return f"zk://{self._zk}{ZOOKEEPER_ROOT}" if self._zk else ",".join(self.master_urls)

    def leading_master(self) -> str:
        """Waits until a master serves."""

        def serving() -> str | None:
            return next((url for url in self.master_urls if _role(url) == _SERVING), None)

        return self._wait(serving, "a leading master")

    def fail_master(self) -> None:
        """Kill the leading master and start it again. Returns once a new leader serves."""
        url = self.leading_master()
        self._restart_master(self.master_urls.index(url))
        self.leading_master()
        self._wait(lambda: _role(url) in (_SERVING, _FOLLOWING), "the master to come back")

    def agent_ids(self) -> list[str]:
        """In a fixed order, and without those that were lost."""
        return list(self._agents)

    def freeze_agent(self, agent_id: str) -> None:
        """The agent stops answering, while its tasks run on."""
        self._freeze_agent(self._index(agent_id))

    def thaw_agent(self, agent_id: str) -> None:
        self._thaw_agent(self._index(agent_id))

    def restart_agent(self, agent_id: str) -> None:
        """Kill the agent's process, but not its tasks. Returns once it has registered again."""
        self._stop_agent(self._index(agent_id))
        self._wait(lambda: agent_id not in self._active_agents(), "the master to miss the agent")
        self._start_agent(self._index(agent_id))
        self._wait(lambda: agent_id in self._active_agents(), "the agent to register again")

    def lose_agent(self, agent_id: str) -> None:
        """The agent and its tasks die for good."""
        self._destroy_agent(self._index(agent_id))
        del self._agents[agent_id]

    def frameworks(self) -> list[str]:
        return [framework["id"] for framework in self._listing("frameworks")]

    def teardown(self, framework_id: str) -> None:
        _post(f"{self.leading_master()}/teardown", {"frameworkId": framework_id})

    def reservations(self) -> list[ReservedAmount]:
        """What the master holds to be reserved on its registered agents, volumes included."""
        found = []
        for agent in self._listing("slaves"):
            listed = [
                ParseDict(resource, Resource(), ignore_unknown_fields=True)
                for of_role in agent["reserved_resources_full"].values()
                for resource in of_role
            ]
            found += inventory(agent["id"], Resources.from_proto(listed))
        return found

    def volumes(self) -> list[Path]:
        """The directory of each volume on any agent's disk. Its name is the volume's ID."""
        return sorted(self.directory.glob(f"agent-*/{self._VOLUMES}/roles/*/*"))

    def _share(self, resources: Resources, agents: int) -> list[Resources]:
        return resources.share_ports(agents)

    def _index(self, agent_id: str) -> int:
        if agent_id not in self._agents:
            raise NotFound(f"There is no agent {agent_id}.")
        return self._agents[agent_id]

    def _listing(self, name: str) -> list[dict[str, Any]]:
        found = self._wait(lambda: document_at(f"{self.leading_master()}/{name}"), f"/{name}")
        return list(found[name])

    def _active_agents(self) -> list[str]:
        return [agent["id"] for agent in self._listing("slaves") if agent["active"]]

    def _wait(self, condition: Callable[[], T | None], what: str) -> T:
        def while_alive() -> T | None:
            for daemon in self.daemons():
                daemon.require_alive()
            return condition()

        return wait_for(while_alive, f"{what} (see the logs in {self.directory})", timeout=90)

    @abstractmethod
    def daemons(self) -> list[Daemon]:
        """The processes that should be running now."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _find_agents(self) -> list[str]: ...

    @abstractmethod
    def _restart_master(self, index: int) -> None: ...

    @abstractmethod
    def _freeze_agent(self, index: int) -> None: ...

    @abstractmethod
    def _thaw_agent(self, index: int) -> None: ...

    @abstractmethod
    def _stop_agent(self, index: int) -> None: ...

    @abstractmethod
    def _start_agent(self, index: int) -> None: ...

    @abstractmethod
    def _destroy_agent(self, index: int) -> None: ...


def _role(master_url: str) -> int | None:
    return status_of(f"{master_url}/api/v1/scheduler")


def _post(url: str, form: dict[str, str] | None = None) -> None:
    response = ask("POST", url, form)
    if response is None:
        raise HaschedError(f"{url} did not answer.")
    if response.status_code != 200:
        raise HaschedError(f"{url} answered {response.status_code}: {response.text}")


class StandInMesos(LocalMesos):
    control_url: str
    _flags: tuple[str, ...] = ()

    def inject(self, fault: str) -> None:
        """Any fault of the control route, such as "agents/0/partition"."""
        _post(f"{self.control_url}/{fault}")

    def daemons(self) -> list[Daemon]:
        return [self._server]

    def _start(self) -> None:
        command = [
            *(sys.executable, "-m", "hasched.local.mesos", f"--dir={self.directory}"),
            *(f"--masters={self._master_count}", f"--agents={len(self._shares)}"),
            f"--resources={self._resources}",
            *(f"--attributes={choice}" for choice in self._attribute_choices),
            *([f"--zk={self._zk}"] if self._zk else []),
            *self._flags,
        ]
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

    def tally(self) -> Tally:
        return Tally(**self._wait(lambda: document_at(f"{self.control_url}/tally"), "the tally"))

    def _share(self, resources: Resources, agents: int) -> list[Resources]:
        return [resources] * agents


class RealMesos(LocalMesos):
    """Runs `mesos-master` and `mesos-agent` from `bin_dir`."""

    _VOLUMES = "work/volumes"

    def __init__(
        self,
        bin_dir: Path,
        directory: Path,
        *,
        agents: int = 3,
        resources: str = DEFAULT,
        attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
        masters: int = 1,
        zk: str | None = None,
    ) -> None:
        super().__init__(
            directory,
            agents=agents,
            resources=resources,
            attributes=attributes,
            masters=masters,
            zk=zk,
        )
        self._bin_dir = bin_dir.absolute()
        for program in ("mesos-master", "mesos-agent"):
            if not os.access(self._bin_dir / program, os.X_OK):
                raise InvalidInput(f"There is no program {program} in {bin_dir}.")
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
        ]
        if self._zk:
            flags += [f"--zk={self.url}", f"--quorum={self._master_count // 2 + 1}"]
        return flags

    def _agent_flags(self, index: int) -> list[str]:
        environment = {"LIBPROCESS_IP": LOOPBACK, "PATH": os.environ.get("PATH", os.defpath)}
        return [
            f"--master={self.url.removeprefix('http://')}",
            f"--resources={self._shares[index]}",
            f"--attributes={self._attributes[index]}",
            f"--hostname={agent_hostname(index)}",
            f"--runtime_dir={self.directory / f'agent-{index}' / 'run'}",
            f"--fetcher_cache_dir={self.directory / f'agent-{index}' / 'cache'}",
            f"--launcher_dir={self._bin_dir}",
            f"--executor_environment_variables={json.dumps(environment)}",
            *("--launcher=posix", "--isolation=posix/cpu,posix/mem", "--containerizers=mesos"),
            "--no-switch_user",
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


def local_mesos(
    directory: Path,
    *,
    bin_dir: Path | None,
    agents: int = 3,
    resources: str = DEFAULT,
    attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
    masters: int = 1,
    zk: str | None = None,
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
        )
    return RealMesos(
        bin_dir,
        directory,
        agents=agents,
        resources=resources,
        attributes=attributes,
        masters=masters,
        zk=zk,
    )
