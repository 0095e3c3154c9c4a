"""`hasched dev` as a user runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from hasched.cli import main
from hasched.local.directory import DirectoryLock
from hasched.local.processes import descendants, is_running, wait_for
from tests.local.subscriber import Subscriber


@contextmanager
def running_dev(directory, replicas=0):
    flags = [f"--dir={directory}", "--port=0", f"--replicas={replicas}", "--agents=1"]
    command = [sys.executable, "-P", "-m", "hasched", "dev", *flags]
    # It must run its own code, whatever lies in the working directory.
    decoy = directory / "cwd" / "hasched"
    decoy.mkdir(parents=True, exist_ok=True)
    (decoy / "__init__.py").write_text("raise SystemExit('the decoy was run')")
    with subprocess.Popen(command, cwd=decoy.parent, stdout=subprocess.PIPE, text=True) as dev:
        try:
            yield dev
        finally:
            dev.terminate()


def read_until(dev, words):
    return next(line for line in dev.stdout if words in line)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left_behind(tmp_path, number):
    with running_dev(tmp_path) as dev:
        read_until(dev, "Ready")
        master = json.loads((tmp_path / "cluster.json").read_text())["master"]
        sleeper = Subscriber(master).launch_sleeper("t", tmp_path)
        family = descendants(dev.pid)
        assert sleeper in family
        dev.send_signal(number)
        assert dev.wait() == (0 if number == signal.SIGINT else -number)
    wait_for(lambda: not any(map(is_running, family)), "every process to end")


def test_start_up_can_be_broken_off(tmp_path):
    with running_dev(tmp_path) as dev:
        wait_for((tmp_path / "mesos/stand-in.log").exists, "the stand-in to be started")
        family = descendants(dev.pid)
        dev.terminate()
        assert dev.wait() == 0
    assert family
    assert not any(map(is_running, family))
    assert not (tmp_path / "cluster.json").exists()


def refusal(directory, *flags):
    command = [sys.executable, "-m", "hasched", "dev", f"--dir={directory}", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


def test_a_directory_in_use_is_refused(tmp_path):
    with DirectoryLock(tmp_path, "test"):
        code, message = refusal(tmp_path, "--port=0")
    assert code == 1
    assert "in use by another `hasched dev`" in message


def test_a_busy_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        code, message = refusal(tmp_path, f"--port={port}")
    assert code == 1
    assert f"127.0.0.1:{port}: Address already in use" in message


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--agent-resources=cpus:many"], "'cpus' must be a number"),
        (["--agent-resources=ports:[1-2]"], "3 agents cannot share 2 ports"),
        (["--port=65535"], "do not fit"),
        (["--master=http://127.0.0.1:1", "--agents=2"], "its own agents"),
    ],
)
def test_bad_flags_change_nothing(tmp_path, flags, complaint):
    result = CliRunner().invoke(main, ["dev", f"--dir={tmp_path / 'new'}", *flags])
    assert result.exit_code == 2
    assert complaint in result.stderr
    assert not (tmp_path / "new").exists()


def test_a_replica_that_dies_is_reported_with_the_command_that_restarts_it(tmp_path):
    with running_dev(tmp_path, replicas=1) as dev:
        read_until(dev, "Ready")
        [replica] = json.loads((tmp_path / "cluster.json").read_text())["replicas"]
        os.kill(replica["pid"], signal.SIGKILL)
        assert read_until(dev, "was ended by signal 9").startswith(replica["name"])
        assert replica["url"].removeprefix("http://") in read_until(dev, "hasched serve")
