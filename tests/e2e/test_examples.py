"""Each example runs as it is, and its leader is killed in the middle of the work."""

import os
import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from threading import Event

import pytest

from hasched import load_jobs
from hasched.local.loopback import ask
from hasched.local.processes import wait_for
from hasched.spec.job import parse_job
from tests.balancer.traffic import Traffic, running_balancer
from tests.balancer.traffic import ask as ask_balancer
from tests.e2e.alerts import AlertTimeline
from tests.e2e.clusters import WATTS_PER_AGENT, hasched

EXAMPLES = Path(__file__).parents[2] / "examples"
SUM_BELOW_A_MILLION = sum(range(1_000_000))


def without_default_delay(job):
    """No load balancer is in front of these services, so waiting for one would only take time."""
    is_delayed = job.kind == "service" and job.ports
    return parse_job({"stop_delay": 0} | job.normal_form()) if is_delayed else job


class Example:
    """One file, and what its tasks print. That is read from the agents' disks."""

    def __init__(self, cluster, client, name):
        self.jobs = list(map(without_default_delay, load_jobs(EXAMPLES / f"{name}.yaml")))
        self._client = client
        self._disks = cluster.mesos.directory
        self._earlier = self._outputs()
        self.leader = cluster.leader()

    def apply(self):
        for job in self.jobs:
            self._client.apply(job)

    def printed(self, pattern):
        outputs = sorted(self._outputs() - self._earlier, key=lambda path: path.stat().st_mtime)
        text = "\n".join(path.read_text() for path in outputs)
        return re.findall(f"^{pattern}$", text, re.MULTILINE)

    def kill_leader_after(self, pattern):
        wait_for(lambda: self.printed(pattern), f"a task to print {pattern}")
        self.leader.kill()

    def assert_reaches(self, job, state):
        assert self._client.wait(job, timeout=90).state == state, self._client.tasks(job)

    def _outputs(self):
        return {
            path.resolve()  # `latest` is a link to another of the runs
            for root in ("sandboxes", "work/slaves/*")
            for path in self._disks.glob(f"agent-*/{root}/frameworks/*/executors/*/runs/*/stdout")
        }


@pytest.fixture
def example(request, cluster, client):
    """The file that the test is named after."""
    return Example(cluster, client, request.node.name.removeprefix("test_"))


def page(port, host="127.0.0.1"):
    response = ask("GET", f"http://{host}:{port}/")
    return response.text if response else ""


def test_every_example_has_a_test_and_a_row_in_the_table():
    files = [path for path in EXAMPLES.iterdir() if path.suffix == ".yaml"]
    assert files
    for path in files:
        own_file = Path(__file__).with_name(f"test_{path.stem}_example.py")
        assert f"test_{path.stem}" in globals() or own_file.exists()
        assert f"]({path.name})" in (EXAMPLES / "README.md").read_text()


def test_web(cluster, client, example):
    def greetings():
        # Twice round, since one round can pass a new server too early and the old one too late.
        return {page(port).strip() for port in cluster.task_ports * 2} - {""}

    def watch():
        while not over.wait(0.05):
            seen.append(greetings())

    example.apply()
    example.assert_reaches("web", "running")
    assert greetings() == {"Hello from rank 0", "Hello from rank 1"}

    seen, over = [], Event()
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            spec = example.jobs[0].normal_form()
            spec["update"]["min_ready"] = "2s"
            client.apply({**spec, "env": {"GREETING": "Ahoy"}})
            wait_for(lambda: seen and "Ahoy" in str(seen[-1]), "the first new server")
            example.leader.kill()
            assert "Hello" in str(greetings()), "the rollout was over before the kill"
            example.assert_reaches("web", "running")
        finally:
            over.set()
        watching.result()

    assert greetings() == {"Ahoy from rank 0", "Ahoy from rank 1"}
    assert [answers for answers in seen if {text[-1] for text in answers} != {"0", "1"}] == []
    assert len(example.printed("Serving HTTP .*")) == 4


def test_sidecars(client, example):
    def shipper(restarts):
        """Its process's ID, once it has shipped a request."""
        [sidecar] = client.tasks("pages")[0].sidecars
        is_up = (sidecar.restarts, sidecar.state) == (restarts, "running")
        shipped = client.output(sidecar.id).text if is_up else ""
        return "GET / " in shipped and int(shipped.split()[1])

    example.apply()
    example.assert_reaches("pages", "running")
    [task] = client.tasks("pages")
    assert page(task.ports["http"]) == "Rendered for rank 0\n"
    assert client.output(task.init[0].id).text == "rendered 1 page\n"

    first = wait_for(lambda: shipper(0), "a request to be shipped")
    example.leader.kill()
    os.kill(first, signal.SIGKILL)

    assert wait_for(lambda: shipper(1), "the shipper to be restarted") != first
    [after] = client.tasks("pages")
    assert (after.id, after.ready) == (task.id, True)
    [failure] = client.why("pages").failures
    assert (failure.member, after.sidecars[0].last_failure.exit_code) == ("shipper", 137)


