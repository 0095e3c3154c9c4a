"""How the commands show states that are hard to bring about in a real cluster."""

import io
import json
import re
from itertools import accumulate

import pytest

from hasched import Client
from hasched.cli.tasks.output_copier import OutputCopier
from hasched.documents import TaskStatus
from tests.client.scripted import COUNTS, TIME, cluster, job, message, output, problem, run, task

UNRULY = "[red]x[/red] :smile: \x1b[2J\x9b\nend"
SPELT_OUT = r"[red]x[/red] :smile: \x1b[2J\x9b\nend"


class Pipe(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO())


class Terminal(Pipe):
    def isatty(self):
        return True


def routes(*tasks, the_job=None, the_cluster=None):
    return {
        "/v1/jobs/web": [the_job or job()],
        "/v1/jobs/web/tasks": [{"tasks": list(tasks), "next": None}],
        "/v1/cluster": [the_cluster or cluster()],
    }


def pieces(*texts):
    return output(*accumulate(texts))


@pytest.mark.parametrize("command", [["cluster"], ["status", "web"]])
@pytest.mark.parametrize(
    ("trouble", "alert"),
    [
        ({"paused": True}, "hasched resume"),
        ({"halted": "it was removed", "subscribed": False}, "halted: it was removed"),
        ({"subscribed": False, "mesos_error": "refused"}, "nothing is launched: refused"),
        ({"strays": 2}, "2 tasks with no record"),
        ({"leader": None}, "No replica leads"),
        ({"zookeeper": False}, "may be stale"),
    ],
)
def test_trouble_is_the_first_line(invoke, replicas, command, trouble, alert):
    server = replicas.answering(routes=routes(the_cluster=cluster(**trouble)))
    assert alert in invoke(*command, server=server).stdout.splitlines()[0]


def test_status_keeps_text_as_text_and_ids_whole(invoke, replicas):
    long_id = "t" * 300
    faulty = job(fault=UNRULY, spec={"labels": {"note": UNRULY}})
    failed = task(id=long_id, state="failed", message=UNRULY)
    server = replicas.answering(routes=routes(failed, the_job=faulty))
    shown = invoke("status", "web", server=server).stdout
    assert shown.count(SPELT_OUT) == 3
    assert "\x1b" not in shown
    header, row = shown.splitlines()[-2:]
    assert row.startswith(long_id)
    assert header.index("STATE") == row.index("failed")


def test_status_of_a_large_job_shows_the_trouble(invoke, replicas):
    tasks = [task(id=f"t{rank}", rank=rank) for rank in range(99)]
    adrift = task(id="t99", rank=99, state="unreachable")
    shown = invoke("status", "web", server=replicas.answering(routes=routes(*tasks, adrift))).stdout
    assert "25 of 100" in shown
    assert "unreachable" in shown.splitlines()[-1]


def test_status_of_a_huge_job_reads_a_sample_and_finds_the_trouble(invoke, replicas):
    first = [task(id=f"t{rank}", rank=rank) for rank in range(500)]
    adrift = task(id="far", rank=77_777, state="unreachable")
    pages = [{"tasks": first, "next": "more", "total": 100_000}]
    pages += [{"tasks": tasks, "next": None} for tasks in ([adrift], [])]
    server = replicas.answering(routes=routes() | {"/v1/jobs/web/tasks": pages})
    shown = invoke("status", "web", server=server).stdout
    assert "25 of 100,000" in shown
    assert shown.splitlines()[-1].startswith("far ")
    assert not any("cursor" in request.line for request in server.received)


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", [["succeeded", "-", "10m"], ["succeeded", "9m", "5m"], ["running", "13m", "-"]]),
        ("allow", [["succeeded", "10m"], ["succeeded", "14m"], ["running", "-"]]),
    ],
)
def test_a_runs_time_in_the_queue_is_not_what_it_took(invoke, replicas, overlap, expected):
    def at(minute):
        return minute and f"2020-01-01T00:{minute:02}:00Z"

    lives = [("succeeded", 1, 11), ("succeeded", 2, 16), ("running", 3, None), ("pending", 4, None)]
    runs = [run(state=s, started_at=at(start), ended_at=at(end)) for s, start, end in lives]
    script = routes(the_job=job(spec={"schedule": {"overlap": overlap}}))
    server = replicas.answering({"runs": runs, "next": None}, routes=script)
    *rows, last = [
        re.split(" {2,}", row) for row in invoke("runs", "web", server=server).stdout.splitlines()
    ]
    assert [[row[2], *row[4:-1]] for row in rows[1:]] == expected
    assert last[2] == ("queued" if overlap == "skip" else "pending")


