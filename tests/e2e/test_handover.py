"""A planned change of leader fails no request, even of a client that never retries."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from hasched.local.processes import wait_for
from hasched.web import direct_session
from tests.e2e.clusters import settle, standbys, view

MOST_EDITS = 20_000


class Editor:
    """Edits one job again and again. With If-Match, a lost or doubled write fails the next."""

    def __init__(self, replica):
        self.edits = 0
        self._url = f"{replica.url}/v1/jobs/edited-at-{replica.name}"

    def run(self, stop):
        with direct_session() as http:
            while not stop.is_set() and self.edits < MOST_EDITS:
                job = {"kind": "service", "instances": 0, "command": f"echo {self.edits}"}
                guard = {"If-Match": str(self.edits)} if self.edits else {}
                answer = http.put(self._url, json=job, headers=guard, timeout=60)
                assert answer.ok, answer.text
                assert answer.json()["version"] == self.edits + 1
                self.edits += 1


@contextmanager
def writes_through(replicas):
    """Writes flow before, during and after the body."""
    stop, editors = threading.Event(), [Editor(replica) for replica in replicas]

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
