"""How the commands show states that are hard to bring about in a real cluster."""

import io

import pytest

from hasched import Client
from hasched.cli.task_output import OutputCopier
from hasched.documents import TaskStatus
from tests.client.scripted import TIME, cluster, job, problem, task

UNRULY = "[red]x[/red] :smile: \x1b[2J\x9b\nend"
SPELT_OUT = r"[red]x[/red] :smile: \x1b[2J\x9b\nend"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def routes(*tasks, the_job=None, the_cluster=None):
    return {
        "/v1/jobs/web": [the_job or job()],
        "/v1/jobs/web/tasks": [{"tasks": list(tasks), "next": None}],
        "/v1/cluster": [the_cluster or cluster()],
    }


def pieces(*texts):
    return [{"text": text, "next_offset": 0} for text in (*texts, "")]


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
    server = replicas.answering(routes=routes(*tasks, task(rank=99, state="unreachable")))
    shown = invoke("status", "web", server=server).stdout
    assert "25 of 100" in shown
    assert "unreachable" in shown.splitlines()[-1]


def test_an_error_from_the_server_stays_text(invoke, replicas):
    result = invoke("kill", "t0", server=replicas.answering(problem(404, "no \x1b[2J")))
    assert (result.exit_code, result.stderr) == (1, "Error: no \\x1b[2J\n")


@pytest.mark.parametrize(
    ("target", "layout", "expected"),
    [
        (io.StringIO, "plain", "one\n\x1b[2Jtwo"),
        (Terminal, "plain", "one\n\\x1b[2Jtwo"),
        (Terminal, "ranks", "[0] one\n[0] \\x1b[2Jtwo\n"),
    ],
)
def test_task_output_is_raw_only_in_a_pipe(replicas, target, layout, expected):
    client = Client(replicas.answering(*pieces("o", "ne\n\x1b", "[2Jtwo")).url)
    screen = target()
    OutputCopier(client, {"stdout": screen}, layout).copy([TaskStatus(**task())], last_time=True)
    assert screen.getvalue() == expected


def test_logs_shows_what_it_can_and_fails_for_the_rest(invoke, replicas):
    tasks = task(id="t0", ended_at=TIME), task(id="t1", rank=1)
    output = {
        "/v1/tasks/t0/output": [problem(502, "no agent")],
        "/v1/tasks/t1/output": pieces("hi"),
    }
    result = invoke("logs", "web", server=replicas.answering(routes=routes(*tasks) | output))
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


def test_a_change_of_kind_is_refused_before_any_job_is_applied(invoke, replicas):
    server = replicas.answering({"jobs": [job()], "next": None})
    jobs = "[{name: a, kind: batch, command: x}, {name: web, kind: batch, command: x}]"
    result = invoke("apply", "-", server=server, stdin=jobs)
    assert result.exit_code == 1
    assert [request.line for request in server.received] == ["GET /v1/jobs?limit=1000"]


@pytest.mark.parametrize(
    ("reply", "exit_code", "requests"), [("n\n", 1, 0), ("", 1, 0), ("y\n", 0, 1)]
)
def test_a_framework_reset_asks_first(invoke, replicas, reply, exit_code, requests):
    server = replicas.answering({"paused": True, "framework_id": "f2"})
    result = invoke("framework", "reset", server=server, stdin=reply)
    assert (result.exit_code, len(server.received)) == (exit_code, requests)
