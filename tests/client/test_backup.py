"""Which replica a backup comes from, and when it counts as the latest possible."""

import ssl

import pytest
import trustme

from hasched import Client, Conflict, Denied, HaschedError, Unavailable
from hasched.backup.file import read_backup
from hasched.backup.format import MEDIA_TYPE, Backup
from hasched.proto.backup_pb2 import Holder
from tests.backup.backups import as_bytes, header, of_receipts
from tests.client.scripted import Answer, Replicas, problem

LAST_LEADER = {"holds_last_copy": True}


@pytest.fixture
def replicas():
    with Replicas() as started:
        yield started


def copy_of(name, *, position=5, store_id="store-0", epoch=2, cut=None, **holder):
    standing = Holder(epoch=epoch, **holder)
    head = header(source=name, position=position, store_id=store_id, holder=standing)
    data = as_bytes(Backup(head, of_receipts(**{name: b""}).batches))[:cut]
    return Answer(data, headers={"Content-Type": MEDIA_TYPE})


@pytest.fixture
def holding(replicas):
    return lambda name, **standing: replicas.answering(copy_of(name, **standing)).url


@pytest.fixture
def save(tmp_path):
    def run(*urls):
        with Client(urls) as client:
            saved = client.backup(tmp_path / "b")
        written = read_backup(tmp_path / "b")
        assert written.header.latest == saved.latest == (not saved.doubts)
        assert written.batches[0].changes[0].key == saved.source
        return saved

    return run


@pytest.mark.parametrize(
    ("a", "b", "source", "doubt"),
    [
        ({}, LAST_LEADER, "b", None),
        ({"position": 4}, LAST_LEADER, "b", None),
        ({"position": 6}, LAST_LEADER, "a", "a was not the last leader"),
        ({"uses_store": True}, LAST_LEADER, "b", "the store still works for a"),
        ({"epoch": 3}, LAST_LEADER, "b", "there has been a later leader than b knows of"),
        ({}, {"position": 9, "store_id": "new"}, "a", "another replica has moved on"),
    ],
)
def test_the_furthest_of_the_given_and_the_named_is_taken(holding, save, a, b, source, doubt):
    saved = save(holding("a", peer_urls=[holding("b", **b)], **a))
    assert saved.source == source
    assert saved.doubts == [] if doubt is None else saved.doubts[0].startswith(doubt)


def test_a_replica_that_does_not_answer_may_have_led_since(holding, replicas, save):
    dead = replicas.dead()
    [doubt] = save(holding("a", peer_urls=[dead], **LAST_LEADER)).doubts
    assert doubt == f"no copy came from {dead}: Connection refused"


def test_a_replica_that_answered_at_another_address_is_not_missed(holding, replicas, save):
    inner = replicas.dead()
    assert save(holding("a", peer_urls=[inner]), holding("b", url=inner, **LAST_LEADER)).latest


def test_a_peer_without_tls_is_not_sent_the_token_of_those_with_it(
    replicas, save, tmp_path, monkeypatch
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    monkeypatch.setenv("HASCHED_TLS_CA", str(tmp_path / "ca"))
    plain = replicas.answering()
    secure = replicas.answering(copy_of("a", peer_urls=[plain.url], **LAST_LEADER))
    secure.get_request = lambda: accept_with_tls(secure.socket, tls)
    [doubt] = save(secure.url.replace("http:", "https:")).doubts
    assert ("no TLS" in doubt, plain.received) == (True, [])


def accept_with_tls(listener, tls):
    connection, peer = listener.accept()
    return tls.wrap_socket(connection, server_side=True), peer


def test_a_failure_says_why_and_leaves_the_earlier_file(holding, replicas, save, tmp_path):
    save(holding("earlier"))
    for urls, error, cause in [
        ([holding("a"), holding("b", store_id="other")], Conflict, "different stores"),
        ([replicas.dead()], Unavailable, "no replica gave a backup"),
        ([replicas.dead(), replicas.answering(problem(403, "no")).url], Denied, ": no"),
        ([replicas.answering({}).url], HaschedError, "not hasched's"),
        ([holding("a", cut=-1)], HaschedError, "cut short"),
    ]:
        with pytest.raises(error, match=cause):
            save(*urls)
    assert read_backup(tmp_path / "b").header.source == "earlier"
