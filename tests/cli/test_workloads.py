"""The commands for each kind of workload, in this process, against a real cluster."""

import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

from hasched import Client
from hasched.cli import main
from hasched.local.loopback import ask
from hasched.local.processes import wait_for
from tests.e2e.clusters import running_cluster, settle

SERVICE = {"kind": "service", "command": "exec sleep 600", "stop_grace": 1}
SHOUT_ONCE = "from hasched.executor import serve; serve(lambda t: t.send(t.receive().upper()))"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    shape = {"agents": 2, "replicas": 1, "serve_args": ["--takeover-after", "60s"]}
    with running_cluster(tmp_path_factory.mktemp("workloads"), **shape) as cluster:
        settle(cluster)
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.urls) as connected:
        yield connected
        for job in connected.jobs():
            connected.stop(job.name)


@pytest.fixture
def hasched(cluster, client):
    def run(*arguments, exit_code=0, stdin=None):
        words = ["--url", cluster.urls[0], *map(str, arguments)]
        env = {"FORCE_COLOR": None}
        result = CliRunner().invoke(main, words, input=stdin, env=env, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def apply(hasched):
    def run(*jobs, flags=(), exit_code=0):
        arguments = ["apply", "-", "--wait", "--timeout", "60s", *flags]
        return hasched(*arguments, stdin=json.dumps(jobs), exit_code=exit_code)

    return run


def batch(name, command="true", **keys):
    return {"name": name, "kind": "batch", "command": command, **keys}


def states(client, job):
    return [run.state for run in client.runs(job)]


@pytest.mark.long
def test_canaries_are_promoted_rolled_back_and_restarted(hasched, apply, client):
    def live(field):
        return [getattr(task, field) for task in client.tasks("web", live=True)]

    web = {
        **SERVICE,
        "name": "web",
        "instances": 2,
        "update": {"canary": 1, "max_surge": 1, "min_ready": "1s"},
    }
    apply(web)
    assert "hasched promote web" in apply(web | {"env": {"A": "b"}}).stderr
    assert "awaiting promotion" in hasched("status", "web").stdout
    hasched("promote", "web", "--wait")
    assert live("version") == [2, 2]
    assert "as version 3" in hasched("rollback", "web", "--wait").stdout
    assert live("version") == [3, 3]
    before = live("id")
    hasched("restart", "web", "--wait")
    assert live("state") == ["running", "running"]
    assert set(live("id")).isdisjoint(before)
    history = hasched("versions", "web").stdout
    assert "  + env.A: b\nVersion 3 (current, stable, 2 live tasks" in history
    assert history.endswith("  The same as version 1.\n  - env.A: b\n")
    assert "Nothing holds it up" in hasched("why", "web").stdout


def test_a_rollback_fails_the_wait_with_its_cause(hasched, apply):
    fragile = {**SERVICE, "name": "fragile"}
    apply(fragile)
    health = {"command": "false", "interval": 0.2}
    sick = fragile | {"health": health, "update": {"deadline": 2, "rollback": True}}
    assert "version 2 was overdue, and has been rolled back" in apply(sick, exit_code=1).stderr
    assert "undoes the overdue version 2" in hasched("status", "fragile").stdout


def test_a_wait_ends_when_the_pipeline_has(apply, client):
    pipeline = (
        batch("extract"),
        batch("load", "sleep 0.5", after=["left", "right"]),
        batch("left", after=["extract"]),
        batch("right", after=["extract"]),
    )
    apply(*pipeline)
    assert states(client, "load") == ["succeeded"]
    apply(*pipeline)
    assert states(client, "load") == ["succeeded"]
    apply(*pipeline, flags=["--rerun"])
    assert [states(client, job["name"]) for job in pipeline] == [["succeeded"] * 2] * 4


def test_a_failure_upstream_is_explained(hasched, apply):
    result = apply(
        batch("first", "echo no disk >&2; exit 3"), batch("second", after=["first"]), exit_code=1
    )
    assert "second run 1: skipped (upstream failed)" in result.stderr
    assert "exit code 3.\n    | no disk\n" in result.stderr
    assert "upstream failed" in hasched("runs", "second").stdout
    assert "upstream failed" in hasched("why", "second").stdout
    assert "in attempt 1: exit code 3" in hasched("why", "first").stdout


def test_a_wait_does_not_hang_on_a_predecessor_that_it_did_not_start(apply, client):
    result = apply(batch("near"), batch("both", after=["near", "far"]))
    assert "both: no run to wait for" in result.stderr
    assert states(client, "both") == []


def test_a_schedule_is_not_waited_for_and_is_backfilled_in_its_zone(hasched, apply):
    schedule = {"cron": "0 0 29 2 *", "timezone": "Asia/Tokyo"}
    assert "next run at" in apply(batch("leap", schedule=schedule)).stdout
    result = hasched("trigger", "leap", "--at", "2024-02-29", "--wait", "--json")
    assert "read in Asia/Tokyo: 2024-02-29T00:00:00+09:00" in result.stderr
    run = json.loads(result.stdout)
    assert (run["state"], run["scheduled_at"]) == ("succeeded", "2024-02-28T15:00:00Z")
    shown = hasched("status", "leap").stdout
    assert "Next run" in shown
    assert "SCHEDULED" in shown


def test_a_trigger_waits_for_its_whole_chain(hasched, apply, client, tmp_path):
    apply(
        batch("fetch", schedule="@yearly"),
        batch("parse", f"cat {tmp_path}/input", after=["fetch"]),
        batch("index", after=["parse"]),
    )
    assert "parse run 1: failed" in hasched("trigger", "fetch", "--wait", exit_code=1).stderr
    (tmp_path / "input").touch()
    hasched("trigger", "parse", "--wait")
    assert states(client, "index") == ["skipped", "succeeded"]
    assert "had ended already (failed)" in hasched("stop", "parse", "--run", 1).stdout
    run = client.wait("fetch", run=client.trigger("fetch").number, followers=True, timeout=60)
    assert [(each.run, each.state) for each in run.followers] == [(3, "succeeded")] * 2


def test_a_wait_for_applied_jobs_fails_while_a_later_job_has_failed(apply):
    apply(batch("later", "false", after=["earlier"]))
    for _ in range(2):
        assert "later run 1: failed" in apply(batch("earlier"), exit_code=1).stderr


def test_a_chain_has_one_zone_and_its_tasks_get_the_date_in_it(hasched, apply, client):
    tell = "echo $HASCHED_SCHEDULED_AT $HASCHED_SCHEDULED_DATE $HASCHED_TIMEZONE"
    berlin = {"cron": "@yearly", "timezone": "Europe/Berlin"}
    apply(batch("dusk", schedule=berlin), batch("dawn", tell, after=["dusk"]))
    hasched("trigger", "dawn", "--at", "2024-03-01 00:30", "--wait")
    assert client.run("dawn", 1).scheduled_at.isoformat() == "2024-02-29T23:30:00+00:00"
    assert "2024-02-29T23:30:00Z 2024-03-01 Europe/Berlin\n" in hasched("logs", "dawn").stdout


def test_a_failed_run_of_a_schedule_is_listed_and_counted(hasched, apply, cluster):
    apply(batch("broken", "false", schedule="@yearly"))
    hasched("trigger", "broken", "--wait", exit_code=1)
    assert "broken" in hasched("jobs", "--state", "failed").stdout
    metrics = ask("GET", f"{cluster.urls[0]}/metrics").text
    assert 'hasched_job_last_run_failed{job_name="broken"} 1.0' in metrics
    assert 'hasched_jobs{state="failed"} 0.0' not in metrics


def test_the_client_waits_for_the_latest_run_even_if_it_is_queued(client):
    client.apply(batch("turns", schedule="@yearly", resources={"cpus": 400}))
    for _ in range(2):
        client.trigger("turns")
    seen = []
    with pytest.raises(TimeoutError):
        client.wait("turns", timeout=0, on_progress=seen.append)
    assert [run.number for run in seen] == [2]


def test_a_needed_service_goes_only_by_force(hasched, client):
    client.apply({**SERVICE, "name": "base"})
    client.apply({**SERVICE, "name": "user", "needs": ["base"]})
    assert "is needed by 'user'" in hasched("delete", "base", exit_code=1).stderr
    hasched("delete", "base", "--force", "--wait")


def test_a_dry_run_shows_the_diff_and_changes_nothing(hasched, client):
    def dry_run(*flags, **keys):
        return hasched("apply", "-", "--dry-run", *flags, stdin=json.dumps(shop | keys)).stdout

    shop = {**SERVICE, "name": "shop", "command": "true\nexec sleep 600"}
    assert "shop: would be created" in dry_run()
    assert client.jobs(q="shop") == []
    client.apply(shop)
    wait_for(lambda: client.tasks("shop"), "a task")
    assert "Dry run: 1 unchanged" in dry_run()
    change = {"command": "true\nexec sleep 60", "instances": 3, "labels": {"team": "a"}}
    assert dry_run(**change).splitlines()[:8] == [
        "shop: would be updated, as version 2",
        "  ~ instances: 1 -> 3",
        "  ~ command:  (restarts tasks)",
        "        true",
        "      - exec sleep 600",
        "      + exec sleep 60",
        "  + labels.team: a",
        "  It would start 2 tasks and restart 1 task.",
    ]
    [plan] = json.loads(dry_run("--json", **change))
    assert (plan["starts"], plan["restarts"], plan["stops"]) == (2, 1, 0)
    assert client.job("shop").version == 1


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("jobs", "cause"),
    [
        ([batch("fine"), {**SERVICE, "name": "third"}], "cannot change its kind"),
        (
            [batch("fine", after=["mid"]), batch("mid", after=["third"])],
            "would wait for each other: mid -> third -> fine -> mid",
        ),
    ],
)
def test_a_refusal_applies_none_of_the_jobs(hasched, client, jobs, cause, flags):
    client.apply(batch("third", after=["fine"]))
    assert cause in hasched("apply", "-", *flags, stdin=json.dumps(jobs), exit_code=1).output
    assert client.jobs(q="fine") == []


