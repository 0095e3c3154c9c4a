"""Runs a program with a new Mesos cluster's address as its argument, in a new network namespace."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from hasched.local.mesos_cluster import local_mesos
from hasched.local.processes import wait_for

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

bin_dir = Path(folder) if (folder := os.environ.get("HASCHED_TEST_MESOS_BIN")) else None
with local_mesos(Path("mesos"), bin_dir=bin_dir, agents=2) as mesos:
    master = mesos.leading_master().removeprefix("http://")
    subprocess.run([sys.executable, sys.argv[1], master], check=True, timeout=300)
    wait_for(lambda: not mesos.frameworks(), "the stopped framework to be removed")
