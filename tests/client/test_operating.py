"""The methods for looking into a cluster."""

import subprocess
import sys

import pytest

from hasched import Client, Unavailable
from tests.client.scripted import HANG_UP, TIME, problem

JOB = {"name": "web", "kind": "service", "command": "serve"}
AGENT = {
    "id": "a1", "host": "h1", "state": "active", "attributes": {}, "tasks": 0, "used": {},
    "allocated": None, "total": None,
}  # fmt: skip
AGENTS = {"agents": [AGENT], "next": None, "total": 1, "mesos_error": None}
PLAN = {
    "job": "web", "change": "created", "differences": [], "starts": 1, "restarts": 0, "stops": 0,
    "notes": [],
}  # fmt: skip
WHY = {
    "job": "web", "state": "running", "summary": "", "notes": [], "waiting": [], "failures": [],
    "more_failures": 0, "next_step": None,
}  # fmt: skip
EPOCH = {"epoch": 1, "leader": "r1", "began_at": TIME, "cause": "start"}

CALLS = {
    "GET /v1/jobs?limit=1000&q=a+%26b&state=failed&kind=batch": (
        lambda client: client.jobs(q="a &b", state="failed", kind="batch"),
        {"jobs": [], "next": None},
    ),
    "GET /v1/jobs/web/tasks?limit=1000&state=lost&host=h1&q=7": (
        lambda client: client.tasks("web", state="lost", host="h1", q="7"),
        {"tasks": [], "next": None},
    ),
    "GET /v1/jobs/web/versions?limit=1000": (
        lambda client: client.versions("web"),
        {"versions": [], "next": None},
    ),
    "GET /v1/jobs/web/why": (lambda client: client.why("web"), WHY),
    "POST /v1/jobs/web/plan?rerun=true": (lambda client: client.plan(JOB, rerun=True), PLAN),
    "GET /v1/tasks/t0/output?stream=stderr&tail=0": (
        lambda client: client.output("t0", stream="stderr", tail=0),
        {"text": "", "next_offset": 9},
    ),
    "GET /v1/agents?limit=1000&q=h": (lambda client: client.agents(q="h"), AGENTS),
    "GET /v1/cluster/totals": (
        lambda client: client.totals(),
        {"jobs": {}, "tasks": {}, "agents": 0, "used": {}, "total": None},
    ),
    "GET /v1/cluster/epochs": (lambda client: client.epochs(), {"epochs": [EPOCH]}),
    "GET /v1/events/recent?job=web&limit=5&after=0": (
        lambda client: client.events(job="web", limit=5, after=0),
        {"events": [], "last_id": 0},
    ),
}


@pytest.mark.parametrize("line", CALLS)
def test_the_same_request_goes_on_to_a_replica_that_answers(replicas, line):
    call, answer = CALLS[line]
    servers = [replicas.answering(each) for each in (HANG_UP, problem(503), answer)]
    call(Client([replicas.dead(), *(server.url for server in servers)]))
    received = [request for server in servers for request in server.received]
    assert [(r.line, r.body) for r in received] == [(line, received[0].body)] * 3


def test_a_list_goes_on_from_its_cursor_on_another_replica(replicas):
    first = replicas.answering(AGENTS | {"next": "more"}, HANG_UP)
    second = replicas.answering(AGENTS | {"agents": [AGENT | {"id": "a2"}], "mesos_error": "gone"})
    page = Client([first.url, second.url]).agents()
    assert [agent.id for agent in page.agents] == ["a1", "a2"]
    assert (page.next, page.total, page.mesos_error) == (None, 2, "gone")
    assert [request.line for request in second.received] == [
        "GET /v1/agents?limit=1000&cursor=more"
    ]


def test_an_unanswered_plan_leaves_no_doubt_about_its_effect(replicas):
    server = replicas.answering(problem(503, "no leader", {"Retry-After": "3600"}))
    with pytest.raises(Unavailable, match=r"no leader$"):
        Client(server.url).plan(JOB)


def test_looking_needs_neither_the_job_model_nor_the_server():
    heavy = "{'hasched.spec.job', 'cronsim', 'ruamel', 'fastapi', 'google.protobuf'}"
    script = f"import sys, hasched.client; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_the_audit_record_is_read_back_only_as_far_as_asked(replicas):
    def two_before(query):
        top = int(query.get("cursor", 7))
        ids = range(top - 1, 0, -1)[: min(2, int(query["limit"]))]
        events = [{"id": n, "at": TIME, "epoch": 1, "kind": "k", "summary": ""} for n in ids]
        return {"events": events, "next": str(ids[-1]) if ids[-1] > 1 else None}

    client = Client(replicas.answering(two_before).url)
    assert [event.id for event in client.audit(limit=3)] == [4, 5, 6]
    assert [event.id for event in client.audit()] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "write", [lambda c: c.apply_namespace({"name": "shop"}), lambda c: c.delete_namespace("shop")]
)
def test_a_namespace_is_written_again_under_the_same_key(replicas, write):
    amounts = {key: {} for key in ("guarantee", "limit", "used", "preemptible", "borrowed")}
    rest = {"weight": 1, "users": [], "roles": [], "host_access": False, "change": "updated"}
    server = replicas.answering(HANG_UP, {"name": "shop", **amounts, **rest})
    write(Client(server.url))
    first, second = (request.headers["Idempotency-Key"] for request in server.received)
    assert first == second


def test_only_the_strays_of_the_clients_namespace_are_listed(replicas):
    server = replicas.answering({"strays": [], "next": None})
    Client(server.url, namespace="shop").strays()
    assert server.received[0].line == "GET /v1/strays?limit=1000&namespace=shop"