def test_a_file_can_turn_a_dependency_round(hasched, client):
    hen, egg = ({**SERVICE, "name": name, "instances": 0} for name in ("hen", "egg"))
    client.apply(hen | {"needs": ["egg"]})
    file = json.dumps([hen, egg | {"needs": ["hen"]}])
    assert "only once" in hasched("apply", "-", "--dry-run", stdin=file).stdout
    hasched("apply", "-", stdin=file)
    assert client.job("egg").spec["needs"]


def test_dependencies_that_cannot_be_met_are_warned_of(hasched, client):
    client.apply({**SERVICE, "name": "server", "instances": 0})
    needy = {**SERVICE, "name": "needy", "needs": ["chore", "server", "nobody"]}
    jobs = [batch("chore", after=["server", "nothing"]), needy]
    warnings = hasched("apply", "-", stdin=json.dumps(jobs)).stderr.splitlines()
    assert [warning.split(",")[:2] for warning in warnings] == [
        ["Warning: chore runs after server", " a service"],
        ["Warning: chore runs after nothing", " which neither exists nor is in the files."],
        ["Warning: needy needs chore", " a batch job"],
        ["Warning: needy needs nobody", " which neither exists nor is in the files."],
    ]


def test_jobs_are_searched_and_a_queued_run_says_so(hasched, client):
    def names(*words):
        return [job["name"] for job in json.loads(hasched("jobs", *words, "--json").stdout)]

    client.apply(batch("pick-a", "sleep 600", schedule={"cron": "0 0 29 2 *"}, labels={"t": "x"}))
    client.apply({**SERVICE, "name": "pick-b", "instances": 0, "labels": {"t": "y"}})
    assert names("PICK") == names("--label", "t") == ["pick-a", "pick-b"]
    assert names("pick", "--state", "scheduled") == names("--label", "t=x") == ["pick-a"]
    assert names("pick", "--kind", "service") == ["pick-b"]
    assert "No job matches" in hasched("jobs", "--label", "t=").stderr
    assert "run 1 started" in hasched("trigger", "pick-a").stdout
    assert "run 2 queued behind run 1" in hasched("trigger", "pick-a").stdout