@pytest.mark.parametrize(
    ("time", "exit_code", "remark"),
    [
        ("2024-03-31 02:30", 2, "there was no 2024-03-31 02:30 in Europe/Berlin"),
        ("2024-10-27 02:30", 0, "The second was 2024-10-27T02:30:00+01:00"),
    ],
)
def test_a_time_at_a_clock_change(invoke, replicas, time, exit_code, remark):
    script = routes(the_job=job(spec={"schedule": {"timezone": "Europe/Berlin"}}))
    server = replicas.answering(run(), routes=script)
    result = invoke("trigger", "web", "--at", time, server=server)
    assert (result.exit_code, remark in result.stderr) == (exit_code, True)
    sent = [request.body for request in server.received if request.body]
    assert sent == ([] if exit_code else [{"at": "2024-10-27T00:30:00+00:00"}])


def test_logs_prefers_the_task_that_outlived_its_replacement(invoke, replicas):
    tasks = task(), task(id="t1", attempt=2, state="failed", ended_at=TIME)
    server = replicas.answering(routes=routes(*tasks) | {"/v1/tasks/t0/output": pieces("serving")})
    assert invoke("logs", "web", server=server).stdout == "serving"


def test_a_wait_that_begins_in_an_outage_says_so_and_goes_on(invoke, replicas, monkeypatch):
    monkeypatch.setattr("hasched.cli.waiting.TURN_SECONDS", 0.1)
    script = batch_routes(run(state="succeeded"))
    script["/v1/jobs/web"].insert(0, problem(503, headers={"Retry-After": "9"}))
    server = replicas.answering(run(), routes=script)
    result = invoke("trigger", "web", "--wait", "--json", server=server)
    assert result.exit_code == 0
    assert "no leader answers; still trying" in result.stderr


def test_an_error_from_the_server_stays_text(invoke, replicas):
    result = invoke("kill", "t0", server=replicas.answering(problem(404, "no \x1b[2J")))
    assert (result.exit_code, result.stderr) == (1, "Error: no \\x1b[2J\n")


@pytest.mark.parametrize(
    ("target", "layout", "expected"),
    [
        (Pipe, "plain", "one\n\x1b[2Jtwo"),
        (Terminal, "plain", "one\n\\x1b[2Jtwo"),
        (Terminal, "ranks", "[0] one\n[0] \\x1b[2Jtwo\n"),
    ],
)
def test_task_output_is_raw_only_in_a_pipe(replicas, target, layout, expected):
    client = Client(replicas.answering(*pieces("o", "ne\n\x1b", "[2Jtwo")).url)
    screen = target()
    OutputCopier(client, {"stdout": screen}, layout).copy([TaskStatus(**task())], last_time=True)
    assert screen.buffer.getvalue().decode() == expected


def test_logs_shows_what_it_can_and_fails_for_the_rest(invoke, replicas):
    tasks = task(id="t0", ended_at=TIME), task(id="t1", rank=1)
    files = {
        "/v1/tasks/t0/output": [problem(502, "no agent")],
        "/v1/tasks/t1/output": pieces("hi"),
    }
    script = routes(*tasks, the_job=job(spec={"instances": 2})) | files
    result = invoke("logs", "web", server=replicas.answering(routes=script))
    assert (result.exit_code, result.stdout) == (1, "[1] hi\n")
    assert result.stderr == "Cannot read the output of t0: no agent\n"


