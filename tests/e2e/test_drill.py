"""`hasched drill` passes on a sound cluster, fails when it should, and leaves nothing behind."""

import json
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner

from hasched import Client, HaschedError
from hasched.cli import main
from hasched.cli.drill import runner as drill_runner
from hasched.local.processes import is_running, wait_for
from tests.e2e.clusters import settle, view


@pytest.fixture
def drill(cluster, client):
    def run(*arguments, url=None):
        words = ["drill", "--url", url or ",".join(cluster.urls), *arguments]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert client.jobs() == []
        return result

    return run


def long_tasks(client):
    [job] = [job.name for job in client.jobs() if job.name.endswith("-long")]
    return client.tasks(job)


def test_it_passes_when_the_only_replica_that_it_was_told_of_is_killed(cluster, drill, tmp_path):
    old, told = settle(cluster), tmp_path / "told"
    names = "HASCHED_LEADER_NAME HASCHED_LEADER_URL HASCHED_LEADER_HOST"
    command = f"printenv {names} > {shlex.quote(str(told))}; kill -9 {old.pid}"

    result = drill("--json", "--fault-command", command, url=old.url)

    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], report["evidence"]) == (0, True, "output")
    assert (report["previous"], report["leader"]) == (old.name, cluster.leader().name)
    assert 0 < report["takeover_seconds"] < report["launch_seconds"]
    assert told.read_text().split() == [old.name, old.url, "127.0.0.1"]


@pytest.mark.long
def test_it_notices_harm_that_only_a_task_s_output_shows(client, drill, tmp_path, monkeypatch):
    monkeypatch.setattr(drill_runner, "TICK_TIMEOUT_S", 0.5)
    signs = tmp_path / "begun", tmp_path / "done"
    begun, done = (shlex.quote(str(path)) for path in signs)

    def harm():
        try:
            wait_for(signs[0].exists, "the fault to begin")
            frozen, killed = long_tasks(client)
            said = client.output(frozen.id).text.partition(f"began {frozen.id} ")[2]
            os.kill(int(said.split()[0]), signal.SIGSTOP)
            client.kill(killed.id)
            client.handover()
            return frozen, killed
        finally:
            signs[1].touch()

    with ThreadPoolExecutor(1) as pool:
        harming = pool.submit(harm)
        result = drill("--fault-command", f": > {begun}; until [ -e {done} ]; do sleep 0.05; done")
    frozen, killed = harming.result()

    assert result.exit_code == 1
    assert f"{frozen.id} is recorded as running, but has printed nothing" in result.stdout
    assert f"{killed.id} is killed" in result.stdout
    assert result.stdout.endswith("The drill failed.\n")


def test_it_passes_by_handover_and_says_when_agents_withhold_output(cluster, drill, monkeypatch):
    def refuse(*_, **__):
        raise HaschedError("the agent wants credentials")

    monkeypatch.setattr(Client, "output", refuse)
    old = settle(cluster)

    result = drill()

    assert result.exit_code == 0, result.output
    assert "records alone" in result.stdout
    assert "the agent wants credentials" in result.stdout
    assert result.stdout.endswith("The drill passed.\n")
    assert settle(cluster) is not old


@pytest.mark.parametrize(
    ("command", "complaint"), [("true", "has no successor"), ("exit 3", "exited with 3")]
)
def test_it_fails_if_the_leader_stays(drill, monkeypatch, command, complaint):
    monkeypatch.setattr(drill_runner, "TAKEOVER_TIMEOUT_S", 0.1)

    result = drill("--fault-command", command)

    assert result.exit_code == 1
    assert complaint in result.stderr


def test_it_leaves_a_paused_cluster_alone(cluster, client, drill):
    client.pause()
    before = view(settle(cluster))

    result = drill()

    assert result.exit_code == 1
    assert "not fit for a drill.\nThe cluster is paused" in result.stderr
    assert view(settle(cluster))["epoch"] == before["epoch"]


def test_ctrl_c_deletes_the_jobs_and_ends_the_fault_command(cluster, client, tmp_path):
    note = tmp_path / "pid"
    fault = f"sleep 600 & echo $! > {shlex.quote(str(note))}; wait"
    words = ["drill", "--url", ",".join(cluster.urls), "--fault-command", fault]
    with subprocess.Popen(
        [sys.executable, "-m", "hasched", *words],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with Ctrl-C ignored, and that is inherited.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            pid = wait_for(lambda: note.exists() and note.read_text(), "the fault to begin")
            sleeper = psutil.Process(int(pid))
            assert long_tasks(client)
        finally:
            process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]

    assert process.returncode == 1
    assert "cut short" in said
    assert client.jobs() == []
    assert not is_running(sleeper)
