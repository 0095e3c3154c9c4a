"""`make demo`: kills the leader in the middle of real work, and checks that no task noticed.

The scheduler's account of itself proves nothing. So the tasks write to a journal of their own,
the kill is noted in the same file, and the verdict rests on that.
"""

import os
import shlex
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hasched.client import Client
from hasched.errors import HaschedError
from hasched.local.cluster import LocalCluster
from hasched.local.loopback import document_at
from hasched.local.ports import LOOPBACK, lease_free_port
from hasched.local.processes import wait_for

AGENTS = 3
SERVERS = 3
RANKS = 60
PARALLELISM = 8
TIMEOUT_S = 120
KILL = "kill leader"

_SERVER = """
import http.server, os, socketserver

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"pid": %d}' % os.getpid())

socketserver.TCPServer.allow_reuse_address = True
server = socketserver.TCPServer(("127.0.0.1", int(os.environ["PORT_HTTP"])), Handler)
with open(os.environ["JOURNAL"], "a") as journal:
    journal.write(f"serve {os.getpid()}\\n")
server.serve_forever()
"""
# Ranks differ in length, so that some are always under way.
_RANK = """
echo "start $HASCHED_RANK" >> "$JOURNAL"
sleep 0.$((3 + HASCHED_RANK % 7))
echo "end $HASCHED_RANK" >> "$JOURNAL"
"""


@dataclass(frozen=True)
class Finding:
    holds: bool
    text: str


def judge(journal: Sequence[str], answering: Sequence[int], ranks: int) -> list[Finding]:
    """`answering` has the process IDs that the service gave over HTTP when all was over."""
    kill = journal.index(KILL) if KILL in journal else len(journal)
    before, after = journal[:kill], journal[kill:]
    return [
        _judge_timing(before, after),
        _judge_ranks(journal, ranks),
        _judge_service(before, after, answering),
    ]


def _judge_timing(before: Sequence[str], after: Sequence[str]) -> Finding:
    done, under_way, later = _noted("end", before), _under_way(before), _noted("start", after)
    holds = bool(done and under_way and later)
    return Finding(
        holds,
        f"The kill {'came' if holds else 'did not come'} mid-run: {len(done)} ranks were done, "
        f"{len(under_way)} running, {len(later)} yet to start.",
    )


def _judge_ranks(journal: Sequence[str], ranks: int) -> Finding:
    starts, ends = Counter(_noted("start", journal)), Counter(_noted("end", journal))
    wrong = [
        f"rank {rank} has {starts[rank]} starts and {ends[rank]} ends"
        for rank in sorted({*range(ranks), *starts, *ends})
        if not starts[rank] == ends[rank] == int(rank < ranks)
    ]
    if wrong:
        return Finding(False, f"Not every rank ran exactly once: {'; '.join(wrong)}.")
    return Finding(True, f"Each of the {ranks} ranks ran exactly once.")


def _judge_service(
    before: Sequence[str], after: Sequence[str], answering: Sequence[int]
) -> Finding:
    original, newcomers = sorted(_noted("serve", before)), _noted("serve", after)
    if original and not newcomers and sorted(answering) == original:
        return Finding(True, f"The service was untouched: processes {original} still answer.")
    return Finding(
        False,
        f"The service was disturbed: it began as processes {original}, "
        f"{newcomers} started later, and {sorted(answering)} answer now.",
    )


def _noted(verb: str, journal: Sequence[str]) -> list[int]:
    return [int(line.split()[1]) for line in journal if line.startswith(f"{verb} ")]


def _under_way(journal: Sequence[str]) -> set[int]:
    return set(_noted("start", journal)) - set(_noted("end", journal))


