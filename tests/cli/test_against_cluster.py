"""Every command as a real process, against real replicas, ZooKeeper and tasks."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from hasched import Client, Job, NotFound
from hasched.local.processes import wait_for
from tests.cli.bash import completed
from tests.e2e.clusters import running_cluster

EXAMPLES = Path(__file__).parents[2] / "examples"


def heed_ctrl_c():
    """A shell's background job, which a test run may be, passes on that SIGINT is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Shell:
    def __init__(self, urls):
        self.env = os.environ | {"HASCHED_URL": ",".join(urls)}

    @contextmanager
    def background(self, *arguments):
        command = [sys.executable, "-m", "hasched", *map(str, arguments)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, env=self.env, stdout=pipe, stderr=pipe, text=True, preexec_fn=heed_ctrl_c
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, *arguments, exit_code=0):
        with self.background(*arguments) as process:
            stdout, stderr = process.communicate(timeout=60)
        assert process.returncode == exit_code, stdout + stderr
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), agents=1) as cluster:
        yield cluster


@pytest.fixture
def hasched(cluster):
    return Shell(cluster.urls)


@pytest.fixture
def client(cluster):
    with Client(cluster.urls) as connected:
        yield connected


def test_the_life_of_a_service(hasched, client):
    assert "web: created" in hasched("apply", EXAMPLES / "web.yaml", "--wait").stdout
    assert "2/2 running" in hasched("jobs").stdout
    first, second = client.tasks("web", live=True)
    shown = hasched("status", "web").stdout
    assert first.id in shown
    assert f"http={second.ports['http']}" in shown

    assert hasched.json("scale", "web", 1, "--wait")["counts"]["running"] == 1
    assert hasched.json("kill", first.id)["stop_reason"]
    assert hasched.json("stop", "web")["state"] == "stopped"
    stays = hasched("apply", EXAMPLES / "web.yaml", "--wait", exit_code=1)
    assert "hasched start web" in stays.stderr
    hasched("start", "web")
    assert client.wait("web", timeout=60).counts.running == 2

    hasched("delete", "web", "--wait")
    with pytest.raises(NotFound):
        client.job("web")


def test_the_runs_of_a_batch_job(hasched):
    [applied] = hasched.json("apply", EXAMPLES / "ranks.yaml", "--wait")
    assert (applied["change"], applied["state"]) == ("created", "succeeded")
    lines = [line.split() for line in hasched("logs", "ranks").stdout.splitlines() if "sum" in line]
    assert [prefix for prefix, _, _ in lines] == [f"[{rank}]" for rank in range(6)]
    assert sum(int(share) for _, _, share in lines) == sum(range(1_000_000))

    assert "run 2 started" in hasched("apply", EXAMPLES / "ranks.yaml", "--rerun").stdout
    assert hasched.json("trigger", "ranks", "--wait")["state"] == "succeeded"
    assert [run["number"] for run in hasched.json("status", "ranks")["runs"]] == [1, 2, 3]


def test_run_shows_each_ranks_output(hasched):
    result = hasched("run", "-n", 2, "--env", "A=b=c", "--", "echo $A $HASCHED_RANK; echo oops >&2")
    assert {"[0] b=c 0", "[1] b=c 1"} <= set(result.stdout.splitlines())
    assert "[1] oops" in result.stderr


def test_run_of_several_arguments_uses_no_shell(hasched):
    assert "$HOME; 0\n" in hasched("run", "echo", "$HOME;", "$(HASCHED_RANK)").stdout


def test_run_says_why_it_failed(hasched):
    result = hasched("run", "--retries", 1, "echo try $HASCHED_ATTEMPT; exit 3", exit_code=1)
    assert [line for line in result.stdout.splitlines() if "try" in line] == ["try 1", "try 2"]
    assert "exit code 3" in result.stderr


