import subprocess
import sys
from datetime import datetime

import pytest

import hasched
from hasched import Client, Conflict, InvalidInput, Job, Unavailable
from hasched.documents import TaskStatus
from tests.client.scripted import COUNTS, job, message, problem, run, task


def test_apply_sends_the_normal_form_with_its_conditions(replicas):
    server = replicas.answering(job(change="updated"))
    spec = Job(name="web", kind="batch", command="true", ports=["b", "a"])
    assert Client(server.url).apply(spec, rerun=True, if_version=4).change == "updated"
    [request] = server.received
    assert request.line == "PUT /v1/jobs/web?rerun=true"
    assert request.headers["If-Match"] == '"4"'
    assert request.body == spec.normal_form()
    assert list(request.body["ports"]) == ["b", "a"]


def test_a_list_follows_the_cursor_with_its_filters(replicas):
    server = replicas.answering(
        {"tasks": [task(id="t0")], "next": "more"}, {"tasks": [task(id="t1")], "next": None}
    )
    assert [t.id for t in Client(server.url).tasks("web", rank=0, live=True)] == ["t0", "t1"]
    assert [request.line for request in server.received] == [
        "GET /v1/jobs/web/tasks?limit=1000&rank=0&live=true",
        "GET /v1/jobs/web/tasks?limit=1000&cursor=more&rank=0&live=true",
    ]


@pytest.mark.parametrize("name", ["", "..", "web/tasks", "\ud800"])
def test_a_name_cannot_reach_another_route(replicas, name):
    server = replicas.answering()
    with pytest.raises(InvalidInput):
        Client(server.url).delete(name)
    assert server.received == []


def test_wait_outlasts_an_outage_longer_than_the_clients_timeout(replicas):
    outage = problem(503, headers={"Retry-After": "3600"})
    server = replicas.answering(job(state="pending"), outage, job(state="updating"), job())
    seen = []
    status = Client(server.url).wait("web", on_progress=lambda s: seen.append(s.state))
    assert (status.state, seen) == ("running", ["pending", "updating", "running"])


def test_wait_keeps_to_the_run_that_it_began_with(replicas):
    routes = {
        "/v1/jobs/web": [job(kind="batch", run=1), job(kind="batch", run=2)],
        "/v1/jobs/web/runs/1": [run(), run(state="failed")],
    }
    status = Client(replicas.answering(routes=routes).url).wait("web")
    assert (status.number, status.state) == (1, "failed")


def test_wait_outlasts_the_old_tasks_of_a_service(replicas):
    stopping = job(counts=COUNTS | {"running": 1, "stopping": 1})
    assert Client(replicas.answering(stopping, job()).url).wait("web").counts.stopping == 0


def test_a_message_is_sent_again_under_its_key_while_there_is_a_backlog(replicas):
    server = replicas.answering(problem(429), message())
    assert Client(server.url).send("t0", b"\xff").id == 1
    first, second = server.received
    assert first.body == second.body == {"data_base64": "/w=="}
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]


def test_a_lasting_backlog_is_not_blamed_on_the_leader(replicas):
    server = replicas.answering(problem(429, "100 messages wait", {"Retry-After": "3600"}))
    with pytest.raises(Unavailable, match=r"too busy.*\n.*100 messages wait$"):
        Client(server.url).send("t0", "hi")


def test_wait_times_out(replicas):
    with pytest.raises(TimeoutError, match="web is still pending after 100ms"):
        Client(replicas.answering(job(state="pending")).url).wait("web", timeout=0.1)


def test_wait_ends_when_the_job_is_set_aside(replicas):
    with pytest.raises(Conflict, match="a bug"):
        Client(replicas.answering(job(state="pending", fault="a bug")).url).wait("web")


def test_wait_does_not_wait_for_a_cluster_that_was_never_there(replicas):
    with pytest.raises(Unavailable):
        Client(replicas.dead(), timeout=0.1).wait("web")


def test_every_exported_name_exists_and_loads_lazily():
    assert all(getattr(hasched, name) for name in hasched.__all__)
    heavy = "{'pydantic', 'requests', 'rich', 'ruamel'}"
    script = f"import sys, hasched.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda client: client.apply([Job(name="a", kind="batch", command="x")]), "each job"),
        (lambda client: client.apply("svc.yaml"), "load_jobs"),
        (lambda client: client.wait("web", timeout="60s"), "number of seconds"),
        (lambda client: client.trigger("web", at=datetime(2024, 3, 1)), "with a time zone"),
        (lambda client: client.send("t0", {"a": 1}), "str or bytes"),
        (lambda client: client.output(TaskStatus(**task())), "`id`, not a TaskStatus"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(replicas, call, cause):
    server = replicas.answering()
    with pytest.raises(InvalidInput, match=cause):
        call(Client(server.url))
    assert server.received == []


def test_a_wrong_job_reads_as_an_invalid_job():
    with pytest.raises(hasched.InvalidJob) as raised:
        Job(name="X", kind="batch", command="x")
    assert raised.typename.startswith("InvalidJob")
