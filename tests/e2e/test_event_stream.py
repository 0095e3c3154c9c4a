"""A client follows the events while the replica that serves them dies or freezes."""

import json
import subprocess
import sys
from itertools import pairwise

from hasched import Client
from hasched.client import events as following
from tests.e2e.clusters import settle, standbys


def read_through(stream, kind):
    read = [next(stream)]
    while read[-1].kind != kind:
        read.append(next(stream))
    return read


def test_the_stream_has_no_gap_or_repeat_across_a_kill_of_the_leader(cluster, client, submit):
    old = cluster.leader()
    others = [replica.url for replica in standbys(cluster, old)]
    start = client.events(limit=1)
    with Client([old.url, *others], timeout=60) as follower:
        stream = follower.follow_events(after=start.cursor)
        submit("busy", "batch", "note start; note end", instances=12, parallelism=3, retries=2)
        seen = read_through(stream, "task.succeeded")
        old.kill()
        seen += read_through(stream, "leader.changed")
        assert (seen[-1].reason, seen[-1].alarming) == ("crash", True)
        while not any(event.kind == "run.succeeded" for event in seen):
            seen.append(next(stream))

    assert [event.id - start.last_id for event in seen] == list(range(1, len(seen) + 1))
    assert sorted(e.rank for e in seen if e.kind == "task.succeeded") == [*range(12)]
    old.start()
    settle(cluster)
    for url in cluster.urls:
        with Client(url, timeout=60) as one:
            assert one.events(after=start.cursor, limit=len(seen)).events == seen
            assert one.epochs()[-1].cause == "crash"


def test_the_client_leaves_a_frozen_replica(cluster, client, monkeypatch):
    monkeypatch.setattr(following, "READ_TIMEOUT_SECONDS", 1.0)
    frozen, other = standbys(cluster, cluster.leader())
    with Client([frozen.url, other.url], timeout=60) as follower, Client(other.url) as writer:
        stream = follower.follow_events(after=writer.events(limit=1).cursor)
        writer.pause()
        paused = read_through(stream, "cluster.paused")[-1]
        frozen.freeze()
        writer.resume()
        assert next(stream).id == paused.id + 1


def test_the_command_follows_through_a_handover_and_a_shutdown(cluster, client):
    old = cluster.leader()
    urls = ",".join(replica.url for replica in (old, *standbys(cluster, old)))
    command = [sys.executable, "-m", "hasched", "--url", urls, "events", "-f", "-n", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            lines = [json.loads(process.stdout.readline())]
            client.pause()
            lines.append(json.loads(process.stdout.readline()))
            old.terminate()
            while lines[-1]["kind"] != "leader.changed":
                lines.append(json.loads(process.stdout.readline()))
        finally:
            process.kill()
    assert lines[-1]["reason"] == "handover"
    assert all(later["id"] == earlier["id"] + 1 for earlier, later in pairwise(lines))
    log = old.log_path.read_text().rpartition(" serving ")[2].splitlines()
    assert "tasks keep running" in log[-1]
    assert [line for line in log if "epoch=" not in line or "error in a library" in line] == []
