"""The drill for rotating every credential, under a running workload."""

import shutil
import socket
import ssl
import time

import pytest
from kazoo.exceptions import NoAuthError

from hasched import Denied
from hasched.local.processes import wait_for
from tests.runbooks.runbook import checks, drill

FORTNIGHT_S = 14 * 24 * 3600


def is_refused(site, token):
    for url in site.urls:
        with site.client(token, url) as client:
            try:
                client.cluster()
            except Denied:
                continue
            return False
    return True


def expiring(site):
    expiries = site.metric("hasched_tls_certificate_expiry_seconds")
    return [expiry - time.time() < FORTNIGHT_S for expiry in expiries]


@drill("rotate-credentials")
def test_every_credential_is_replaced(runbook, site, shell, submit, tmp_path):
    web = submit("web", "service")
    servers = web.await_starts(1)
    (site.desk / "value").write_text("swordfish\n")
    runbook.run("Set or change a job's secret", SECRET="db-main")
    old_key = (site.desk / "files/secrets-key").read_text()
    runbook.run("Change the key for secrets")
    assert old_key in (site.desk / "secrets-key.all").read_text()
    assert old_key not in (site.desk / "files/secrets-key").read_text()
    (site.home(next(iter(site.replicas))) / "etc/hasched/secrets-key").write_text(old_key)
    site.await_metric("hasched_secrets_without_key", [1, 0, 0])
    runbook.run("Give a replica the key for secrets")
    site.await_metric("hasched_secrets_without_key", [0, 0, 0])
    submit("told", "batch", 'note "$PASSWORD"', secrets={"PASSWORD": "db-main"}).outcome()
    assert (tmp_path / "told/journal").read_text().startswith("swordfish ")

    pids = [replica.pid for replica in site.replicas.values()]
    first, second, _ = site.replicas
    assert not shell.paste(f'DAYS=3 "$CHECKOUT/deploy/make-certificates" pki {first}').failed
    for file in ("key.pem", "cert.pem"):
        shutil.copy(site.desk / "pki" / first / file, site.home(first) / "etc/hasched/tls")
    (site.home(second) / "etc/hasched/tokens").write_text("half a line\n")
    wait_for(lambda: expiring(site) == [True, False, False], "the short-lived certificate")
    site.await_metric("hasched_credentials_unusable", [0, 1, 0])
    runbook.run("Diagnosis", shows=["cannot reload credentials"])

    old_token = site.token()
    runbook.run("Add a token", NAME="second", SCOPE="admin")
    site.await_metric("hasched_credentials_unusable", [0, 0, 0])
    assert not is_refused(site, old_token)
    runbook.run("Add a token", NAME="admin")
    assert site.token() == old_token
    (site.desk / "second.token").replace(site.desk / "admin.token")
    runbook.run("Revoke a token", OLD_NAME="admin")
    wait_for(lambda: is_refused(site, old_token), "the old token to be refused")

    runbook.run("Renew the certificates")
    wait_for(lambda: expiring(site) == [False] * 3, "the new certificate")

    old_ca = ssl.create_default_context(cafile=site.desk / "trusted.pem")
    runbook.run("Replace the CA")
    runbook.run("Switch to the new CA")
    site.settle()
    with pytest.raises(ssl.SSLCertVerificationError):
        old_ca.wrap_socket(socket.create_connection((first, 8470), 5), server_hostname=first)
    assert [replica.pid for replica in site.replicas.values()] == pids

    old_password = (site.desk / "files/zk-auth").read_text().strip()
    runbook.run("Change ZooKeeper's password")
    with site.store(old_password) as (zk, root), pytest.raises(NoAuthError):
        zk.get(f"{root}/meta")

    site.mesos.set_credentials({"hasched": "a-new-secret"})
    site.mesos.fail_master()
    refusal = "it refuses the credential"
    wait_for(lambda: refusal in site.get(first, "/v1/cluster").text, "the master's refusal")
    runbook.follow("mesos-unreachable").run("Diagnosis", shows=[refusal])
    (site.desk / "files/mesos-credentials").write_text("hasched a-new-secret\n")
    runbook.run("Change the secret for Mesos")

    site.settle()
    assert "api.certificate" in checks("ok", runbook.await_success("Confirm recovery"))
    with site.client() as client:
        assert [(task.id, task.state) for task in client.tasks("web")] == [
            (servers[0].task, "running")
        ]
    assert web.journal() == web.alive() == servers
