"""Stored secrets on real processes: who gets a value, where it is not, and the keys."""

import base64
import contextlib
import hashlib
import json
import shutil
import sys

import pytest
import requests
from click.testing import CliRunner
from kazoo.exceptions import NoNodeError

from hasched import Client, Conflict
from hasched.cli import main
from hasched.client.sessions import local_token
from hasched.local.processes import wait_for
from hasched.server.secrets.keyring import add_key, read_keyring
from tests.e2e.clusters import hasched, running_cluster, settle, standbys, zookeeper_session

PASSWORD = "c0rrect 'horse' $battery\nstäple"


def ask(replica, method, path, **options):
    headers = {
        "Authorization": f"Bearer {local_token(replica.url)[1]}",
        **options.pop("headers", {}),
    }
    return requests.request(method, replica.url + path, headers=headers, timeout=30, **options)


def submit_reader(client, name, directory, secret="db", **keys):
    command = f'printf %s "$PASSWORD" > {directory}/{name}'
    client.apply(
        {"name": name, "kind": "batch", "command": command, "secrets": {"PASSWORD": secret}, **keys}
    )


def given_to(client, name, directory, **options):
    submit_reader(client, name, directory, **options)
    assert client.wait(name, timeout=90).state == "succeeded"
    return (directory / name).read_text()


def znodes(zk, path):
    with contextlib.suppress(NoNodeError):  # a candidate's, which comes and goes
        yield zk.get(path)[0] or b""
        for child in zk.get_children(path):
            yield from znodes(zk, f"{path}/{child}")


def test_a_value_reaches_its_own_namespaces_task_and_nothing_that_is_kept(
    cluster, client, tmp_path
):
    [standby, *_] = standbys(cluster, cluster.leader())
    body, key = json.dumps({"value": PASSWORD}).encode(), {"Idempotency-Key": "set-once"}
    answers = [
        ask(standby, "PUT", "/v1/secrets/db", data=data, headers=key)
        for data in (body, body, b'{"value": "c0rrect too"}')
    ]
    mistakes = [
        b"c0rrect",
        b'{"c0rrect": 1}',
        b'{"value": ["c0rrect"]}',
        b'{"value": "c0rrect\\u0000"}',
    ]
    mistakes += [b'{"value": "c0rrect\\ud800"}', b'{"value": "c0rrect\xff"}']
    answers += [ask(standby, "PUT", "/v1/secrets/db", data=data) for data in mistakes]
    assert [answer.status_code for answer in answers] == [201, 201, 422, *[400] * len(mistakes)]
    client.apply_namespace({"name": "vault"})
    client.set_secret("db@vault", "c0rrect for another team")

    client.handover()
    assert given_to(client, "keeper", tmp_path) == PASSWORD

    with Client(standby.url, namespace="*") as everywhere:
        listed = everywhere.secrets()
    assert [(s.full_name, s.version, s.jobs) for s in listed] == [
        ("db", 1, ["keeper"]),
        ("db@vault", 1, []),
    ]
    table = CliRunner().invoke(main, ["secrets", "-A", "--url", standby.url]).stdout.splitlines()
    assert [row.split()[:4] for row in table] == [
        ["NAME", "NAMESPACE", "SOURCE", "VERSION"],
        ["db", "default", "stored", "1"],
        ["db", "vault", "stored", "1"],
    ]
    client.backup(tmp_path / "backup")
    dump = CliRunner().invoke(main, ["state", "dump", str(tmp_path / "backup")]).stdout_bytes
    with zookeeper_session(cluster) as zk:
        stored = b"".join(znodes(zk, "/hasched"))
    assert all(b"db@vault" in legible for legible in (dump, stored))
    routes = (
        "/v1/secrets",
        "/v1/secrets/db",
        "/v1/events/recent",
        "/v1/cluster/checks",
        "/metrics",
    )
    answers += [ask(standby, "GET", route) for route in routes]
    kept = [dump, stored, *(answer.content for answer in answers)]
    kept += [replica.log_path.read_bytes() for replica in cluster.replicas]
    head = json.dumps(["PUT", "/v1/secrets/db", [], None]).encode()
    traces = [
        b"c0rrect",
        base64.b64encode(b"c0rrect")[:8],
        hashlib.blake2b(head + body, digest_size=16).digest(),
    ]
    traces.append(cluster.secrets_key_file.read_bytes().split()[0])
    assert [trace for trace in traces for data in kept if trace in data] == []

    with pytest.raises(Conflict, match="is used by 'keeper'"):
        client.delete_secret("db")
    client.delete_secret("db", force=True)
    hasched(cluster, "secret", "delete", "db", "--namespace", "vault", "--yes")
    client.delete_namespace("vault")
    with Client(cluster.leader().url, namespace="*") as everywhere:
        events = everywhere.events(limit=1000).events
    kinds = [event.kind for event in events if event.secret == "db"]
    assert sorted(kinds) == ["secret.deleted"] * 2 + ["secret.set"] * 2