def test_a_wait_goes_on_until_a_services_tasks_stay_up(invoke, replicas):
    lists = [{"tasks": [task(id=task_id)], "next": None} for task_id in ("crashes", "stays")]
    script = routes(the_job=job(change="created")) | {"/v1/jobs/web/tasks": lists}
    server = replicas.answering(routes=script)
    file = "{name: web, kind: service, command: serve}"
    result = invoke("apply", "-", "--wait", server=server, stdin=file)
    assert result.exit_code == 0
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["running", "not", "running"]


@pytest.mark.parametrize(
    ("reply", "exit_code", "requests"), [("n\n", 1, 0), ("", 1, 0), ("y\n", 0, 1)]
)
def test_a_framework_reset_asks_first(invoke, replicas, reply, exit_code, requests):
    server = replicas.answering({"paused": True, "framework_id": "f2"})
    result = invoke("framework", "reset", server=server, stdin=reply)
    assert (result.exit_code, len(server.received)) == (exit_code, requests)


ONE_WAITS = COUNTS | {"waiting": 1}
NO_ROOM = {"reason": "no_room", "detail": "3 short of mem"}
EXPLANATION = {
    "job": "web", "state": "pending", "summary": "", "notes": [], "waiting": [], "failures": [],
    "more_failures": 0, "next_step": None,
}  # fmt: skip
BATCH_FILE = "{name: web, kind: batch, command: x}"


def batch_routes(the_run, *tasks, **changes):
    return routes(*tasks, the_job=job(kind="batch", run=1, **changes)) | {
        "/v1/jobs": [{"jobs": [job(kind="batch", run=1, **changes)], "next": None}],
        "/v1/jobs/web/runs": [{"runs": [the_run], "next": None}],
        "/v1/jobs/web/runs/1": [the_run],
    }


@pytest.mark.parametrize(
    "command", [["status", "web"], ["scale", "web", 1, "--wait", "--timeout", "1s"]]
)
def test_waiting_ranks_are_explained(invoke, replicas, command):
    pending = job(state="pending", counts=ONE_WAITS, waiting=[NO_ROOM])
    server = replicas.answering(pending, routes=routes(the_job=pending))
    assert "3 short of mem" in invoke(*command, server=server).output


def test_a_run_is_not_explained_by_another_runs_wait(invoke, replicas):
    waits = [NO_ROOM | {"run": 2}, {"reason": "queued", "detail": "its turn", "run": 1}]
    server = replicas.answering(run(), routes=batch_routes(run(), waiting=waits))
    shown = invoke("trigger", "web", "--wait", "--timeout", "1s", server=server).stderr
    assert "its turn" in shown.splitlines()[0]
    assert "short of mem" not in shown


