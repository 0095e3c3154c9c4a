"""`LocalMesos`: operates a one-machine Mesos cluster, stand-in or real, and injects faults."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

import requests
from google.protobuf.json_format import ParseDict

from hasched.errors import HaschedError, InvalidInput, NotFound
from hasched.local.mesos import (
    DEFAULT_ATTRIBUTES,
    DEFAULT_RESOURCES,
    ZOOKEEPER_ROOT,
    agent_hostname,
    assign_attributes,
    assign_resources,
)
from hasched.local.mesos.model import ReservedAmount, Resources
from hasched.local.mesos.model.resources.inventory import inventory
from hasched.local.ports import LOOPBACK
from hasched.local.processes import Daemon, wait_for
from hasched.proto.mesos_pb2 import Resource
from hasched.web import direct_session

T = TypeVar("T")

# A master checks that it leads, and has recovered, before it looks at the method.
_SERVING = 405
_FOLLOWING = 307
_TIMEOUT_S = 5


@dataclass(frozen=True, kw_only=True)
class MesosSecurity:
    """The credentials and TLS that the masters and agents require."""

    # Secrets by principal. With any, each route but /health and /redirect needs one.
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The same for the agents' files.
    agent_credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    # A certificate for 127.0.0.1, its key, and the authority that signed it.
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None


OPEN = MesosSecurity()


def _write_credentials(file: Path, credentials: Mapping[str, str]) -> None:
    entries = [{"principal": name, "secret": secret} for name, secret in credentials.items()]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.write_text(json.dumps({"credentials": entries}))


class LocalMesos(ABC):
    """A context manager that starts a Mesos cluster, and stops it with all its tasks.

    A silent agent becomes unreachable after about 4 s. Masters and agents keep their state in
    `directory`, so a later cluster there is this one after a power cut.
    Agents take `resources` and `attributes` in turn.
    """

    # Within an agent's directory.
    _VOLUMES = "volumes"
    _SHARES_PORTS = True

    def __init__(
        self,
        directory: Path,
        *,
        agents: int = 3,
        resources: str | Sequence[str] = DEFAULT_RESOURCES,
        attributes: Sequence[str] = DEFAULT_ATTRIBUTES,
        masters: int = 1,
        zk: str | None = None,
        security: MesosSecurity = OPEN,
    ) -> None:
        if agents < 0 or masters < 1:
            raise InvalidInput("A cluster needs at least 1 master, and at least 0 agents.")
        self.directory = directory.absolute()
        self.master_urls: list[str] = []
        self._resources = [resources] if isinstance(resources, str) else resources
        self._shares = assign_resources(self._resources, agents, share_ports=self._SHARES_PORTS)
        self._attributes = assign_attributes(attributes, agents)
        self._attribute_choices = attributes or [""]
        self._master_count = masters
        self._zk = zk
        self._security = security
        self._credentials_file = self.directory / "credentials.json"
        self._agent_credentials_file = self.directory / "agent-credentials.json"
        # This object's own credential, which keeps working when the others are changed.
        self._operator = ("local-operator", secrets.token_hex(16))
        self._agents: dict[str, int] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            if self._security.credentials:
                self.set_credentials(self._security.credentials)
            if self._security.agent_credentials:
                _write_credentials(self._agent_credentials_file, self._security.agent_credentials)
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

    def set_credentials(self, credentials: Mapping[str, str]) -> None:
        """Replaces the secrets, given by principal. A master reads them when it next starts."""
        _write_credentials(self._credentials_file, dict([*credentials.items(), self._operator]))

    def leading_master(self) -> str:
        """Waits until a master serves."""

        def serving() -> str | None:
            return next((url for url in self.master_urls if self._role(url) == _SERVING), None)

        return self._wait(serving, "a leading master")

    def fail_master(self) -> None:
        """Kill the leading master and start it again. Returns once a new leader serves."""
        url = self.leading_master()
        self._restart_master(self.master_urls.index(url))
        self.leading_master()
        self._wait(lambda: self._role(url) in (_SERVING, _FOLLOWING), "the master to come back")

    def agent_ids(self) -> list[str]:
        """The agents' IDs in a fixed order, without those of lost agents."""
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

    def hostname(self, agent_id: str) -> str:
        return self._hostname(self._index(agent_id))

    def attributes(self, agent_id: str) -> str:
        return self._attributes[self._index(agent_id)]

    def schedule_maintenance(
        self, *agent_ids: str, start: float, duration: float | None = None
    ) -> None:
        """Replace the schedule with one window. `start` is Unix time, and both are in seconds."""
        unavailability = {"start": {"nanoseconds": round(start * 1e9)}}
        if duration is not None:
            unavailability["duration"] = {"nanoseconds": round(duration * 1e9)}
        machines = [{"hostname": self.hostname(agent), "ip": LOOPBACK} for agent in agent_ids]
        self._set_windows([{"machine_ids": machines, "unavailability": unavailability}])

    def clear_maintenance(self) -> None:
        self._set_windows([])

    def drain_agent(self, agent_id: str, max_grace_seconds: int | None = None) -> None:
        """Mesos kills its tasks, and offers it no more."""
        grace = {"max_grace_period": {"seconds": max_grace_seconds}}
        self._operate("DRAIN_AGENT", agent_id, {} if max_grace_seconds is None else grace)

    def reactivate_agent(self, agent_id: str) -> None:
        """Waits until the agent has drained, which needs its last updates to be acknowledged."""

        def accepted() -> bool:
            try:
                self._operate("REACTIVATE_AGENT", agent_id, {})
            except HaschedError as error:
                if "DRAINING" not in str(error):
                    raise
                return False
            return True

        self._wait(accepted, "the agent to drain")

    def mark_agent_gone(self, agent_id: str) -> None:
        """Loses the agent, unless it is lost already, and tells Mesos that it will not return."""
        if agent_id in self._agents:
            self.lose_agent(agent_id)
        self._operate("MARK_AGENT_GONE", agent_id, {})

    def limit_role(self, role: str, **limits: float) -> None:
        """Sets the role's quota limits, by resource. With none, it has no quota."""
        self._set_quota(role, limits=limits)

    def guarantee_role(self, role: str, **amounts: float) -> None:
        """Gives the role a quota with these amounts as both its guarantees and its limits."""
        self._set_quota(role, guarantees=amounts, limits=amounts)

    def weigh_role(self, role: str, weight: float) -> None:
        weights = {"weight_infos": [{"role": role, "weight": weight}]}
        call = {"type": "UPDATE_WEIGHTS", "update_weights": weights}
        self._post(f"{self.leading_master()}/api/v1", document=call)

    def _set_quota(self, role: str, **kinds: Mapping[str, float]) -> None:
        quota: dict[str, object] = {"role": role}
        for kind, amounts in kinds.items():
            quota[kind] = {name: {"value": n} for name, n in amounts.items()}
        call = {"type": "UPDATE_QUOTA", "update_quota": {"quota_configs": [quota]}}
        self._post(f"{self.leading_master()}/api/v1", document=call)

    def _set_windows(self, windows: list[object]) -> None:
        self._post(f"{self.leading_master()}/maintenance/schedule", document={"windows": windows})

    def _operate(self, kind: str, agent_id: str, details: Mapping[str, object]) -> None:
        call = {"type": kind, kind.lower(): {"agent_id": {"value": agent_id}, **details}}
        self._post(f"{self.leading_master()}/api/v1", document=call)

    def _hostname(self, index: int) -> str:
        return agent_hostname(index)

    def frameworks(self) -> list[str]:
        return [framework["id"] for framework in self._listing("frameworks")]

    def teardown(self, framework_id: str) -> None:
        self._post(f"{self.leading_master()}/teardown", {"frameworkId": framework_id})

    def reservations(self) -> list[ReservedAmount]:
        """The reservations and volumes that the master lists for its registered agents."""
        found = []
        for agent in self._listing("slaves"):
            listed = [
                ParseDict(resource, Resource(), ignore_unknown_fields=True)
                for of_role in agent["reserved_resources_full"].values()
                for resource in of_role
            ]
            found += inventory(agent["id"], Resources.from_proto(listed))
        return found

    def offered(self, name: str) -> float:
        """How much of cpus, mem, disk or gpus is in offers that have not been answered."""
        return float(sum(agent["offered_resources"][name] for agent in self._listing("slaves")))

    def volumes(self) -> list[Path]:
        """The directory of each volume on any agent's disk. Its name is the volume's ID."""
        return sorted(self.directory.glob(f"agent-*/{self._VOLUMES}/roles/*/*"))

    def _index(self, agent_id: str) -> int:
        if agent_id not in self._agents:
            raise NotFound(f"There is no agent {agent_id}.")
        return self._agents[agent_id]

    def _listing(self, name: str) -> list[dict[str, Any]]:
        def listed() -> requests.Response | None:
            response = self._ask("GET", f"{self.leading_master()}/{name}")
            return response if response is not None and response.status_code == 200 else None

        return list(self._wait(listed, f"/{name}").json()[name])

    def _role(self, master_url: str) -> int | None:
        response = self._ask("GET", f"{master_url}/api/v1/scheduler")
        return None if response is None else response.status_code

    def _post(self, url: str, form: dict[str, str] | None = None, document: object = None) -> None:
        response = self._ask("POST", url, data=form, json=document)
        if response is None:
            raise HaschedError(f"{url} did not answer.")
        if response.status_code != 200:
            raise HaschedError(f"{url} answered {response.status_code}: {response.text}")

    def _ask(self, method: str, url: str, **body: Any) -> requests.Response | None:
        with direct_session() as session:
            session.auth = self._operator if self._security.credentials else None
            session.verify = str(self._security.tls_ca) if self._security.tls_ca else True
            try:
                return session.request(method, url, timeout=_TIMEOUT_S, **body)
            except requests.RequestException:
                return None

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
