"""A running HAProxy: starting it, reloading its file, and changing its servers with no reload."""

import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from hasched.balancer.config import DEFAULTS, SERVER_PREFIX, Backend, Config, Server, Servers
from hasched.errors import HaschedError, InvalidInput
from hasched.local.processes import Lifeline

ANSWER_WITHIN_S = 5.0
LOAD_WITHIN_S = 60.0
_IN_MAINTENANCE = 1  # a bit of a server's `srv_admin_state`
_SAMPLE = {Server(IPv4Address("127.0.0.1"), 1)}


class Refused(HaschedError):
    """HAProxy's runtime API has not done what it was told."""


class _Processes(NamedTuple):
    reloads: int
    worker: int


def check_new_ports(present: Config, config: Config) -> None:
    """If a reload finds a port in use, HAProxy closes all its ports for 2 s in case it has it."""
    own = {port for _, port in present.listeners}
    for host, port in config.listeners:
        if port not in own:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                socket.create_server((host, port), family=family).close()
            except OSError as error:
                raise InvalidInput(f"{config.path}: cannot listen: {error.strerror}") from None


class HAProxy:
    def __init__(self, program: str, folder: Path) -> None:
        """`folder` is private, since whoever reaches the socket in it controls HAProxy."""
        self._program = program
        self._defaults, self._file = folder / "defaults.cfg", folder / "haproxy.cfg"
        self._socket = folder / "master.sock"
        self._master: subprocess.Popen[bytes] | None = None
        self._lifeline: Lifeline | None = None
        self._defaults.write_text(DEFAULTS)

    def check(self, config: Config) -> None:
        """Raises InvalidInput with HAProxy's own complaints about the operator's file."""
        trial = self._file.with_name("trial.cfg")
        trial.write_text(config.render(dict.fromkeys(config.backends, _SAMPLE)), encoding="utf-8")
        command = [self._program, "-c", "-f", str(self._defaults), "-f", str(trial)]
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise HaschedError(
                f"cannot run {self._program}: {error.strerror}; "
                "install HAProxy 2.6 or later, or name it with --haproxy"
            ) from None
        if result.returncode:
            said = [line for line in result.stderr.splitlines() if not line.startswith("[NOTICE]")]
            raise InvalidInput("\n".join(said).replace(str(trial), str(config.path)))

    def start(self, config: Config, servers: Servers) -> None:
        self._file.write_text(config.render(servers), encoding="utf-8")
        files = ["-f", str(self._defaults), "-f", str(self._file)]
        self._master = subprocess.Popen(
            [self._program, "-W", "-db", "-S", str(self._socket), *files],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        # Left alone, it would go on sending requests to ports that other tasks have by then.
        self._lifeline = Lifeline()
        self._lifeline.watch(self._master.pid)
        self._wait_until(lambda _: True)

    def reload(self, config: Config, servers: Servers) -> bool:
        """False if HAProxy could not take the file, and goes on with the last one."""
        before = self._wait_until(lambda _: True)
        self._file.write_text(config.render(servers), encoding="utf-8")
        self._signal(signal.SIGUSR2)
        return self._wait_until(lambda now: now.reloads > before.reloads).worker != before.worker

    def stop(self) -> None:
        """Waits for the requests that are under way, for at most `hard-stop-after`."""
        if self._master and self._lifeline:
            self._signal(signal.SIGUSR1)
            self._master.wait()
            self._lifeline.forget(self._master.pid)
            self._lifeline.close()

    def require_running(self) -> None:
        if self._master and (status := self._master.poll()) is not None:
            raise HaschedError(f"HAProxy has ended with status {status}; its log above says why")

    def set_servers(self, wanted: Servers) -> None:
        """Compares with what HAProxy has now, so a call that failed halfway does no harm.

        A server that is taken out finishes its requests. Raises Refused or OSError.
        """
        present = self._present_servers()
        for backend, servers in wanted.items():
            is_enabled = present.get(backend.name, {})
            for server in servers:
                if not is_enabled.get(server.name):
                    self._enable(backend, server, is_new=server.name not in is_enabled)
            for name in is_enabled.keys() - {server.name for server in servers}:
                if is_enabled[name]:
                    self._tell(f"disable server {backend.name}/{name}")
                self._ask(f"@1 del server {backend.name}/{name}")  # refused until it is idle

    def _enable(self, backend: Backend, server: Server, *, is_new: bool) -> None:
        name = f"{backend.name}/{server.name}"
        if is_new:
            self._tell(f"add server {name} {backend.describe(server)}", "New server registered")
        self._ask(f"@1 enable health {name}")  # refused under `no-check`
        self._tell(f"enable server {name}")

    def _present_servers(self) -> dict[str, dict[str, bool]]:
        """By backend and name, whether each task's server is enabled."""
        version, *rows = self._ask("@1 show servers state").splitlines() or [""]
        if version != "1":
            raise ConnectionError(f"no list of servers, but {version!r}")
        found: dict[str, dict[str, bool]] = {}
        for row in map(str.split, rows):
            if len(row) > 6 and row[3].startswith(SERVER_PREFIX):
                found.setdefault(row[1], {})[row[3]] = not int(row[6]) & _IN_MAINTENANCE
        return found

    def _wait_until(self, condition: Callable[[_Processes], bool]) -> _Processes:
        """The master does not answer while it loads a file."""
        deadline = time.monotonic() + LOAD_WITHIN_S
        while time.monotonic() < deadline:
            self.require_running()
            with suppress(OSError, StopIteration):
                rows = [row for row in map(str.split, self._ask("show proc").splitlines()) if row]
                reloads = next(int(row[2]) for row in rows if row[1:2] == ["master"])
                worker = next(int(row[0]) for row in rows if row[1:2] == ["worker"])
                if condition(found := _Processes(reloads, worker)):
                    return found
            time.sleep(0.02)
        raise HaschedError(f"HAProxy has not loaded its file in {LOAD_WITHIN_S:g} s")

    def _tell(self, command: str, success: str = "") -> None:
        answer = self._ask(f"@1 {command}").strip()
        if success not in answer if success else answer:
            raise Refused(f"HAProxy refused '{command}': {answer}")

    def _ask(self, command: str) -> str:
        """The master answers, or after `@1` its present worker."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(ANSWER_WITHIN_S)
            connection.connect(str(self._socket))
            connection.sendall(f"{command}\n".encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile(errors="replace") as answer:
                return answer.read()

    def _signal(self, number: signal.Signals) -> None:
        if self._master:
            self._master.send_signal(number)
