import os
import re
import shutil
import time

import pytest

from hasched import Client
from tests.deploy.tools import DEPLOY, attempt, run, tool

SERVICES = ("hasched.service", "hasched-backup.service", "hasched-haproxy.service")
DAY_S = 24 * 3600


@pytest.fixture
def root(tmp_path):
    """A system with the units installed, and with just enough for them to refer to."""
    units = shutil.copytree(DEPLOY / "systemd", tmp_path / "etc/systemd/system")
    for target in ("sysinit", "basic", "network-online"):
        (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    for program in ("opt/hasched/bin/hasched", "bin/kill", "bin/sh", "usr/bin/find"):
        (tmp_path / program).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / program).touch(0o755)
    return tmp_path


def test_systemd_finds_no_fault(root):
    units = [unit.name for unit in (DEPLOY / "systemd").iterdir()]
    flags = [f"--root={root}", "--recursive-errors=no"]
    result = attempt(tool("systemd-analyze"), "verify", *flags, *units)
    # A misspelt key is only a warning.
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize("unit", SERVICES)
def test_the_services_are_confined(root, unit):
    report = run(tool("systemd-analyze"), "security", "--offline=true", f"--root={root}", unit)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5


def test_a_reload_leaves_the_replica_running(deployment):
    deployment.settle()
    replica, token = deployment.replicas["replica1"], "0123456789abcdef" * 2
    with deployment.configs["replica1"].with_name("tokens").open("a") as tokens:
        print("newcomer read", token, file=tokens)
    [(_, *arguments)] = deployment.commands("replica1", "hasched.service", "ExecReload")
    run("sh", "-c", " ".join(["kill", *arguments]), env={"MAINPID": str(replica.pid)})

    replica.wait_for(lambda: "reloaded credentials" in replica.log_path.read_text(), "reload")
    with Client(deployment.urls["replica1"], token=token, ca=deployment.ca) as client:
        assert client.cluster().name == "replica1"


def test_the_backup_service_adds_a_backup_and_removes_old_ones(deployment, tmp_path):
    for name, days in {"oldZ.backup": 3.1, "recentZ.backup": 2.9, "by-hand.backup": 30}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - days * DAY_S,) * 2)
    for command in deployment.commands("replica1", "hasched-backup.service"):
        run(*command, cwd=tmp_path)

    new, *kept = sorted(tmp_path.iterdir())
    assert [path.name for path in kept] == ["by-hand.backup", "recentZ.backup"]
    assert re.fullmatch(r"\d{8}T\d{6}Z\.backup", new.name)
    run(tool("hasched"), "state", "verify", new)
