"""Tokens and TLS, on real replicas."""

import http.client
import re
import secrets
import signal
import ssl
from contextlib import closing
from datetime import UTC, datetime

import pytest
import trustme
from click.testing import CliRunner

from hasched import Client, Denied, InvalidInput, Unavailable, web
from hasched.cli import main
from hasched.local.processes import signal_group, wait_for
from tests.api.endpoint import IDLE_SERVICE
from tests.api.guarded import (
    ADMIN,
    AUTHORITY,
    READER,
    TOKENS,
    bearer,
    guarded_replicas,
    leader_first,
)

UNUSABLE = "hasched_credentials_unusable"
EXPIRY = "hasched_tls_certificate_expiry_seconds"


@pytest.fixture(scope="module")
def pair(tmp_path_factory, cluster):
    with guarded_replicas(tmp_path_factory.mktemp("guarded"), cluster.zookeeper) as replicas:
        yield replicas


@pytest.fixture
def replicas(pair):
    yield leader_first(pair)
    for replica in pair:
        replica.write("tokens", TOKENS)
        assert not re.search(f"{ADMIN}|{READER}|Traceback", replica.log())
        replica.start()


def accept(replica, line, token):
    replica.write("tokens", f"{TOKENS}{line} {token}\n")
    signal_group(replica.pid, signal.SIGHUP)
    wait_for(lambda: replica.ask("GET /v1/cluster", token).ok, "the token to be accepted")


def served_certificate(replica):
    return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", replica.port)))


def test_every_documented_route_asks_for_the_scope_that_its_description_names(replicas):
    _, standby = replicas
    paths = standby.ask("GET /openapi.json", READER).json()["paths"]
    assert len(paths) > 30
    for template, operations in paths.items():
        for method, operation in operations.items():
            request = f"{method.upper()} {re.sub('{.*?}', '1', template)}"
            statuses = []
            for token in (None, READER):
                with standby.ask(request, token, stream=True) as answer:
                    statuses.append(answer.status_code if answer.status_code in (401, 403) else 0)
            [security] = operation.get("security", [{"token": ["none"]}])
            expected = {"none": [0, 0], "read": [401, 0], "write": [401, 403], "admin": [401, 403]}
            assert statuses == expected[security["token"][0]], request


@pytest.mark.parametrize(
    ("header", "error"),
    [
        (None, None),
        (f"Basic {ADMIN}", None),
        (ADMIN, None),
        ("Bearer", "invalid_token"),
        (f"Bearer {ADMIN[:-1]}", "invalid_token"),
        (f"Bearer {ADMIN}\xe9", "invalid_token"),
    ],
    ids=range(6),
)
def test_a_refusal_is_a_problem_with_a_challenge_and_echoes_nothing(replicas, job, header, error):
    for replica in replicas:
        headers = {"Authorization": header, "Hasched-Forwarded": "1"}
        answer = replica.ask(f"PUT {job}?access_token={ADMIN}", None, headers, json=IDLE_SERVICE)

        assert answer.status_code == answer.json()["status"] == 401
        assert answer.headers["Content-Type"] == "application/problem+json"
        challenge = 'Bearer realm="hasched"' + (f', error="{error}"' if error else "")
        assert answer.headers["WWW-Authenticate"] == challenge
        assert ADMIN[:-1] not in answer.text
        assert replica.ask(f"GET {job}", READER).status_code == 404


def test_a_reader_may_plan_but_neither_write_nor_take_a_backup(replicas, job):
    for replica in replicas:
        assert replica.ask(f"POST {job}/plan", READER, json=IDLE_SERVICE).status_code == 200
        assert replica.ask("GET /v1/cluster/backup%0A", READER).status_code in (403, 404)
        for request, scope in ((f"PUT {job}", "write"), ("GET /v1/cluster/backup", "admin")):
            answer = replica.ask(request, READER)
            assert answer.status_code == 403
            assert (
                f'error="insufficient_scope", scope="{scope}"' in answer.headers["WWW-Authenticate"]
            )


