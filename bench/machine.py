"""The hardware and versions that a run's figures belong to."""

import os
import platform
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psutil

from bench.schedulers.frameworks import Pymesos
from hasched.local.ports import LOOPBACK
from hasched.local.zookeeper import ZooKeeperServer, find_zookeeper


def describe(scratch: Path) -> dict[str, str]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "processor": _processor(),
        "cores": str(os.cpu_count()),
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "load at the start": f"{os.getloadavg()[0]:.1f}",
        "system": platform.platform(),
        "commit": _first_line("git", "describe", "--always", "--dirty"),
        "Python": platform.python_version(),
        "Java": _first_line(find_zookeeper()[0], "--version"),
        "ZooKeeper": _zookeeper_version(scratch),
        **{package: version(package) for package in ("hasched", "kazoo", "protobuf")},
        "pymesos": Pymesos.version() or "absent",
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _first_line(*command: str) -> str:
    with suppress(OSError, IndexError):
        result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
        return result.stdout.splitlines()[0]
    return "unknown"


def _zookeeper_version(scratch: Path) -> str:
    with (
        ZooKeeperServer(scratch) as server,
        socket.create_connection((LOOPBACK, server.port), 30) as connection,
        connection.makefile() as answer,
    ):
        connection.sendall(b"srvr")
        return answer.readline().partition(": ")[2].partition("-")[0]
