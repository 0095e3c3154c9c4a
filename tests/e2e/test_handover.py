"""A planned change of leader fails no request, even of a client that never retries."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from urllib.parse import urlsplit

import requests

from hasched.local.loopback import local_authorization
from hasched.local.processes import wait_for
from hasched.web import describe_failure, direct_session
from tests.e2e.clusters import settle, standbys, view

MOST_EDITS = 20_000


class Editor:
    """Edits one job again and again. With If-Match, a lost or doubled write fails the next."""

    def __init__(self, replica):
        self.edits = 0
        self._url = f"{replica.url}/v1/jobs/edited-at-{replica.name}"
        self._headers = local_authorization(replica.url)

    def run(self, stop):
        with direct_session() as http:
            while not stop.is_set() and self.edits < MOST_EDITS:
                job = {"kind": "service", "instances": 0, "command": f"echo {self.edits}"}
                guard = {"If-Match": str(self.edits)} if self.edits else {}
                answer = http.put(self._url, json=job, headers=self._headers | guard, timeout=60)
                assert answer.ok, answer.text
                assert answer.json()["version"] == self.edits + 1
                self.edits += 1


def writes_through(replicas):
    return writes_by([Editor(replica) for replica in replicas])


@contextmanager
def writes_by(editors):
    """Writes flow before, during and after the body."""
    stop = threading.Event()

    def await_progress():
        for editor, future in zip(editors, futures, strict=True):
            goal = editor.edits + 3
            wait_for(lambda e=editor, f=future, g=goal: e.edits >= g or f.done(), "more writes")

    with ThreadPoolExecutor(len(editors)) as pool:
        futures = [pool.submit(editor.run, stop) for editor in editors]
        try:
            await_progress()
            yield
            await_progress()
        finally:
            stop.set()
        for future in futures:
            future.result()


def test_sigterm_hands_over_and_leaves_tasks_running(cluster, workload):
    old = cluster.leader()

    with writes_through(standbys(cluster, old)):
        old.terminate(grace_seconds=60)

    assert old.returncode == 0
    assert "handed over" in old.log_path.read_text().rpartition(" leading ")[2]
    assert cluster.leader() is not old
    workload.assert_unharmed()


def test_the_route_hands_over_to_any_standby_or_to_a_named_one(cluster, client, workload):
    with writes_through(cluster.replicas):
        first = settle(cluster)
        handover = client.handover()
        assert handover.previous == first.name != handover.leader

        # The former leader is now last in the queue, so only its name can bring it back.
        settle(cluster)
        back = client.handover(to=first.name)
        assert (back.previous, back.leader) == (handover.leader, first.name)

    workload.assert_unharmed()


def test_a_repeated_handover_changes_the_leader_once(cluster, client):
    handover = client.handover(idempotency_key="maintenance")
    settle(cluster)

    assert client.handover(idempotency_key="maintenance") == handover
    assert view(settle(cluster))["epoch"] == handover.epoch


def test_a_stopping_standby_forwards_one_more_request_on_each_open_connection(cluster):
    standby = standbys(cluster, cluster.leader())[0]
    address = urlsplit(standby.url).netloc
    headers = local_authorization(standby.url)
    kept, fresh = (HTTPConnection(address, timeout=60) for _ in range(2))
    with ThreadPoolExecutor(1) as pool, closing(kept), closing(fresh):
        kept.request("GET", "/v1/jobs", headers=headers)
        kept.getresponse().read()
        fresh.connect()

        stopping = pool.submit(standby.terminate, grace_seconds=60)
        wait_for(lambda: refuses(address), "it to stop listening")
        for connection in (kept, fresh):
            connection.request("GET", "/v1/jobs", headers=headers)
        answers = [connection.getresponse() for connection in (kept, fresh)]

    assert [(answer.status, answer.will_close) for answer in answers] == [(200, True)] * 2
    stopping.result()
    assert standby.returncode == 0


def refuses(address):
    with closing(HTTPConnection(address, timeout=60)) as connection:
        try:
            connection.connect()
        except ConnectionError:
            return True
    return False


class Balanced:
    """Reads and writes through one replica after another, as behind the simplest load balancer.

    It passes over a replica that refuses to connect, and sends no request twice.
    """

    def __init__(self, replicas, name, *, keep_alive):
        self.edits = 0
        self._replicas = cycle(replicas)
        self._path = f"/v1/jobs/{name}"
        self._headers = {} if keep_alive else {"Connection": "close"}
        self._headers |= local_authorization(replicas[0].url)

    def run(self, stop):
        with direct_session() as http:
            while not stop.is_set() and self.edits < MOST_EDITS:
                job = {"kind": "service", "instances": 0, "command": f"echo {self.edits}"}
                guard = {"If-Match": str(self.edits)} if self.edits else {}
                assert self._ask(http, "PUT", job, guard)["version"] == self.edits + 1
                assert self._ask(http, "GET", None, {})["version"] == self.edits + 1
                self.edits += 1
                stop.wait(0.02)  # leaves the starting replica some CPU

    def _ask(self, http, method, body, headers):
        for replica in islice(self._replicas, 3):
            url, given = replica.url + self._path, self._headers | headers
            try:
                answer = http.request(method, url, json=body, headers=given, timeout=60)
            except requests.ConnectionError as error:
                if describe_failure(error) != "Connection refused":
                    raise
            else:
                assert answer.ok, answer.text
                return answer.json()
        raise AssertionError("every replica refused")


def test_restarting_every_replica_in_turn_fails_no_request(cluster, workload):
    editors = [
        Balanced(cluster.replicas, f"edited-{number}", keep_alive=number) for number in range(2)
    ]
    leader = cluster.leader()

    with writes_by(editors):
        # A standby while it forwards, the leader, and whichever the third is by then.
        first, last = standbys(cluster, leader)
        for replica in (first, leader, last):
            replica.terminate(grace_seconds=60)
            assert replica.returncode == 0
            replica.start()
            replica.wait_until_ready()

    workload.assert_unharmed()