def test_files(cluster, client, example):
    example.apply()
    example.assert_reaches("notice", "running")

    [group] = ask("GET", f"{cluster.urls[0]}/v1/discovery?job=notice").json()
    assert group["labels"]["__meta_hasched_port_label_vhost"] == "notice.example.org"
    shown = wait_for(lambda: page(group["targets"][0].rpartition(":")[2]), "the page")
    assert shown == "<p>Closed until $MONDAY. It's written just as it stands.</p>\n"


@pytest.mark.long
def test_balanced(cluster, client, example, tmp_path):
    """A short slice of test_traffic.py, which also kills leaders."""
    example.apply()
    config = (EXAMPLES / "haproxy.cfg").read_text()
    with running_balancer(tmp_path, cluster.urls, config) as balancer:
        wait_for(lambda: ask_balancer(balancer.port)[0] == 200, "the first answer")
        with Traffic(balancer.port) as traffic:
            wait_for(lambda: len(traffic.answers) == 2, "answers from both ranks")
            client.apply(example.jobs[0].normal_form() | {"instances": 1, "stop_delay": "2s"})
            example.assert_reaches("shop", "running")
            assert traffic.wait_for_answers() == {"Hello from rank 0"}
    assert traffic.lost == []
    assert set(traffic.answers) == {"Hello from rank 0", "Hello from rank 1"}
    client.apply(example.jobs[0].normal_form() | {"instances": 0})


def test_workers(client, example):
    example.apply()
    example.kill_leader_after("ticket .*")
    assert len(example.printed("ticket .*")) < 4, "the work was over before the kill"
    example.assert_reaches("workers", "succeeded")

    [server] = client.tasks("tickets")
    issued = page(server.ports["admin"], server.host).splitlines()
    assert issued == sorted(example.printed("ticket .*"))
    assert sorted(line.split()[-1] for line in issued) == [f"worker-{rank}" for rank in range(4)]


def test_ranks(example):
    example.apply()
    example.kill_leader_after("rank .*")
    assert len(example.printed("sum .*")) < 6, "the work was over before the kill"
    example.assert_reaches("ranks", "succeeded")

    assert sorted(example.printed(r"rank (\d) of 6")) == list("012345")
    assert sum(map(int, example.printed(r"sum (\d+)"))) == SUM_BELOW_A_MILLION


def test_power(example):
    change = r"rank (\d) on (\S+): ([+-]\d+) W at (\S+)"
    example.apply()
    example.kill_leader_after(change)
    assert len(example.printed(change)) < 20, "the work was over before the kill"
    example.assert_reaches("power", "succeeded")

    changes = sorted(example.printed(change), key=lambda found: float(found[-1]))
    assert Counter(rank for rank, *_ in changes) == dict.fromkeys("0123456789", 2)
    peaks = [
        max(accumulate(int(watts) for _, host, watts, _ in changes if host == agent))
        for agent in {host for _, host, *_ in changes}
    ]
    assert WATTS_PER_AGENT - 80 < max(peaks) <= WATTS_PER_AGENT


@pytest.mark.long
def test_mpi(client, example):
    example.apply()
    example.kill_leader_after("MPI rank .*")
    assert not example.printed("sum .*"), "the work was over before the kill"
    example.assert_reaches("mpi", "succeeded")

    assert example.printed(r"sum (\d+)") == [str(SUM_BELOW_A_MILLION)]
    members = sorted(example.printed(r"MPI rank (\d) of 3 is task (\S+)"))
    assert members == [(str(task.rank), task.id) for task in client.tasks("mpi")]
    assert len(set(example.printed(r"rank \d works in (.+)"))) == 3


@pytest.mark.long
def test_nightly(cluster, client, example):
    step = r"(\w+ing) (2024\S+)"
    example.apply()
    with ThreadPoolExecutor() as pool:
        trigger = pool.submit(hasched, cluster, "trigger", "extract", "--at", "2024-03-01 02:30")
        example.kill_leader_after(step)
        assert len(example.printed(step)) < 3, "the work was over before the kill"
        trigger.result()
    example.assert_reaches("publish", "succeeded")

    night = datetime(2024, 3, 1, 1, 30, tzinfo=UTC)
    assert [(verb, datetime.fromisoformat(at)) for verb, at in example.printed(step)] == [
        (verb, night) for verb in ("extracting", "transforming", "publishing")
    ]