def test_the_refusal_does_not_wait_for_the_body(replicas, job):
    replica = replicas[0]
    tls = web.trusting(replica.ca)
    with closing(http.client.HTTPSConnection("127.0.0.1", replica.port, context=tls)) as connection:
        connection.request("PUT", job, headers={"Content-Length": "1000", **bearer(READER)})
        assert connection.getresponse().status == 403


def test_a_token_is_rotated_one_replica_at_a_time(replicas, job):
    leader, standby = replicas
    new, key = secrets.token_hex(16), {"Idempotency-Key": secrets.token_hex(8)}
    first = standby.ask(f"PUT {job}", ADMIN, key, json=IDLE_SERVICE)
    assert first.status_code == 201

    accept(standby, "ops-2 admin", new)
    early = standby.ask(f"PUT {job}", new, key, json=IDLE_SERVICE)
    assert early.status_code == 401
    assert f"the leader, {leader.name}, does not" in early.json()["detail"]
    assert "invalid_token" in early.headers["WWW-Authenticate"]

    accept(leader, "ops-2 admin", new)
    repeated = standby.ask(f"PUT {job}", new, key, json=IDLE_SERVICE)
    assert (repeated.status_code, repeated.content) == (201, first.content)

    assert standby.ask(f"PUT {job}", new, json=IDLE_SERVICE | {"command": "false"}).ok
    versions = standby.ask(f"GET {job}/versions", READER).json()["versions"]
    assert {version["number"]: version["by"] for version in versions} == {1: "ops", 2: "ops-2"}


def test_a_forwarded_request_has_only_the_rights_that_both_replicas_give_it(replicas, job):
    (leader, standby), token = replicas, secrets.token_hex(16)
    assert leader.ask(f"PUT {job}", ADMIN, json=IDLE_SERVICE).ok
    accept(leader, "team admin", token)
    accept(standby, "team write:shop", token)

    assert leader.ask("GET /v1/jobs", token).json()["jobs"]
    assert standby.ask("GET /v1/jobs", token).json()["jobs"] == []
    assert leader.ask(f"DELETE {job}", READER, {"Hasched-At-Most": "admin"}).status_code == 403
    accept(leader, "other read:blog", other := secrets.token_hex(16))
    accept(standby, "other read:shop", other)
    assert "tokens files differ" in standby.ask("GET /v1/jobs", other).json()["detail"]


def test_removing_a_token_ends_its_event_stream_and_no_other(replicas, job):
    replica, token = replicas[0], secrets.token_hex(16)
    accept(replica, "leaving read", token)
    with (
        replica.ask("GET /v1/events", token, stream=True) as doomed,
        replica.ask("GET /v1/events", READER, stream=True) as other,
    ):
        replica.write("tokens", TOKENS)
        wait_for(lambda: replica.ask("GET /v1/cluster", token).status_code == 401, "the removal")
        assert replica.ask(f"PUT {job}", ADMIN, json=IDLE_SERVICE).ok

        name = job.rpartition("/")[2].encode()
        assert doomed.status_code == 200
        assert name not in doomed.content
        assert any(name in piece for piece in other.iter_content(None))


def test_a_tokens_file_that_turns_bad_leaves_the_last_good_one_in_force(replicas):
    replica = replicas[0]
    replica.write("tokens", f"ops {ADMIN} admin\n")
    wait_for(lambda: replica.gauge(UNUSABLE) == 1, "the gauge to rise")
    assert replica.ask("GET /v1/jobs", READER).ok

    replica.write("tokens", TOKENS)
    wait_for(lambda: replica.gauge(UNUSABLE) == 0, "the gauge to fall")
    assert replica.log().count("line 1: the scope must be") == 1


def test_a_certificate_and_then_its_key_are_replaced_with_no_gap(replicas):
    leader, _ = replicas
    expiry = datetime(2049, 1, 2, tzinfo=UTC)
    new, old = AUTHORITY.issue_cert("127.0.0.1", not_after=expiry), served_certificate(leader)
    pem = new.cert_chain_pems[0].bytes().decode()

    leader.write("cert", pem)
    wait_for(lambda: leader.gauge(UNUSABLE) == 1, "the mismatch to show")
    assert served_certificate(leader) == old

    leader.write("key", new.private_key_pem.bytes().decode())
    wait_for(lambda: leader.gauge(EXPIRY) == expiry.timestamp(), "the new certificate")
    assert served_certificate(leader) == ssl.PEM_cert_to_DER_cert(pem)
    assert leader.gauge(UNUSABLE) == 0


