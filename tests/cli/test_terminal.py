"""Colour, alignment and other people's text, on a terminal and in a pipe."""

import re
import sys

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from hasched.cli import main
from tests.client.scripted import TIME, cluster, job, message, run, task

UNRULY = "[red]x[/red] <b>:smile:</b> \x1b]0;title\x07\x1b[2J\x9b\u202e"
SPELT_OUT = r"[red]x[/red] <b>:smile:</b> \x1b]0;title\x07\x1b[2J\x9b\u202e"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")

SPEC = {"instances": 1, "command": UNRULY, "labels": {"note": UNRULY}}
FAILED = task(state="failed", host=UNRULY, message=UNRULY, ended_at=TIME)
WAIT = {"reason": "no_room", "detail": UNRULY, "next_step": UNRULY, "findings": [UNRULY]}
FAILURE = {"task": FAILED, "detail": UNRULY, "stderr": UNRULY, "next_step": UNRULY}
VERSION = {"job": "web", "current": False, "stable": False, "live_tasks": 0}
OVERDUE = {
    "state": "overdue", "updated": 0, "canaries": 0, "stable_version": 1, "deadline_at": None,
    "undoes": None, "automatic": False,
}  # fmt: skip


def page(name, *items, **more):
    return {name: list(items), "next": None, **more}


def unruly_answers():
    the_job = job(spec=SPEC, waiting=[WAIT], rollout=OVERDUE)
    answers = {
        "cluster": cluster(halted=UNRULY),
        "cluster/drains": page("drains"),
        "jobs": page("jobs", job(name=UNRULY)),
        "jobs/web": the_job,
        "jobs/web/restart": the_job,
        "jobs/web/tasks": page("tasks", FAILED),
        "jobs/web/runs": page("runs", run(reason=UNRULY)),
        "jobs/web/versions": page(
            "versions", VERSION | {"number": 1, "spec": {}}, VERSION | {"number": 2, "spec": SPEC}
        ),
        "jobs/web/plan": {
            "job": "web", "change": "updated", "notes": [UNRULY],
            "differences": [{"key": UNRULY, "before": "a\nb", "after": UNRULY, "restarts": True}],
        },
        "jobs/web/why": {
            "job": "web", "state": "pending", "summary": UNRULY, "notes": [UNRULY],
            "waiting": [WAIT], "failures": [FAILURE], "more_failures": 0, "next_step": None,
        },
        "tasks/t0/messages": page("messages", message(text=UNRULY)),
        "strays": page("strays", {"id": UNRULY, "agent_id": "a1"}),
        "agents": page("agents", {
            "id": "a1", "host": UNRULY, "state": "active", "attributes": {UNRULY: UNRULY},
            "tasks": 0, "used": {}, "allocated": None, "total": None,
        }, total=1, mesos_error=UNRULY),
        "events/recent": {
            "events": [{"id": 1, "at": TIME, "epoch": 1, "kind": "x", "summary": UNRULY}],
            "last_id": 1,
        },
    }  # fmt: skip
    routes = {f"/v1/{path}": [answer] for path, answer in answers.items()}
    pieces = [{"text": text, "next_offset": 0} for text in (UNRULY, "")]
    return routes | {"/v1/tasks/t0/output": pieces}


@pytest.fixture
def show(replicas, monkeypatch):
    """What a command prints to a terminal of that width, or with none, to a pipe."""

    def run_against(routes, line, *, columns=200, **env):
        def on_terminal(invoke):
            def spy(context):
                sys.stdout.isatty = sys.stderr.isatty = lambda: columns is not None
                return invoke(context)

            return spy

        url = replicas.answering(routes=routes).url
        env = {"HASCHED_URL": url, "COLUMNS": str(columns), "NO_COLOR": None, "TERM": "xterm"} | env
        file = "{name: web, kind: service, command: serve}"
        with monkeypatch.context() as patch:
            patch.setattr(main, "invoke", on_terminal(main.invoke))
            runner = CliRunner(env=env, catch_exceptions=False)
            return runner.invoke(main, line.split(), file, color=columns is not None).output

    return run_against


LOOKS = [
    *("jobs", "status web", "why web", "runs web", "versions web", "apply - --dry-run"),
    *("restart web --wait", "messages t0", "strays", "agents", "events", "cluster"),
]


@pytest.mark.parametrize("line", [*LOOKS, "logs web"])
def test_text_stays_text_on_a_terminal(show, line):
    shown = COLOUR.sub("", show(unruly_answers(), line))
    assert SPELT_OUT in shown
    assert all(row.isprintable() for row in shown.split("\n"))


@pytest.mark.parametrize("line", LOOKS)
@pytest.mark.parametrize(
    "setting", [{"columns": None, "FORCE_COLOR": "1"}, {"NO_COLOR": "1"}, {"TERM": "dumb"}]
)
def test_no_colour_unless_it_is_wanted(show, line, setting):
    shown = show(unruly_answers(), line, **setting)
    assert SPELT_OUT in shown
    assert "\x1b" not in shown


def routes_of(*tasks):
    return {
        "/v1/jobs/web": [job()],
        "/v1/jobs/web/tasks": [page("tasks", *tasks)],
        "/v1/cluster": [cluster()],
    }


def test_a_state_has_its_colour_on_a_terminal(show):
    assert "\x1b[32mrunning\x1b[0m" in show(routes_of(task()), "status web")


def test_wide_and_combining_characters_keep_a_table_aligned(show):
    hosts = ["plain", "東京の機械", "cafe\u0301", "🚀"]
    tasks = [task(id=f"t{n}", rank=n, host=host, ports={"p": 1}) for n, host in enumerate(hosts)]
    header, *rows = COLOUR.sub("", show(routes_of(*tasks), "status web")).splitlines()[-5:]
    assert {cell_len(row[: row.index("p=1")]) for row in rows} == {header.index("PORTS")}


def test_a_narrow_terminal_loses_columns_and_never_part_of_an_id(show):
    long = task(id="shop-front.0.0.4e0527e6-1-1", host="agent-17.example", ports={"http": 31000})
    header, row = COLOUR.sub("", show(routes_of(long), "status web", columns=80)).splitlines()[-2:]
    assert len(row) <= 80
    assert {long["id"], long["host"], "http=31000"} <= set(row.split())
    assert "ATTEMPT" not in header
    assert long["id"] in show(routes_of(long), "status web", columns=20)
    assert "ATTEMPT" in show(routes_of(long), "status web", columns=None)
