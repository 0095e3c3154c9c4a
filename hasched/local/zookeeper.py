"""Real ZooKeeper servers on loopback: finding the installation, and running one or several."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Self

from hasched.errors import HaschedError, InvalidInput
from hasched.local.ports import LOOPBACK, lease_free_port, lease_remembered_port
from hasched.local.processes import Daemon, wait_for

_DEBIAN_JARS = Path("/usr/share/java")
_HOMEBREW_PREFIXES = (Path("/opt/homebrew"), Path("/usr/local"), Path("/home/linuxbrew/.linuxbrew"))
_HOW_TO_INSTALL = (
    "Install it with `sudo apt-get install zookeeper` or `brew install zookeeper`, "
    "or unpack a binary release and set ZOOKEEPER_HOME to its folder."
)

_MAIN_CLASS = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
# A quick start and a small footprint matter more here than peak speed.
_JVM_FLAGS = ("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_SETTINGS = (
    f"clientPortAddress={LOOPBACK}",
    "admin.enableServer=false",
    "4lw.commands.whitelist=srvr,mntr",
    "maxClientCnxns=0",
    # Short ticks allow sessions of one second, which tests can wait out.
    "tickTime=500",
    "maxSessionTimeout=60000",
    "initLimit=20",
    "syncLimit=10",
    # In KiB. The default sets 64 MiB aside at each start.
    "preAllocSize=4096",
    "autopurge.purgeInterval=1",
)
# A connection made during start-up can hang unanswered, so a probe must not wait long.
_PROBE_SECONDS = 0.5


def find_zookeeper() -> list[str]:
    """The command that runs a server, given a configuration file as one more argument."""
    classpath = _find_classpath()
    return [_find_java(), *_JVM_FLAGS, "-cp", os.pathsep.join(map(str, classpath)), _MAIN_CLASS]


def _find_classpath() -> list[Path]:
    if home := os.environ.get("ZOOKEEPER_HOME"):
        if jars := _release_classpath(Path(home)):
            return jars
        raise HaschedError(
            f"ZOOKEEPER_HOME is {home}, which holds no ZooKeeper jar. {_HOW_TO_INSTALL}"
        )
    if (_DEBIAN_JARS / "zookeeper.jar").exists():
        # The manifest names all the other jars, except one to log with and one that TLS needs.
        return [_DEBIAN_JARS / f"{jar}.jar" for jar in ("zookeeper", "slf4j-simple", "netty-codec")]
    for prefix in _HOMEBREW_PREFIXES:
        if jars := _release_classpath(prefix / "opt/zookeeper/libexec"):
            return jars
    raise HaschedError(f"ZooKeeper is not installed. {_HOW_TO_INSTALL}")


def _release_classpath(home: Path) -> list[Path]:
    jars = sorted([*home.absolute().glob("*.jar"), *home.absolute().glob("lib/*.jar")])
    return jars if any(jar.name.startswith("zookeeper") for jar in jars) else []


def _find_java() -> str:
    for java in _java_candidates():
        if shutil.which(java) and _runs(java):
            return java
    raise HaschedError(
        "ZooKeeper needs Java, which is not installed. Install it with "
        "`sudo apt-get install default-jre-headless` or `brew install openjdk`, or set JAVA_HOME."
    )


def _java_candidates() -> Iterator[str]:
    if home := os.environ.get("JAVA_HOME"):
        yield f"{home}/bin/java"
    yield from (f"{prefix}/opt/openjdk/bin/java" for prefix in _HOMEBREW_PREFIXES)
    yield "java"


@cache
def _runs(java: str) -> bool:
    """macOS has a `java` that only says that there is none."""
    return subprocess.run([java, "-version"], capture_output=True).returncode == 0


class ZooKeeperServer:
    """One server, with its data and log in `directory`. A new start keeps port and data."""

    def __init__(
        self, directory: Path, *, settings: Sequence[str] = (), jvm_flags: Sequence[str] = ()
    ) -> None:
        self.directory = directory.absolute()
        # Its data files hold the whole store, whatever the ACLs say.
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        config = self.directory / "zoo.cfg"
        java, *arguments = find_zookeeper()
        command = [java, *jvm_flags, *arguments, str(config)]
        self.process = Daemon("ZooKeeper", command, self.directory / "zookeeper.log")
        self._lease = lease_remembered_port(self.directory / "port")
        self.port = self._lease.port
        self.hosts = f"{LOOPBACK}:{self.port}"
        (self.directory / "data").mkdir(exist_ok=True)
        # Java reads this file as Latin-1 with escapes.
        data = "".join(
            c if c.isascii() and c != "\\" else _java_escape(c) for c in str(self.directory)
        )
        lines = [f"dataDir={data}/data", f"clientPort={self.port}", *_SETTINGS, *settings]
        config.write_text("\n".join(lines) + "\n")

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self, *, wait: bool = True) -> None:
        """Start the server and wait until it serves, which in an ensemble takes a quorum."""
        self.process.start()
        if wait:
            self.process.wait_for(self.mode, "serve")

    def stop(self) -> None:
        self.process.terminate()

    def kill(self) -> None:
        self.process.kill()

    def wipe(self) -> None:
        """Kill the server and lose its data, as a failed disk would. It can be started again."""
        self.kill()
        shutil.rmtree(self.directory / "data/version-2", ignore_errors=True)

    def close(self) -> None:
        """End the server for good. It syncs each write, so there is nothing to wait for."""
        self.kill()
        self._lease.release()

    def mode(self) -> str | None:
        """One of "standalone", "leader" and "follower", or None while it does not serve."""
        try:
            with socket.create_connection((LOOPBACK, self.port), _PROBE_SECONDS) as connection:
                connection.sendall(b"srvr")
                with connection.makefile() as answer:
                    modes = [line.split()[1] for line in answer if line.startswith("Mode: ")]
        except OSError:
            return None
        return modes[0] if modes else None


def _java_escape(character: str) -> str:
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[i : i + 4]}" for i in range(0, len(units), 4))


class ZooKeeperEnsemble:
    """Several servers that replicate one tree."""

    def __init__(self, directory: Path, size: int = 3) -> None:
        if size < 2:
            raise InvalidInput(f"An ensemble needs at least 2 servers, not {size}.")
        numbers = range(1, size + 1)
        self.servers: list[ZooKeeperServer] = []
        with ExitStack() as cleanup:
            members = []
            for number in numbers:
                quorum, election = lease_free_port(), lease_free_port()
                cleanup.callback(quorum.release)
                cleanup.callback(election.release)
                members.append(f"server.{number}={LOOPBACK}:{quorum.port}:{election.port}")
            for number in numbers:
                server = ZooKeeperServer(directory / f"server-{number}", settings=members)
                cleanup.callback(server.close)
                (server.directory / "data/myid").write_text(f"{number}\n")
                self.servers.append(server)
            self._cleanup = cleanup.pop_all()
        self.hosts = ",".join(server.hosts for server in self.servers)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Start the servers that are down, and wait until all serve."""
        for server in self.servers:
            server.start(wait=False)
        for server in self.servers:
            server.start()

    def leader(self, timeout: float = 60) -> ZooKeeperServer:
        return wait_for(
            lambda: next((server for server in self.servers if server.mode() == "leader"), None),
            "ZooKeeper to elect a leader",
            timeout,
        )