class Demo:
    def __init__(self, cluster: LocalCluster, client: Client) -> None:
        self._cluster = cluster
        self._client = client
        self._path = cluster.directory / "journal"
        self._path.touch()

    def run(self) -> list[Finding]:
        addresses = self._start_service()
        self._start_batch()
        self._kill_leader()
        run = self._client.wait("render", timeout=TIMEOUT_S)
        _say(f"The batch job has {run.state}.")
        answers = [document_at(address) for address in addresses]
        return judge(self._journal(), [answer["pid"] for answer in answers if answer], RANKS)

    def _start_service(self) -> list[str]:
        command = "exec " + shlex.join([sys.executable, "-c", _SERVER])
        self._apply("web", "service", command, instances=SERVERS, ports=["http"])
        wait_for(lambda: len(_noted("serve", self._journal())) >= SERVERS, "the service to listen")
        _say(f"A service is up, with {SERVERS} web servers.")
        tasks = self._client.tasks("web", live=True)
        return [f"http://{LOOPBACK}:{task.ports['http']}" for task in tasks]

    def _start_batch(self) -> None:
        self._apply("render", "batch", _RANK, instances=RANKS, parallelism=PARALLELISM)
        _say(f"A batch job is running {RANKS} ranks, {PARALLELISM} at a time.")
        wait_for(lambda: len(_noted("end", self._journal())) >= RANKS // 3, "ranks to finish")

    def _kill_leader(self) -> None:
        old = self._cluster.leader()
        wait_for(lambda: _under_way(self._journal()), "a rank to be under way")
        killed_at = time.monotonic()
        old.kill()
        with self._path.open("a") as journal:
            journal.write(f"{KILL}\n")
        print(f"\n  kill -9 {old.pid}    # {old.name}, the leader\n", flush=True)

        def report(news: str) -> None:
            _say(f"{(time.monotonic() - killed_at) * 1000:5.0f} ms  {news}")

        new = self._cluster.leader()
        report(f"{new.name} has taken over")
        wait_for(lambda: document_at(f"{new.url}/v1/cluster").get("subscribed"), "a subscription")
        report("it is subscribed to Mesos, as the same framework")
        started = len(_noted("start", self._journal()))
        wait_for(lambda: len(_noted("start", self._journal())) > started, "another rank to start")
        report("ranks are starting again\n")

    def _apply(self, name: str, kind: str, command: str, **more: object) -> None:
        env = {"JOURNAL": str(self._path)}
        self._client.apply({"name": name, "kind": kind, "command": command, "env": env, **more})

    def _journal(self) -> list[str]:
        return self._path.read_text().split("\n")[:-1]


def _say(line: str) -> None:
    print(f"  {line}", flush=True)


def _perform() -> list[Finding]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hasched-demo-")))
        # The default ports of tasks may belong to a `hasched dev` on this machine.
        leases = [lease_free_port() for _ in range(SERVERS)]
        for lease in leases:
            stack.callback(lease.release)
        ports = ",".join(f"{lease.port}-{lease.port}" for lease in leases)
        mesos_bin = os.environ.get("HASCHED_TEST_MESOS_BIN")
        mesos = "Mesos" if mesos_bin else "a stand-in for Mesos"
        print(f"Starting ZooKeeper, {mesos} and three replicas.\n", flush=True)
        cluster = LocalCluster(
            directory,
            agents=AGENTS,
            agent_resources=f"cpus:4;mem:4096;ports:[{ports}]",
            mesos_bin=Path(mesos_bin) if mesos_bin else None,
            serve_args=["--allow-root"],  # as root, so that tasks can write to the private journal
        )
        stack.enter_context(cluster)
        _say(f"{cluster.leader().name} leads, and the others stand by.")
        return Demo(cluster, stack.enter_context(Client(cluster.urls))).run()


def main() -> int:
    try:
        findings = _perform()
    except (HaschedError, TimeoutError) as error:
        print(f"\nThe demo failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print("\nFrom what the tasks themselves wrote:\n")
    for finding in findings:
        _say(f"{'ok  ' if finding.holds else 'FAIL'}  {finding.text}")
    print("\nEverything is stopped. For a cluster to try things on, run .venv/bin/hasched dev")
    return 0 if all(finding.holds for finding in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