def test_pipeline(cluster, client, tmp_path):
    """Two broken ranks alert, one command mends them through a failover, and none runs twice."""
    example = Example(cluster, client, "pipeline/jobs")
    alerts, part = AlertTimeline(cluster, "HaschedScheduledRunFailed"), r"transformed part (\d+) .*"
    example.apply()
    alerts.expect()
    client.trigger("extract", at=datetime(2024, 3, 1, 2, 30, tzinfo=UTC))
    night = client.wait("extract", run=1, followers=True, timeout=90)
    assert [follower.state for follower in night.followers] == ["failed", "skipped"]
    assert client.run("transform", 1).failed_ranks == [7, 13]
    assert "`hasched retry transform --run 1`" in client.why("transform").next_step
    alerts.expect("transform")

    client.apply(client.job("transform").spec | {"env": {}})
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(hasched, cluster, "retry", "transform", "--wait")
        wait_for(lambda: client.run("transform", 1).retried, "the retry to be stored")
        example.leader.kill()
        retry.result()
    alerts.expect()

    assert sorted(map(int, example.printed(part))) == list(range(20))
    assert example.printed(r"(\w+) 2024-03-01") == ["extracted", "loaded"]
    assert [run.state for run in client.runs("load")] == ["skipped", "succeeded"]
    alerts.check(tmp_path)


@pytest.mark.long
def test_a_backfill_outlives_its_leader_and_is_safe_to_repeat(cluster, client):
    example = Example(cluster, client, "nightly")
    example.apply()
    command = ("backfill", "extract", "--from", "2024-03-30", "--to", "2024-04-02", "--wait")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(hasched, cluster, *command, "--parallelism", "2")
        example.kill_leader_after("transforming .*")
        assert len(example.printed("publishing .*")) < 4, "the work was over before the kill"
        hasched(cluster, *command)
        first.result()
    hasched(cluster, *command)

    nights = ["03-30T01:30", "03-31T01:00", "04-01T00:30", "04-02T00:30"]
    for verb in ("extracting", "transforming", "publishing"):
        assert sorted(example.printed(f"{verb} 2024-(.*):00Z")) == nights


@pytest.mark.long
def test_invoice(cluster, client, example):
    customer = "$(FORMAT); echo `id` 'x\" $HOME *"
    example.apply()
    assert client.runs("invoice") == []
    hasched(cluster, "trigger", "invoice", "--param", f"CUSTOMER={customer}")
    client.trigger("invoice", params={"CUSTOMER": "acme", "FORMAT": "csv"})
    example.kill_leader_after("writing .*")
    for number in (1, 2):
        client.wait("invoice", run=number, followers=True, timeout=90)

    for line in (r"writing a (\w+) for (.*)", r"sending the (\w+) to (.*)"):
        assert sorted(example.printed(line)) == [("csv", "acme"), ("pdf", customer)]


@pytest.mark.long
def test_polling(client, example):
    example.apply()
    example.kill_leader_after("polling .*")
    wait_for(lambda: sum(r.state == "succeeded" for r in client.runs("poll")) >= 2, "two runs", 90)

    times = [run.scheduled_at.timestamp() for run in client.runs("poll")]
    assert times[0] % 5 == 1
    assert times == [times[0] + 5 * steps for steps in range(len(times))]
    number = next(run.number for run in client.runs("poll") if run.state == "succeeded")
    failed, retry = [t for t in client.tasks("poll", run=number) if t.state != "lost"]
    assert (retry.launched_at - failed.ended_at).total_seconds() > 1.99
    wait_for(lambda: "start_deadline" in [r.reason for r in client.runs("oversized")], "a skip")

    wait_for(lambda: "setup" not in [job.name for job in client.jobs()], "setup to expire")
    assert client.apply(example.jobs[-1]).state == "succeeded"
    assert example.printed("setting up") == ["setting up"]


def test_stateful(cluster, client, example):
    example.apply()
    example.assert_reaches("guestbook", "running")

    assert client.stop("guestbook", rank=0).stopped_ranks == [0]
    example.leader.kill()
    wait_for(lambda: client.job("guestbook").counts.stopped, "the rank to stop")
    client.start("guestbook", rank=0)
    example.assert_reaches("guestbook", "running")

    first, second = client.tasks("guestbook")
    assert first.ports == second.ports == client.volumes("guestbook")[0].ports
    book = f"{first.id} was here\n{second.id} was here\n"
    assert page(second.ports["http"]) == book
    assert [(volume / "index.html").read_text() for volume in cluster.mesos.volumes()] == [book]


def test_executor(client, example):
    def received(task):
        return [message.text for message in client.messages(task.id, direction="from_executor")]

    example.apply()
    [tally] = wait_for(lambda: client.tasks("tally"), "the tally's task")
    for number in range(1, 11):
        client.send(tally.id, str(number))
    example.kill_leader_after(r"squaring \d+")
    assert len(example.printed(r"squaring \d+")) < 40, "the work was over before the kill"
    for number in range(11, 21):
        client.send(tally.id, str(number))
    example.assert_reaches("squares", "succeeded")

    assert sorted(map(int, example.printed(r"squaring (\d+)"))) == list(range(40))
    squares = client.tasks("squares")
    assert [received(task) for task in squares] == [[str(rank**2)] for rank in range(40)]
    assert len({task.executor_id for task in squares}) <= 2
    wait_for(lambda: len(received(tally)) >= 20, "every answer")
    assert received(tally) == [f"total {total}" for total in accumulate(range(1, 21))]