@pytest.fixture
def invoke_run(invoke, replicas, monkeypatch):
    """`hasched run` of a job named web, which does not exist at first."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_against(script, *flags):
        script["/v1/jobs/web"].insert(0, problem(404))
        server = replicas.answering(job(), routes=script)
        return invoke("run", "--name", "web", *flags, "x", server=server)

    return run_against


def test_the_summary_of_run_starts_its_own_line(invoke_run):
    script = batch_routes(run(state="failed"), task(ended_at=TIME), change="created")
    files = {"stdout": output("unfinished")[0], "stderr": output("")[0]}
    result = invoke_run(script | {"/v1/tasks/t0/output": [lambda q: files[q["stream"]](q)]})
    assert result.stdout == "unfinished"
    assert result.stderr.startswith("\nweb run 1: failed")


@pytest.mark.parametrize(
    ("stopped", "state", "advice"), [(True, "stopped", "start web"), (False, "idle", "trigger web")]
)
def test_a_stopped_job_differs_from_a_stopped_run(invoke, replicas, stopped, state, advice):
    script = batch_routes(run(state="stopped"), state="stopped", stopped=stopped)
    server = replicas.answering(routes=script)
    assert state in invoke("jobs", server=server).stdout.split()
    assert advice in invoke("status", "web", server=server).stdout


def test_apply_does_not_blame_a_new_version_for_an_old_run(invoke, replicas):
    script = batch_routes(run(state="failed"), version=2, change="updated", stopped=True)
    server = replicas.answering(routes=script)
    result = invoke("apply", "-", "--wait", server=server, stdin=BATCH_FILE)
    assert "was of version 1; version 2 has not run" in result.stderr
    assert "`hasched start web` is needed before --rerun" in result.stdout


@pytest.mark.parametrize(("flags", "shown"), [([], "kept"), (["--rank", 1], "gone")])
def test_logs_shows_a_rank_scaled_away_only_when_asked(invoke, replicas, flags, shown):
    tasks = [task(id="t0"), task(id="t1", rank=1, ended_at=TIME)]
    files = {"/v1/tasks/t0/output": pieces("kept"), "/v1/tasks/t1/output": pieces("gone")}
    scaled = job(instances=1, spec={"instances": 2})
    script = routes(*(tasks[1:] if flags else tasks), the_job=scaled)
    server = replicas.answering(routes=script | files)
    assert invoke("logs", "web", *flags, server=server).stdout == shown


def test_a_negative_size_is_not_taken_for_an_option(invoke):
    result = invoke("scale", "web", -1)
    assert result.exit_code == 2
    assert "cannot be negative" in result.stderr


@pytest.mark.parametrize("command", ["status", "logs", "why"])
def test_a_strays_id_is_named_as_such(invoke, replicas, command):
    page = {"strays": [{"id": "t9", "agent_id": "a1"}], "next": None}
    result = invoke(command, "t9", server=replicas.answering(routes={"/v1/strays": [page]}))
    assert (result.exit_code, "t9 is a stray" in result.stderr) == (1, True)


def test_kill_of_a_job_points_to_stop(invoke, replicas):
    result = invoke("kill", "web", server=replicas.answering(routes=routes()))
    assert "`hasched stop web`" in result.stderr


def test_status_says_what_to_do_about_an_unreachable_task(invoke, replicas):
    server = replicas.answering(routes=routes(task(state="unreachable")))
    assert "`hasched abandon t0`" in invoke("status", "web", server=server).stdout


def rollout(state, **changes):
    return {
        "state": state, "updated": 0, "canaries": 0, "stable_version": 1, "deadline_at": None,
        "undoes": None, "automatic": False,
    } | changes  # fmt: skip


def test_an_overdue_rollout_fails_a_wait_with_its_cause(invoke, replicas):
    overdue = job(state="updating", rollout=rollout("overdue"), waiting=[NO_ROOM])
    explanation = EXPLANATION | {"waiting": [NO_ROOM | {"next_step": "Ask for less."}]}
    script = routes(the_job=overdue) | {"/v1/jobs/web/why": [explanation]}
    server = replicas.answering(job(), routes=script)
    result = invoke("restart", "web", "--wait", server=server)
    assert result.exit_code == 1
    assert result.stderr.endswith("overdue.\n  Waiting: 3 short of mem.\n  Next: Ask for less.\n")


def test_a_wait_shows_once_why_tasks_keep_failing(invoke, replicas, monkeypatch):
    monkeypatch.setattr("hasched.cli.waiting.FIRST_INTERVAL_SECONDS", 0)
    crashing = job(state="pending", waiting=[{"reason": "backoff", "detail": "tried again soon"}])
    failure = {"task": task(), "detail": "exit code 1", "stderr": "no disk", "next_step": ""}
    script = routes() | {
        "/v1/jobs/web": [crashing, crashing, job()],
        "/v1/jobs/web/why": [EXPLANATION | {"failures": [failure]}],
    }
    result = invoke("restart", "web", "--wait", server=replicas.answering(job(), routes=script))
    assert result.exit_code == 0
    assert result.stderr.count("  Failed: exit code 1.\n    | no disk\n") == 1


def test_status_shows_health_and_the_rollout(invoke, replicas):
    counts = COUNTS | {"wanted": 2, "running": 2, "ready": 1}
    updating = job(state="updating", counts=counts, rollout=rollout("rolling", updated=1))
    tasks = task(healthy=True), task(id="t1", rank=1, healthy=False)
    server = replicas.answering(routes=routes(*tasks, the_job=updating))
    shown = invoke("status", "web", server=server).stdout
    assert "2/2 running, 1 not ready" in shown
    assert "rolling, 1/2 updated, stable version 1" in shown
    assert [row.split()[5] for row in shown.splitlines()[-3:]] == ["HEALTH", "passing", "failing"]


def test_a_pause_waits_for_running_tasks_and_names_unreachable_ones(invoke, replicas):
    adrift = task(id="t1", state="unreachable")
    lists = [{"tasks": tasks, "next": None} for tasks in ([task(), adrift], [adrift])]
    script = batch_routes(run()) | {"/v1/jobs/web/tasks": lists}
    server = replicas.answering({"paused": True, "framework_id": "f1"}, routes=script)
    result = invoke("pause", "--wait", server=server)
    assert result.exit_code == 0
    assert sum("/tasks" in request.line for request in server.received) == 2
    assert "t1 on h1 is unreachable" in result.stderr


def test_a_message_that_was_never_confirmed_fails_a_wait(invoke, replicas):
    answers = message(), {"messages": [message(state="unconfirmed")], "next": None}
    result = invoke("send", "t0", "--wait", server=replicas.answering(*answers), stdin="hi")
    assert result.exit_code == 1
    assert "without confirming" in result.stderr


def test_messages_stay_text(invoke, replicas):
    reply = message(id=2, direction="from_executor", state="delivered", text=UNRULY)
    page = {"messages": [message(text=None, data_base64="/w=="), reply], "next": None}
    shown = invoke("messages", "t0", server=replicas.answering(page)).stdout
    assert shown == f"1 > (pending) (base64) /w==\n2 < {SPELT_OUT}\n"


def test_cluster_needs_no_leader(invoke, replicas):
    server = replicas.answering(routes=routes(the_cluster=cluster(leader=None)))
    assert json.loads(invoke("cluster", "--json", server=server).stdout)["drains"] is None
    assert [request.line for request in server.received] == ["GET /v1/cluster"]


@pytest.mark.parametrize("reply", ["n\n", ""])
def test_a_teardown_asks_first(invoke, replicas, reply):
    server = replicas.answering()
    assert invoke("framework", "teardown", server=server, stdin=reply).exit_code == 1
    assert server.received == []


def test_a_chosen_namespace_does_not_narrow_what_a_pause_waits_for(invoke, replicas, monkeypatch):
    monkeypatch.setenv("HASCHED_NAMESPACE", "shop")
    lost = task(id="old", state="unreachable", namespace="labs")
    routes = {
        "/v1/cluster/pause": [{"paused": True, "halted": None, "framework_id": "f1"}],
        "/v1/jobs": [
            {"jobs": [job(kind="batch"), job(kind="batch", namespace="labs")], "next": None}
        ],
        "/v1/jobs/web/tasks": [{"tasks": [], "next": None}],
        "/v1/jobs/web%40labs/tasks": [{"tasks": [lost], "next": None}],
    }
    server = replicas.answering(cluster(), routes=routes)
    assert "old on h1 is unreachable" in invoke("pause", "--wait", server=server).stderr
    assert not [each.line for each in server.received if "shop" in each.line]
