"""Webhooks on real processes, with the example receiver."""

import json

import pytest
from click.testing import CliRunner

from hasched import Client
from hasched.cli import main
from hasched.local.processes import wait_for
from hasched.server.secrets.keyring import add_key
from tests.e2e.clusters import running_cluster, settle, zookeeper_session
from tests.e2e.receiver import SECRET, running_receiver
from tests.e2e.test_secrets import znodes


@pytest.fixture
def receiver(tmp_path):
    with running_receiver(tmp_path) as receiver:
        yield receiver


def invoke(cluster, *words, stdin=None, exit_code=0):
    result = CliRunner().invoke(main, ["--url", ",".join(cluster.urls), *map(str, words)], stdin)
    assert result.exit_code == exit_code, result.output
    return result.output


@pytest.mark.parametrize("kills", [1, pytest.param(10, marks=pytest.mark.long)])
def test_each_event_is_handled_once_and_in_order_through_leader_kills(
    cluster, client, receiver, tmp_path, request, kills
):
    add = ("webhook", "add", "pager", "--kind", "*")
    said = invoke(cluster, *add, stdin=f"{receiver.url}sesame\r\n")
    request.addfinalizer(lambda: client.remove_webhook("pager"))
    assert said == "pager: created; it gets * of all namespaces, not signed\n"
    [*_, created] = (each for each in client.events().events if each.kind == "webhook.created")
    answers = [invoke(cluster, "webhook", "test", "pager", exit_code=1)]
    wait_for(lambda: client.webhook("pager").state == "failing", "a failed delivery")
    answers.append(invoke(cluster, "webhooks"))
    assert all("answered 401" in answer for answer in answers)
    invoke(cluster, *add, f"{receiver.url}sesame", "--secret-file", receiver.secret_file)

    for number in range(kills):
        leader, name = settle(cluster), f"broken-{number}"
        client.apply({"name": name, "kind": "batch", "instances": 4, "command": "false"})
        wait_for(lambda: f"task {name}." in str(receiver.printed()), "a delivery")  # noqa: B023
        leader.kill()
        assert client.wait(name, timeout=90).state == "failed"
        if number + 1 < kills:
            leader.start()
    events = client.events(after=created.id - 1, limit=1000).events
    wait_for(lambda: len(receiver.printed()) >= len(events), "every event")
    assert receiver.printed()[: len(events)] == [(e.cursor, e.kind, e.summary) for e in events]
    assert [event.kind for event in events].count("run.failed") == kills

    assert invoke(cluster, "webhook", "test", "pager") == "pager: accepted\n"
    answers.append(invoke(cluster, "webhooks", "--json"))
    assert [(each["state"], each["lost_at"]) for each in json.loads(answers[-1])] == [("ok", None)]
    client.backup(tmp_path / "backup")
    invoke(cluster, "state", "verify", tmp_path / "backup")
    answers.append(invoke(cluster, "state", "dump", tmp_path / "backup"))
    assert "webhook/pager" in answers[-1]
    with zookeeper_session(cluster) as zk:
        kept = b"".join(
            [*znodes(zk, "/hasched"), *(r.log_path.read_bytes() for r in cluster.replicas)]
        )
    kept += str([answers, events]).encode()
    assert [text for text in ("sesame", SECRET[6:]) if text.encode() in kept] == []


@pytest.mark.long
def test_a_webhook_survives_a_change_of_key(tmp_path, receiver):
    with (
        running_cluster(tmp_path / "cluster", agents=1, replicas=1) as cluster,
        Client(cluster.urls, timeout=60) as client,
    ):
        client.add_webhook(
            "pager", receiver.url, secret=SECRET, kinds=["host.*", "webhook.updated"]
        )
        key_id = add_key(cluster.secrets_key_file)
        cluster.replicas[0].kill()
        cluster.replicas[0].start()
        result = client.rekey_secrets()
        assert (result.key, result.secrets, result.left) == (key_id, 1, 0)
        cluster.secrets_key_file.write_text(cluster.secrets_key_file.read_text().splitlines()[-1])
        cluster.replicas[0].kill()
        cluster.replicas[0].start()
        client.drain("somewhere")
        assert [kind for _, kind, _ in wait_for(receiver.printed, "an event")] == ["host.drained"]
        assert client.backup(tmp_path / "backup").secret_key_ids == [key_id]