def test_the_client_and_the_commands(replicas, job, tmp_path):
    urls, ca, name = [r.url for r in reversed(replicas)], replicas[0].ca, job.rpartition("/")[2]
    assert replicas[0].ask(f"PUT {job}", ADMIN, json=IDLE_SERVICE).ok
    with Client(urls, token=READER, ca=ca) as client:
        assert next(client.follow_events(after=0)).id == 1
        with pytest.raises(Denied, match="'viewer' may only read"):
            client.stop(name)
    with Client(urls, ca=ca) as client, pytest.raises(Denied, match="HASCHED_TOKEN"):
        next(client.follow_events())
    with Client(urls, token=ADMIN) as client:
        for call in (client.jobs, lambda: next(client.follow_events())):
            with pytest.raises(Unavailable, match=r"(?s)not trusted.*HASCHED_TLS_CA"):
                call()

    (tmp_path / "token").write_text(f"{ADMIN}\n")
    env = {"HASCHED_URL": urls[0], "HASCHED_TLS_CA": str(ca)}
    assert "HASCHED_TOKEN" in CliRunner().invoke(main, ["jobs"], env=env).stderr
    env["HASCHED_TOKEN_FILE"] = str(tmp_path / "token")
    assert name in CliRunner().invoke(main, ["jobs"], env=env).stdout


def test_plain_http_is_told_to_use_tls(replicas):
    with Client(replicas[0].url.replace("https:", "http:")) as client:
        for call in (client.jobs, client.pause, lambda: client.delete("web")):
            with pytest.raises(InvalidInput, match="starts with https://"):
                call()


def test_a_crash_is_seen_over_tls_and_a_peer_that_is_not_trusted_is_named(replicas):
    crashing, survivor = replicas
    crashing.kill()
    wait_for(lambda: survivor.view()["role"] == "leader", "the takeover")
    assert survivor.ask("GET /v1/cluster/epochs", READER).text.count("crash") == 1

    crashing.write("ca", trustme.CA().cert_pem.bytes().decode())
    crashing.start()
    crashing.wait_for(lambda: "its certificate is not trusted" in crashing.log(), "complain")
    [line] = [line for line in crashing.log().splitlines() if "not trusted" in line]
    assert survivor.url in line
    crashing.wait_for(lambda: crashing.view().get("leader"), "know the leader")
    answer = crashing.ask("GET /v1/jobs", READER)
    assert answer.status_code == 503
    assert "its certificate is not trusted" in answer.json()["detail"]

    crashing.write("ca", AUTHORITY.cert_pem.bytes().decode())
    wait_for(lambda: crashing.ask("GET /v1/jobs", READER).ok, "the authority to be read again")


def test_an_idle_client_does_not_hold_up_the_exit(replicas):
    """TLS has it say goodbye, which a client that is not reading never does."""
    replica = replicas[1]
    with Client(replica.url, token=READER, ca=replica.ca) as client:
        client.cluster()
        replica.terminate()
    assert "stopped; tasks keep running" in replica.log()
    assert "graceful" not in replica.log()


def test_a_token_that_came_over_tls_is_not_forwarded_without_it(cluster, tmp_path):
    with guarded_replicas(tmp_path, cluster.zookeeper, tls=(True, False)) as (secure, plain):
        leader, _ = leader_first([secure, plain])
        assert leader.ask("POST /v1/cluster/handover", ADMIN, json={"to": secure.name}).ok
        assert plain.ask("POST /v1/cluster/handover", ADMIN, json={"to": plain.name}).ok
        leader_first([secure, plain])

        answer = secure.ask("GET /v1/jobs", READER)
        assert answer.status_code == 503
        assert "it serves no TLS" in answer.json()["detail"]
        answer = secure.ask("PUT /v1/secrets/db", ADMIN, json={"value": "hunter2"})
        assert "the secret would be exposed" in answer.json()["detail"]
        with Client([secure.url, plain.url], token=READER, ca=secure.ca) as client:
            assert client.jobs() == []