def test_the_tail_of_a_long_log(hasched, client):
    client.apply(batch("chatty", "seq -f '%g é' 30000; printf end"))
    client.wait("chatty", timeout=60)
    whole = hasched("logs", "chatty").stdout.splitlines(keepends=True)
    assert len(whole) > 30_000
    for lines in (1, 3, 20_000, 99_999):
        assert hasched("logs", "chatty", "--tail", lines).stdout == "".join(whole[-lines:])
    assert hasched("logs", "chatty", "-n", 0, "-f").stdout == ""
    assert "None match" in hasched("status", "chatty", "--state", "failed").stdout


def test_a_gang_knows_its_hosts(hasched):
    shown = hasched("run", "--gang", "-n", 2, "--json", "echo hosts $HASCHED_HOSTS").stdout
    texts = [json.loads(line)["text"] for line in shown.splitlines()]
    assert [text.count(",") for text in texts if "hosts " in text] == [1, 1]


def test_a_job_that_fits_nowhere_gets_the_funnel(hasched, client):
    client.apply(batch("huge", resources={"cpus": 99}))
    wait_for(lambda: [w for w in client.job("huge").waiting if w.agents == 2], "both offers")
    assert "cpus 2 0 needs 99" in " ".join(hasched("why", "huge").stdout.split())
    late = hasched("run", "--cpus", 99, "--timeout", "2s", "true", exit_code=1)
    assert "short of cpus" in late.stderr.splitlines()[-1]