@pytest.fixture
def own(tmp_path):
    """Two replicas, each with its own copy of the key file, and a client."""
    with running_cluster(tmp_path / "cluster", agents=1, replicas=2) as cluster:
        for replica in cluster.replicas:
            replica.key_file = shutil.copy(cluster.secrets_key_file, tmp_path / replica.name)
            replica.terminate()
            replica.command = [*replica.command, "--secrets-key-file", str(replica.key_file)]
            replica.start()
        settle(cluster)
        with Client(cluster.urls, timeout=60) as client:
            yield cluster, client


def give(replica, *paths):
    """Replaces the replica's keys, and waits until it has read them."""
    replica.key_file.write_text("".join(path.read_text() for path in paths))
    wanted = list(read_keyring(replica.key_file))
    wait_for(
        lambda: (
            ask(replica, "GET", "/v1/cluster/checks").json()["settings"]["secrets-key-file"]
            == wanted
        ),
        "the keys to be read",
    )


def refusal(call, *arguments):
    try:
        call(*arguments)
    except Conflict as error:
        return str(error)
    return ""


@pytest.mark.long
def test_a_replica_with_another_key_is_found_and_never_launches_with_it(own, tmp_path):
    cluster, client = own
    leader = cluster.leader()
    [standby] = standbys(cluster, leader)
    client.set_secret("db", PASSWORD)
    add_key(wrong := tmp_path / "wrong")

    give(standby, wrong)
    wait_for(lambda: standby.name in refusal(client.set_secret, "db", PASSWORD), "a refusal")
    assert "\nhasched_secrets_without_key 1.0" in ask(standby, "GET", "/metrics").text
    checks = ask(standby, "GET", "/v1/cluster/checks").json()["checks"]
    assert "replicas.secret_keys" in [each["name"] for each in checks if each["result"] == "failed"]

    leader.kill()
    submit_reader(client, "patient", tmp_path)
    wait_for(lambda: "lacks the key" in client.why("patient").model_dump_json(), "the cause")
    assert (client.tasks("patient"), client.secret("db").usable) == ([], False)
    client.apply({"name": "other", "kind": "batch", "command": "true"})
    assert client.wait("other", timeout=90).state == "succeeded"

    leader.start()
    assert given_to(client, "patient", tmp_path) == PASSWORD
    assert cluster.leader() is leader


@pytest.mark.long
def test_the_key_is_changed_host_by_host_while_secrets_are_set(own, tmp_path):
    cluster, client = own
    leader = cluster.leader()
    [standby] = standbys(cluster, leader)
    old, new_id = cluster.secrets_key_file, add_key(new := tmp_path / "new")
    for number in range(6):  # more than one commit's worth
        client.set_secret(f"large-{number}", "x" * 100_000)

    leader.key_file.write_text(old.read_text() + new.read_text())
    assert refusal(client.rekey_secrets)  # also before the leader has read the file
    give(leader, old, new)
    assert client.set_secret("db", PASSWORD).key != new_id
    assert standby.name in refusal(client.rekey_secrets)
    give(standby, old, new)
    wait_for(lambda: not refusal(client.rekey_secrets), "the rekey to be allowed")
    for replica in cluster.replicas:
        give(replica, new)

    client.handover()
    assert {(each.key, each.version) for each in client.secrets()} == {(new_id, 1)}
    assert given_to(client, "reader", tmp_path) == PASSWORD


