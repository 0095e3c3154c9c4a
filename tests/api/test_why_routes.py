"""Explanations, agents and output, with real tasks, through the routes and the commands."""

import asyncio
import json
import sys

import pytest
from click.testing import CliRunner

from hasched.api.routes import why as why_routes
from hasched.cli import main
from hasched.documents import Failure
from hasched.ha.mesos.access import ANONYMOUS
from hasched.local.processes import wait_for
from hasched.proto.records_pb2 import Attempt
from hasched.views.tasks import task_status
from tests.e2e.clusters import WATTS_PER_AGENT
from tests.ha.mesos.scripted_master import SILENCE, ScriptedMaster


@pytest.fixture
def api(endpoints):
    return endpoints["standby"]


@pytest.fixture
def run(api, job):
    """Starts a batch job, and returns its first task once every task is in the given state."""

    def start(command, state, **keys):
        keys |= {"command": command} if command else {}
        assert api(f"PUT {job}", {"kind": "batch", **keys}).status == 201

        def settled():
            tasks = api(f"GET {job}/tasks").json["tasks"]
            return [t["state"] for t in tasks] == [state] * keys.get("instances", 1) and tasks[0]

        return wait_for(settled, f"the tasks to be {state}")

    yield start
    api(f"DELETE {job}")


def hasched(api, *arguments):
    words, env = ["--url", api.url, *arguments], {"FORCE_COLOR": None}
    result = CliRunner().invoke(main, words, env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_failure_comes_with_the_end_of_stderr_as_text(api, job, run):
    task = run(r"seq 50000 >&2; printf '\033[2J[b]oom\n' >&2; exit 3", "failed", instances=2)
    [failure] = api(f"GET {job}/why").json["failures"]
    assert failure["stderr"].split("\n") == [*map(str, range(49992, 50001)), "\x1b[2J[b]oom"]
    assert (failure["ranks"], failure["task"]["exit_code"]) == ([0, 1], 3)
    shown = hasched(api, "why", task["job"])
    assert r"| \x1b[2J[b]oom" in shown
    assert "\x1b" not in shown
    assert json.loads(hasched(api, "why", task["job"], "--json"))["verdict"] == "failing"


def test_stdout_stands_in_for_an_empty_stderr(api, job, run):
    run("echo only here; exit 1", "failed")
    [failure] = api(f"GET {job}/why").json["failures"]
    assert (failure["stderr"], failure["stdout"]) == ("", "only here")


async def failure_on_a_silent_agent():
    async with ScriptedMaster() as agent:
        agent.on_get = SILENCE
        attempt = Attempt(id="task", host="node-1", agent_url=agent.url)
        failure = Failure(task=task_status(attempt), detail="", stderr=None, next_step="")
        await why_routes._add_output(ANONYMOUS, failure, attempt, "framework")
    return failure


def test_a_silent_agent_costs_only_the_output(monkeypatch):
    monkeypatch.setattr(why_routes, "OUTPUT_TIMEOUT_S", 0.05)
    failure = asyncio.run(failure_on_a_silent_agent())
    assert failure.output_error == "the agent on node-1 did not answer in time"


def test_the_master_says_that_no_agent_could_ever_take_it(api, batch):
    def refused():
        return [wait for wait in api(f"GET {batch}/why").json["waiting"] if wait["refusals"]]

    [wait] = wait_for(refused, "an offer to be refused")
    assert wait["findings"] == ["No active agent has any unobtainium, so waiting will not help."]
    shown = hasched(api, "why", batch.rpartition("/")[2])
    assert "unobtainium 1 0 needs 1, best 0" in " ".join(shown.split())
    api(f"DELETE {batch}")
    assert "no job" in api(f"GET {batch}-other/why").problem(404)


def test_a_live_tasks_output_is_followed_from_a_whole_character_near_its_end(api, run):
    task = run("printf 'xżół'; exec sleep 600", "running")

    def read(query):
        return api(f"GET /v1/tasks/{task['id']}/output?{query}").json

    end = wait_for(lambda: (o := read("offset=0"))["text"].endswith("ł") and o, "it to print")
    assert read("tail=5") == {**end, "text": "ół", "next_offset": end["next_offset"]}
    assert read("tail=0") == {**end, "text": "", "next_offset": end["next_offset"]}
    assert read("tail=999999") == end
    assert read(f"tail=5&offset={end['next_offset'] - 2}")["text"] == "ł"


def test_an_ended_tasks_output_outlasts_a_restart_of_its_agent(api, cluster, run):
    task = run("echo kept", "succeeded")
    cluster.mesos.restart_agent(task["agent_id"])
    assert api(f"GET /v1/tasks/{task['id']}/output?tail=5").json["text"] == "kept\n"


def test_tasks_in_a_shared_executor_have_its_output(api, job, run):
    code = "from hasched.executor import serve; print('shared', flush=True); serve(lambda _: None)"
    executor = {"command": [sys.executable, "-c", code], "shared": True}
    run(None, "succeeded", instances=2, executor=executor)
    for task in api(f"GET {job}/tasks").json["tasks"]:
        assert "shared\n" in api(f"GET /v1/tasks/{task['id']}/output?tail=1000").json["text"]


def test_agents_and_totals_have_the_masters_figures_and_ours(api, cluster, run):
    task = run("exec sleep 600", "running", resources={"watts": 7})

    def counted():
        page = api("GET /v1/agents").json
        return page["agents"][0]["allocated"].get("watts") == 7 and page

    page = wait_for(counted, "the master's figures to be fetched afresh")
    [agent] = page["agents"]
    assert (page["total"], page["mesos_error"], agent["state"]) == (1, None, "active")
    assert (agent["id"], agent["host"]) == (task["agent_id"], task["host"])
    assert (agent["used"]["watts"], agent["total"]["watts"]) == (7, WATTS_PER_AGENT)
    totals = api("GET /v1/cluster/totals").json
    assert (totals["agents"], totals["used"]["watts"], totals["total"]) == (1, 7, agent["total"])
    assert min(totals["tasks"]["running"], totals["jobs"]["running"]) >= 1

    name, value = next(iter(agent["attributes"].items()))
    assert api(f"GET /v1/agents?q={name.upper()}%3D{value}").json["total"] == 1
    assert api("GET /v1/agents?q=nowhere").json["agents"] == []
    assert "unknown query" in api("GET /v1/agents?host=a").problem(400)
    header, row = (line.split() for line in hasched(api, "agents").splitlines())
    assert row[header.index("WATTS")] == f"7/{WATTS_PER_AGENT}"
