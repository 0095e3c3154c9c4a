"""The other tests here use these certificates for ZooKeeper, replicas, Mesos and HAProxy."""

import os
import stat
from datetime import UTC, datetime, timedelta

import pytest

from hasched.api.access.certificate import load_certificate
from tests.deploy.tools import DEPLOY, attempt, run, tool

SCRIPT = DEPLOY / "make-certificates"


def verifies(ca, folder, *checks):
    command = [tool("openssl"), "verify", "-x509_strict", "-CAfile", ca, *checks]
    return attempt(*command, folder / "cert.pem").returncode == 0


def test_a_certificate_is_good_for_its_own_names_alone(tmp_path):
    pki, long = tmp_path / "a folder", f"{'a' * 60}.example.com"
    run(SCRIPT, pki, f"{long},short,10.0.0.1,fd00::1", "other")
    ca, folder = pki / "ca.pem", pki / long

    assert verifies(ca, folder, "-verify_hostname", long, "-purpose", "sslserver")
    assert verifies(ca, folder, "-verify_hostname", "short", "-purpose", "sslclient")
    assert verifies(ca, folder, "-verify_ip", "10.0.0.1")
    assert verifies(ca, folder, "-verify_ip", "fd00::1")
    assert not verifies(ca, folder, "-verify_hostname", "other")
    keys = [path for path in pki.rglob("*.*") if path.is_file() and "KEY-" in path.read_text()]
    assert [stat.S_IMODE(key.stat().st_mode) for key in keys] == [0o600] * 5


def test_renewing_keeps_the_ca(tmp_path):
    run(SCRIPT, tmp_path, "host")
    ca, folder = (tmp_path / "ca.pem").read_text(), tmp_path / "host"
    run(SCRIPT, tmp_path, "host", env={**os.environ, "DAYS": "7"})

    assert (tmp_path / "ca.pem").read_text() == (folder / "ca.pem").read_text() == ca
    assert verifies(folder / "ca.pem", folder)
    left = load_certificate(folder / "cert.pem", folder / "key.pem").expires_at - datetime.now(UTC)
    assert timedelta(days=6) < left <= timedelta(days=7)


def test_a_ca_that_has_lost_its_key_is_not_replaced(tmp_path):
    (tmp_path / "ca.pem").write_text("trusted everywhere")
    assert "only one of ca.pem and ca.key" in attempt(SCRIPT, tmp_path, "host").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["trusted everywhere"]


@pytest.mark.parametrize("name", ["", "..", "../up", "a b", "a,", "host:8470", "a\nb", "-x"])
def test_a_bad_name_is_refused_before_anything_is_made(tmp_path, name):
    result = attempt(SCRIPT, tmp_path / "pki", "good", name)
    assert (result.returncode, f"'{name}' is not a" in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