@pytest.mark.long
def test_a_restored_secret_needs_its_key_or_a_new_value(own, tmp_path):
    cluster, client = own
    for name in ("db", "spare"):
        client.set_secret(name, PASSWORD)
    client.backup(backup := tmp_path / "backup")
    for replica in cluster.replicas:
        replica.kill()
        replica.key_file.unlink()
    add_key(fresh := tmp_path / "fresh")
    with zookeeper_session(cluster) as zk:
        zk.delete("/hasched", recursive=True)

    hasched(cluster, "state", "restore", "--zk", cluster.zk_url, str(backup))
    for replica in cluster.replicas:
        shutil.copy(fresh, replica.key_file)
        replica.start()
    settle(cluster)
    client.resume()

    assert [each.usable for each in client.secrets()] == [False, False]
    assert client.rekey_secrets().left == 2
    client.set_secret("spare", "set again")
    assert given_to(client, "without", tmp_path, secret="spare") == "set again"
    for replica in cluster.replicas:
        give(replica, cluster.secrets_key_file, fresh)
    assert given_to(client, "with", tmp_path) == PASSWORD


@pytest.mark.long
def test_a_changed_value_costs_a_shared_executors_tasks_nothing(cluster, client, tmp_path):
    program = (
        "import pathlib, time; from hasched.executor import serve\n"
        "def run(task):\n"
        f"    here = pathlib.Path('{tmp_path}')\n"
        "    (here / task.env['HASCHED_RUN']).write_text(task.env['PASSWORD'])\n"
        "    while not (here / 'done').exists(): time.sleep(0.05)\n"
        "serve(run)"
    )
    client.set_secret("shared", "old")
    host = client.agents().agents[0].host
    client.apply(
        {
            "name": "hosted",
            "kind": "batch",
            "executor": {"command": [sys.executable, "-c", program], "shared": True},
            "secrets": {"PASSWORD": "shared"},
            "constraints": [f"hostname = {host}"],
        }
    )
    wait_for((tmp_path / "1").exists, "the first run")

    client.set_secret("shared", "new")
    client.trigger("hosted")
    wait_for((tmp_path / "2").exists, "the second run")
    (tmp_path / "done").touch()

    wait_for(lambda: [run.state for run in client.runs("hosted")] == ["succeeded"] * 2, "both runs")
    assert [(tmp_path / run).read_text() for run in "12"] == ["old", "new"]
    said = [task.model_dump_json() for task in client.tasks("hosted")]
    assert not any("PASSWORD" in each for each in said)
    client.delete_secret("shared", force=True)


@pytest.mark.long
def test_a_rotation_reaches_every_task_once_though_the_leader_dies(cluster, client, tmp_path):
    client.set_secret("rolled", "old")
    command = f'echo "$HASCHED_RANK $PASSWORD" >> {tmp_path}/starts; sleep 600'
    keys = {"instances": 3, "secrets": {"PASSWORD": "rolled"}, "update": {"min_ready": "1s"}}
    client.apply({"name": "web", "kind": "service", "command": command, **keys})
    client.wait("web", timeout=90)

    client.rotate_secret("rolled", "new", idempotency_key="rotate-once")
    cluster.leader().kill()
    assert client.rotate_secret("rolled", "new", idempotency_key="rotate-once").restarted == ["web"]
    client.wait("web", timeout=120)

    starts = sorted((tmp_path / "starts").read_text().splitlines())
    assert starts == [f"{rank} {value}" for rank in range(3) for value in ("new", "old")]
    client.delete_secret("rolled", force=True)
