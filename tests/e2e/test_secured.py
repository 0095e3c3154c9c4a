"""Three replicas with tokens, TLS, ZooKeeper's ACLs and Mesos's credentials all on."""

import base64
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from chaos.secured import SecuredCluster
from hasched.cli import main
from hasched.local.processes import wait_for
from tests.e2e.witness import HOLD, Witness

ROOT = "/hasched"
JOB_SECRET = "the-database-password-7f3a9c"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
    shape = {"agents": 1, "mesos_bin": Path(mesos_bin) if mesos_bin else None}
    cluster = SecuredCluster(
        tmp_path_factory.mktemp("secured"), serve_args=["--allow-root"], **shape
    )
    (cluster.keyring.secrets_dir / "db").write_text(JOB_SECRET)
    with cluster:
        yield cluster


@pytest.fixture(scope="module")
def survivor(cluster, tmp_path_factory):
    """A job with a secret, half of whose ranks were launched by a leader that was then killed."""
    here = tmp_path_factory.mktemp("jobs")
    script = f'printf %s "$PASSWORD" > "$HERE/got-$HASCHED_RANK"\n{HOLD}'
    spec = {"instances": 4, "parallelism": 2, "retries": 2, "secrets": {"PASSWORD": "db"}}
    with cluster.client() as client:
        job = Witness(client, here, "keeper", "batch", script, **spec)
        client.apply(job.spec)
        job.await_starts(2)
        old = cluster.leader()
        old.kill()
        job.release()
        job.outcome()
        old.start()
        old.wait_until_ready()
        yield job


@pytest.fixture(scope="module")
def zookeeper_as(cluster):
    clients = []

    def connect(*credentials):
        auth = [("digest", credential) for credential in credentials]
        clients.append(client := KazooClient(cluster.zookeeper.plain_hosts, auth_data=auth))
        client.start(timeout=60)
        return client

    yield connect
    for client in clients:
        client.stop()
        client.close()


@pytest.fixture(scope="module")
def owner(cluster, zookeeper_as):
    return zookeeper_as(f"hasched:{cluster.keyring.zk_password}")


def paths(zk, path=ROOT):
    return [
        path,
        *(below for name in zk.get_children(path) for below in paths(zk, f"{path}/{name}")),
    ]


def hasched(cluster, *arguments, succeeds=True, **variables):
    environment = cluster.environment() | variables
    result = CliRunner().invoke(
        main, list(map(str, arguments)), env=environment, catch_exceptions=False
    )
    assert succeeds in (None, result.exit_code == 0), result.output
    assert "Usage:" not in result.output
    return result.output


def test_a_job_with_a_secret_runs_through_a_leaders_death(survivor):
    survivor.assert_ran_once()
    received = Path(survivor.spec["env"]["HERE"]).glob("got-*")
    assert [file.read_text() for file in received] == [JOB_SECRET] * 4


def test_every_node_is_closed_to_a_client_with_no_password(survivor, owner, zookeeper_as):
    anonymous = zookeeper_as()
    everything = paths(owner)
    assert {f"{ROOT}/log/1", f"{ROOT}/epoch"} < set(everything)
    assert sum(path.startswith(f"{ROOT}/candidates/") for path in everything) >= 3
    for path in everything:
        (entry,), _ = owner.get_acls(path)
        assert (entry.id.scheme, entry.id.id.split(":")[0]) == ("digest", "hasched")
        with pytest.raises(NoAuthError):
            anonymous.get(path)
        with pytest.raises(NoAuthError):
            anonymous.set(path, b"")
        if path != ROOT:  # which cannot be deleted while it has children
            with pytest.raises(NoAuthError):
                anonymous.delete(path)


def test_no_secret_is_stored_logged_or_told(cluster, survivor, owner, tmp_path):
    keyring, backups = cluster.keyring, [tmp_path / "from-zookeeper", tmp_path / "from-replica"]
    said = {path: owner.get(path)[0] for path in paths(owner)}

    said["status"] = hasched(cluster, "status", "keeper", "--json")
    routes = [
        "/",
        "/metrics",
        "/openapi.json",
        "/v1/cluster",
        "/v1/cluster/checks",
        "/v1/events/recent",
    ]
    routes += ["/v1/jobs", "/v1/jobs/keeper", "/v1/jobs/keeper/tasks", "/v1/jobs/keeper/versions"]
    routes += ["/v1/cluster/backup"]
    for replica in cluster.replicas:
        for route in routes:
            answer = wait_for(lambda r=replica, route=route: r.get(route), route)
            said[f"{replica.name} {route}"] = str(answer.headers).encode() + answer.content

    config = ["--config", cluster.replicas[0].config]
    said["init"] = hasched(cluster, "init")
    said["doctor"] = hasched(cluster, "doctor", "--json", succeeds=None)
    said["backup"] = hasched(cluster, "state", "backup", *config, backups[0])
    said["backup by URL"] = hasched(
        cluster, "state", "backup", "--url", cluster.urls[0], backups[1], HASCHED_CONFIG=None
    )
    said["dump"] = hasched(cluster, "state", "dump", *config)
    for backup in backups:
        said[backup.name] = backup.read_bytes()
        said[f"dump {backup.name}"] = hasched(cluster, "state", "dump", backup)
        assert "keeper" in said[f"dump {backup.name}"]

    # Mistakes in which the real secret is at hand.
    (wrong := tmp_path / "wrong").write_text(f"stranger:{keyring.zk_password}")
    (malformed := tmp_path / "malformed").write_text(keyring.zk_password)
    key = keyring.zk_certificate.key
    for number, (arguments, variables) in enumerate(
        [
            (["init", "--zk-auth-file", wrong], {}),
            (["init", "--zk-auth-file", malformed], {}),
            (["init", "--zk-tls-ca", key], {}),
            (["pause"], {"HASCHED_TOKEN": keyring.read_token}),
            (["status", "keeper"], {"HASCHED_TOKEN": keyring.admin_token + "0"}),
        ]
    ):
        said[f"mistake {number}"] = hasched(cluster, *arguments, succeeds=False, **variables)
    said |= {replica.name: replica.log_path.read_bytes() for replica in cluster.replicas}

    secrets = [keyring.admin_token, keyring.read_token, keyring.zk_password, keyring.mesos_secret]
    secrets += [JOB_SECRET, base64.b64encode(f"hasched:{keyring.mesos_secret}".encode()).decode()]
    # The first line of a key's body holds its private number.
    secrets += [file.read_text().splitlines()[1] for file in keyring.directory.glob("*.key")]
    assert len(secrets) >= 11
    everything = {at: text.encode() if isinstance(text, str) else text for at, text in said.items()}
    assert any(b"PASSWORD" in everything[path] for path in paths(owner)), "znodes are not legible"
    leaks = [(at, s) for at, text in everything.items() for s in secrets if s.encode() in text]
    assert leaks == []
