"""The client finds the token of this user's own replica, and sends it to nobody else."""

import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from hasched import Client, HaschedError, Unavailable, local_access
from hasched.local_access import Publication, cluster_token, user_key
from tests.client.scripted import cluster, problem
from tests.client.test_token import sent


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(local_access, "private_folder", lambda: tmp_path / "private")
    return tmp_path / "private"


def publication_of(replica):
    return Publication("replica", "127.0.0.1", urlsplit(replica.url).port)


def test_a_token_goes_only_to_its_own_replica(replicas):
    other, own = replicas.answering(problem(503, "not now")), replicas.answering(cluster())
    with publication_of(own) as publication:
        publication.publish("found")
        Client([other.url, own.url]).cluster()
        Client(own.url.replace("127.0.0.1", "localhost")).cluster()
        Client(own.url, token="given").cluster()
        Client(own.url, token="").cluster()
    assert sent(other) == [None]
    assert sent(own) == ["Bearer found", "Bearer found", "Bearer given", None]
    assert own.received[1].headers["Host"].startswith("127.0.0.1:")


def test_whoever_takes_the_port_of_a_killed_replica_gets_no_token(replicas, folder):
    heir = replicas.answering(cluster())
    program = f"""
import pathlib, sys
from hasched import local_access
local_access.private_folder = lambda: pathlib.Path({str(folder)!r})
with local_access.Publication("replica", "127.0.0.1", {urlsplit(heir.url).port}) as publication:
    publication.publish("found")
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as owner:
        owner.stdout.readline()
        with Client(heir.url) as client:
            client.cluster()
            owner.kill()
            owner.wait()
            client.cluster()
    assert sent(heir) == ["Bearer found", None]


def test_a_replica_that_has_stopped_listening_is_not_dialled(replicas):
    replica = replicas.answering(cluster())
    with publication_of(replica) as publication:
        publication.publish("found")
        publication.withdraw()
        with pytest.raises(Unavailable, match="starting or stopping"):
            Client(replica.url, timeout=0.1).cluster()
    assert replica.received == []


def test_in_an_upgrade_the_client_moves_on_to_a_replica_that_has_a_token(replicas):
    old, new = replicas.answering(problem(401, "no token")), replicas.answering(cluster())
    with publication_of(new) as publication:
        publication.publish("found")
        Client([old.url, new.url]).cluster()
    assert (sent(old), sent(new)) == ([None], ["Bearer found"])


def test_each_cluster_has_its_own_token():
    with user_key() as first, user_key() as second:
        assert cluster_token(first, "a") == cluster_token(second, "a") != cluster_token(first, "b")


def test_a_folder_that_others_can_open_is_not_used(replicas, folder):
    replica = replicas.answering(cluster())
    with publication_of(replica) as publication:
        publication.publish("planted")
        folder.chmod(0o777)
        Client(replica.url).cluster()
        with pytest.raises(HaschedError, match="only this user can open"):
            publication.publish("secret")
    assert sent(replica) == [None]