def test_run_passes_bytes_on_and_fails_if_its_output_is_gone(invoke, cluster, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    run = ("--url", ",".join(cluster.urls), "run")
    assert b"a\xffb\n" in invoke(*run, r"printf 'a\377b\n'").stdout_bytes
    result = invoke(*run, "rm stdout; echo unseen")
    assert result.exit_code == 1
    assert "succeeded, but some of its output could not be read" in result.stderr


def test_logs_status_and_why_take_a_tasks_id(invoke, cluster, client):
    def hasched(*words):
        return invoke("--url", ",".join(cluster.urls), *words)

    script = 'echo "try $HASCHED_ATTEMPT"; [ $HASCHED_ATTEMPT = 2 ] || exit 3'
    client.apply(Job(name="twice", kind="batch", command=script, retries=1))
    assert client.wait("twice", timeout=60).state == "succeeded"
    first, second = (task.id for task in client.tasks("twice"))
    for flags in ([], ["-f"]):
        result = hasched("logs", first, *flags)
        assert result.exit_code == 0
        assert [line for line in result.stdout.splitlines() if "try" in line] == ["try 1"]
    shown = hasched("status", first).stdout
    assert (first in shown, "exit code 3" in shown, second in shown) == (True, True, False)
    assert [t["id"] for t in json.loads(hasched("status", first, "--json").stdout)["tasks"]] == [
        first
    ]
    assert hasched("why", first).stdout.startswith(f"{first}: failed (exit code 3)\n")
    assert json.loads(hasched("why", second, "--json").stdout)["task"]["state"] == "succeeded"
    assert hasched("logs", first, "--rank", 0).exit_code == 2
    assert "no job named 'thrice'; no task" in hasched("status", "thrice").stderr
    for command in ("runs", "versions", "stop", "trigger", "restart", "delete"):
        result = hasched(command, first)
        assert result.exit_code == 1
        assert "is a task, not a job; its job is 'twice'" in result.stderr
    for command in ("kill", "abandon", "messages"):
        assert "is a job, not a task" in hasched(command, "twice").stderr


def test_following_goes_on_when_a_task_truncates_its_output(hasched, client, tmp_path):
    def then(gate, text):
        return f"until [ -e {tmp_path / gate} ]; do sleep 0.1; done; echo {text} > stdout"

    script = f"echo the first; {then('a', 'less')}; {then('b', 'much more than before')}"
    client.apply(Job(name="rotating", kind="batch", command=script))
    with hasched.background("logs", "rotating", "-f", "--timeout", "30s") as process:
        assert "the first\n" in process.stdout
        (tmp_path / "a").touch()
        assert process.stdout.readline() == "less\n"
        (tmp_path / "b").touch()
        assert process.stdout.readline() == "much more than before\n"
        assert process.wait(60) == 0


def test_ctrl_c_stops_the_job_of_run(hasched, client):
    with hasched.background("run", "--name", "endless", "echo begun; exec sleep 600") as process:
        assert "begun\n" in process.stdout
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
    assert client.wait("endless", timeout=60).state == "stopped"
    assert "already a job" in hasched("run", "--name", "endless", "true", exit_code=1).stderr


def test_a_handover_goes_to_the_named_standby(hasched, client):
    standby = next(r.name for r in client.cluster().replicas if r.role == "standby")
    assert f"{standby} leads" in hasched("handover", "--to", standby).stdout
    assert f"{standby} leads already" in hasched("handover", "--to", standby).stdout


def test_a_replica_that_has_just_handed_over_can_be_handed_back_to(client):
    for _ in range(3):
        previous = client.handover().previous
        assert client.handover(to=previous).leader == previous


def test_bash_completes_names_from_the_cluster(cluster, client, replicas):
    client.apply(Job(name="tabbed", kind="service", command="exec sleep 600", stop_grace=1))
    [task] = wait_for(lambda: client.tasks("tabbed"), "a task")
    url = f"--url {cluster.urls[0]}"
    lines = {
        f"hasched {url} status tab": "bed",
        f"hasched kill {url} tab": task.id[3:],
        f"hasched drain {url} {task.host[:3]}": task.host[3:],
        f"hasched handover {url} --to=r": "eplica-",
    }
    assert completed(*lines, url=replicas.dead()) == [line + end for line, end in lines.items()]
    client.delete("tabbed")


def test_a_pause_is_obvious_and_a_wait_times_out(hasched, client):
    hasched("pause")
    try:
        assert "paused" in hasched("cluster").stdout.splitlines()[0]
        client.apply(Job(name="held", kind="batch", command="true"))
        result = hasched("trigger", "held", "--wait", "--timeout", "1s", exit_code=1)
        assert "hasched resume" in result.stderr
        assert "timed out after 1s" in result.stderr
        hasched("stop", "held", "--run", 2)
    finally:
        hasched("resume")
    assert [client.wait("held", run=n, timeout=60).state for n in (1, 2)] == [
        "succeeded",
        "stopped",
    ]


def test_a_sound_cluster_has_nothing_to_recover_from(hasched):
    assert hasched.json("strays") == []
    assert "no-such-task" in hasched("abandon", "no-such-task", exit_code=1).stderr
    assert "not removed" in hasched("framework", "reset", "--yes", exit_code=1).stderr


def test_waiting_and_following_ride_through_the_leaders_death(hasched, cluster, client, tmp_path):
    """Last, since the replica stays dead."""
    gate, file = tmp_path / "gate", tmp_path / "gated.json"
    script = f"echo before; until [ -e {gate} ]; do sleep 0.1; done; echo after"
    file.write_text(json.dumps({"name": "gated", "kind": "batch", "command": script}))
    leader = cluster.leader()
    hasched.env["HASCHED_URL"] = ",".join([leader.url, *cluster.urls])  # so that it is in use
    with ExitStack() as stack:
        running = stack.enter_context(hasched.background("run", script))
        waiting = stack.enter_context(hasched.background("apply", file, "--wait"))
        assert "gated run 1: " in waiting.stderr.readline()
        following = stack.enter_context(hasched.background("logs", "gated", "-f"))
        for process in (running, following):
            assert "before\n" in process.stdout
        leader.kill()
        gate.touch()
        assert [process.stdout.read() for process in (running, following)] == ["after\n"] * 2
        assert "gated run 1: succeeded" in waiting.stderr.read()
        assert [process.wait(60) for process in (running, waiting, following)] == [0, 0, 0]
    assert client.cluster().leader != leader.name
    assert f"{leader.name} led until" in hasched("cluster").stderr
