"""The loop that copies discovery into HAProxy.

Only an answer changes a backend. While no replica gives one, every backend stays as it is.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from ipaddress import ip_address
from pathlib import Path

from hasched.balancer.config import Backend, Config, Server, Servers
from hasched.balancer.haproxy import HAProxy, Refused, check_new_ports
from hasched.client import Client
from hasched.documents import TargetGroup
from hasched.documents.discovery import LABEL_PREFIX
from hasched.errors import HaschedError, Unavailable
from hasched.host_lookup import HostLookup

# A standby may lag by 3 s before it refuses to answer, and a frozen replica costs 1 s. Together
# with this, that is within the default `stop_delay`.
ASK_EVERY_S = 0.5


class Balancer:
    def __init__(
        self, client: Client, haproxy: HAProxy, path: Path, log: Callable[[str], None]
    ) -> None:
        self.wants_reload = self.wants_stop = False  # signal handlers set these
        self._client = client
        self._haproxy = haproxy
        self._path = path
        self._log = log
        self._hosts = HostLookup()
        self._servers: dict[Backend, set[Server]] = {}
        self._last_reloaded: Servers = {}  # after a refusal, so that a reload is tried once
        self._troubled: set[str] = set()  # subjects whose problem has been logged

    def run(self) -> None:
        config = self._read_config()
        while not self._discover_at_start(config):
            time.sleep(ASK_EVERY_S)
            if self.wants_stop:
                return
        try:
            self._haproxy.start(config, self._servers)
            self._log(f"HAProxy is serving {self._path}")
            while not self.wants_stop:
                time.sleep(ASK_EVERY_S)
                self._haproxy.require_running()
                if self.wants_reload:
                    config = self._reload(config)
                self._follow(config)
        finally:
            self._haproxy.stop()

    def _read_config(self) -> Config:
        self._haproxy.check(config := Config.read(self._path))
        return config

    def _discover_at_start(self, config: Config) -> bool:
        """HAProxy with empty backends would draw traffic from a balancer that works."""
        try:
            for namespace, backends in _by_namespace(config.backends).items():
                self._discover(namespace, backends)
        except Unavailable as error:
            self._note("start", f"waiting for a replica: {error}")
            return False
        return True

    def _reload(self, present: Config) -> Config:
        self.wants_reload = False
        try:
            config = self._read_config()
            check_new_ports(present, config)
            new = [backend for backend in config.backends if backend not in present.backends]
            for namespace, backends in _by_namespace(new).items():
                self._discover(namespace, backends)
        except HaschedError as error:
            self._log(f"not reloaded, so the last file stays in force: {error}")
            return present
        if not self._haproxy.reload(config, self._servers):
            self._log("not reloaded, so the last file stays in force: HAProxy's log says why")
            return present
        self._servers = {backend: self._servers[backend] for backend in config.backends}
        self._log(f"reloaded {self._path}")
        return config

    def _follow(self, config: Config) -> None:
        for namespace, backends in _by_namespace(config.backends).items():
            try:
                self._discover(namespace, backends)
                self._note(f"namespace {namespace}", "")
            except HaschedError as error:
                self._note(f"namespace {namespace}", f"keeping the last servers: {error}")
                if isinstance(error, Unavailable):
                    break
        servers = {backend: self._servers[backend] for backend in config.backends}
        try:
            self._haproxy.set_servers(servers)
            self._last_reloaded = {}
            self._note("HAProxy", "")
        except OSError as error:
            self._note("HAProxy", f"cannot change its servers: {error}")
        except Refused as error:
            # The runtime API lacks a few server options and ways of balancing. A file has all.
            if servers != self._last_reloaded:
                self._log(f"{error}; reloading it instead")
                self._last_reloaded = servers
                self._haproxy.reload(config, servers)

    def _discover(self, namespace: str, backends: list[Backend]) -> None:
        self._client.namespace = namespace
        found: defaultdict[tuple[str, str], set[Server]] = defaultdict(set)
        for group in self._client.targets({backend.job for backend in backends}):
            job, port = (group.labels.get(LABEL_PREFIX + key, "") for key in ("job", "port_name"))
            found[job, port].update(self._servers_of(group))
        for backend in backends:
            servers = found[backend.job, backend.port]
            if servers != self._servers.get(backend):
                name = f"{backend.job}@{namespace}"
                none = f"no ready task with that port; see `hasched status {name}`"
                ready = f"{len(servers):,} ready" if servers else none
                self._log(f"{backend.name}: {name} {backend.port}: {ready}")
            self._servers[backend] = servers

    def _servers_of(self, group: TargetGroup) -> Iterable[Server]:
        for target in group.targets:
            host, _, port = target.rpartition(":")
            ip = self._hosts.address_of(host := host.strip("[]")).result()
            is_usable = ip and "%" not in ip and port.isdecimal() and 0 < int(port[:6]) < 2**16
            self._note(f"host {host!r}", "" if is_usable else "it has no usable address")
            if ip and is_usable:
                yield Server(ip_address(ip), int(port))

    def _note(self, subject: str, problem: str) -> None:
        """Logs when a problem begins, and when it ends."""
        if problem and subject not in self._troubled:
            self._troubled.add(subject)
            self._log(f"{subject}: {problem}")
        elif not problem and subject in self._troubled:
            self._troubled.remove(subject)
            self._log(f"{subject}: all is well again")


def _by_namespace(backends: Iterable[Backend]) -> dict[str, list[Backend]]:
    grouped = defaultdict(list)
    for backend in backends:
        grouped[backend.namespace].append(backend)
    return grouped