def test_messages_are_sent_and_followed_to_the_tasks_end(hasched, client):
    executor = {"command": [sys.executable, "-c", SHOUT_ONCE]}
    client.apply({"name": "shout", "kind": "batch", "executor": executor})
    [task] = wait_for(lambda: client.tasks("shout"), "a task")
    assert "is delivered" in hasched("send", task.id, "--wait", stdin="hello").stdout
    assert hasched("messages", task.id, "-f").stdout == "1 > hello\n2 < HELLO\n"
    assert "has ended" in hasched("send", task.id, "more", exit_code=1).stderr


def test_volumes_go_only_when_purged(hasched, apply, client):
    apply({**SERVICE, "name": "db", "instances": 2, "volumes": [{"path": "data", "size": 8}]})
    assert "volumes are kept" in hasched("delete", "db", "--wait").stdout
    first, second = client.volumes("db")
    assert "data=8MiB" in hasched("volumes", "db").stdout
    hasched("volumes", "purge", first.id, "--wait")
    assert client.volumes("db") == [second]
    assert "destroying 1 volume" in hasched("delete", "db", "--purge", "--wait").stdout
    assert client.volumes("db") == []


def test_a_purge_asks_on_a_terminal(apply, client, cluster):
    def purge(answer, *flags):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = [sys.executable, "-m", "hasched", "--url", cluster.urls[0], "delete", "safe"]
        result = subprocess.run([*command, "--purge", *flags], stdin=terminal, capture_output=True)
        os.close(keyboard)
        os.close(terminal)
        return result.returncode, b"Destroy 1 volume of safe" in result.stderr

    apply({**SERVICE, "name": "safe", "volumes": [{"path": "data", "size": 8}]})
    assert purge(b"n\n") == (1, True)
    assert (client.job("safe").deleting, client.volumes("safe")[0].state) == (False, "in_use")
    assert purge(b"n\n", "--yes", "--wait") == (0, False)
    assert client.volumes("safe") == []


def test_a_drain_moves_a_service(hasched, apply, client):
    apply({**SERVICE, "name": "mover"})
    [task] = client.tasks("mover")
    assert "1 service task will move" in hasched("drain", task.host, "--wait").stdout
    assert client.task(task.id).ended_at
    assert "Drained hosts" in hasched("cluster").stdout
    assert "takes tasks again" in hasched("undrain", task.host).stdout
    assert "typo" in hasched("drain", "no-such-host").stderr
    hasched("undrain", "no-such-host")
    assert json.loads(hasched("cluster", "--json").stdout)["drains"] == []


def test_a_teardown_ends_halted_and_lists_what_stays(hasched, apply, client):
    apply({**SERVICE, "name": "kept", "volumes": [{"path": "data", "size": 8}]})
    [volume] = client.volumes("kept")
    client.apply(batch("last", "sleep 1"))
    wait_for(lambda: client.tasks("last"), "a task")
    hasched("pause", "--wait")
    assert [task.state for task in client.tasks("last")] == ["succeeded"]

    assert volume.id in hasched("framework", "teardown", stdin="y\n").stdout
    assert "torn down" in client.cluster().halted
    assert client.tasks("kept", live=True) == []
    hasched("framework", "reset", "--yes")
    hasched("resume")
