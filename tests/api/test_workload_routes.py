"""The routes for versions, backfills, messages, volumes and drains."""

import base64
import sys

import pytest

from hasched.envelope import MAX_MESSAGE_BYTES
from hasched.local.processes import wait_for
from hasched.scheduler.model.limits import Limits
from hasched.spec.values import MAX_NAME_LENGTH
from tests.api.endpoint import IDLE_SERVICE
from tests.api.test_routes import EDITED, gist, pages

ECHO = """
from hasched.executor import serve

def run(task):
    for message in task.messages():
        task.send(message)

serve(run)
"""


@pytest.fixture
def start(api):
    """Starts a service, and returns the path of its task. It is purged afterwards."""
    started = []

    def task_of(job, **spec):
        assert api(f"PUT {job}", {"kind": "service", "stop_grace": 1, **spec}).status == 201
        started.append(job)
        [task] = wait_for(lambda: api(f"GET {job}/tasks").json["tasks"], "a task")
        return f"/v1/tasks/{task['id']}"

    yield task_of
    for job in started:
        api(f"DELETE {job}?purge=true")


def test_a_service_is_restarted_and_rolled_back(api, service):
    assert "no earlier version" in api(f"POST {service}/rollback").problem(409)
    assert "no canaries" in api(f"POST {service}/promote").problem(409)
    assert gist(api(f"POST {service}/restart"), "version") == (200, 1)
    api(f"PUT {service}", EDITED)

    # With no task, no version has proved itself.
    assert "known to work" in api(f"POST {service}/rollback").problem(409)
    back = api(f"POST {service}/rollback", {"to": 1}).json
    assert (back["version"], back["rollout"]["undoes"]) == (3, 2)
    assert back["spec"]["command"] == IDLE_SERVICE["command"]
    assert api(f"POST {service}/rollback", {"to": 2}).json["spec"]["command"] == EDITED["command"]


@pytest.mark.parametrize("verb", ["trigger", "runs"])
def test_a_run_is_triggered_for_a_past_time(api, batch, verb):
    answer = api(f"POST {batch}/{verb}", {"at": "2024-03-01t02:30:00+01:00"})
    assert gist(answer, "scheduled_at") == (201, "2024-03-01T01:30:00Z")
    assert "has passed" in api(f"POST {batch}/{verb}", {"at": "2999-01-01T00:00:00Z"}).problem(409)


def test_only_the_one_job_says_what_it_waits_for(api, batch):
    def refusals():
        return [each for wait in api(f"GET {batch}").json["waiting"] for each in wait["refusals"]]

    [refusal] = wait_for(refusals, "an offer to be refused")
    assert (refusal["subject"], refusal["needed"], refusal["best"]) == ("unobtainium", 1, 0)
    assert {job["waiting"] for job in api("GET /v1/jobs").json["jobs"]} == {None}


def test_messages_go_both_ways_under_the_oddest_job_name(api, job, start):
    odd = f"{job}..-_.".ljust(len("/v1/jobs/") + MAX_NAME_LENGTH, ".")
    path = start(odd, executor={"command": [sys.executable, "-c", ECHO]}) + "/messages"
    key = {"Idempotency-Key": job}
    for _ in range(2):
        assert gist(api(f"POST {path}", {"text": "hé"}, key), "id", "state") == (202, 1, "pending")
    wait_for(lambda: api(f"GET {path}?after=1").json["messages"], "the echo")
    api(f"POST {path}", {"data_base64": "/w=="})
    wait_for(lambda: api(f"GET {path}?after=3").json["messages"], "the second echo")

    echoes = api(f"GET {path}?direction=from_executor").json["messages"]
    assert [(m["id"], m["text"], m["data_base64"]) for m in echoes] == [
        (2, "hé", "aMOp"),
        (4, None, "/w=="),
    ]
    assert [[m["id"] for m in page] for page in pages(api, path, "messages", 3)] == [[1, 2, 3], [4]]
    plain = api(f"POST {path}", {"text": "", "plain": True})
    assert gist(plain, "reliable", "state") == (202, False, "unconfirmed")


def test_a_backlog_is_told_to_retry_and_is_listed_in_small_pages(api, job, start):
    path = start(job, executor={"command": "exec sleep 50"}) + "/messages"
    largest = {"data_base64": base64.b64encode(bytes(MAX_MESSAGE_BYTES)).decode()}
    numbers = range(1, Limits().undelivered_per_task + 1)
    for number in numbers:
        assert api(f"POST {path}", largest if number <= 20 else {"text": ""}).status == 202

    refused = api(f"POST {path}", {"text": ""})
    assert "messages wait" in refused.problem(429)
    assert refused.headers["Retry-After"] == "1"
    listed = [[message["id"] for message in page] for page in pages(api, path, "messages", 1000)]
    assert listed == [list(numbers[:16]), list(numbers[16:])]


def test_a_volume_outlives_its_job_until_it_is_purged(api, job, start):
    def volumes():
        return api(f"GET /v1/volumes?job={job.removeprefix('/v1/jobs/')}").json["volumes"]

    task = start(job, command="exec sleep 50", volumes=[{"path": "data", "size": 8}])
    [volume] = volumes()
    assert (volume["id"], volume["sizes"]) == (api(f"GET {task}").json["volume_id"], {"data": 8})
    assert volume in api("GET /v1/volumes").json["volumes"]
    assert api("GET /v1/volumes?job=other").json["volumes"] == []
    purge = f"POST /v1/volumes/{volume['id']}/purge"
    assert "uses this volume" in api(purge).problem(409)

    api(f"DELETE {job}")
    wait_for(lambda: api(f"GET {job}").status == 404, "the job to be forgotten")
    assert [volume["state"] for volume in volumes()] == ["idle"]
    assert gist(api(purge), "state") == (202, "releasing")
    wait_for(lambda: not volumes(), "the volume to be released")


def test_hosts_are_drained_listed_and_undrained(api):
    hosts = ["a.test", "b.test", "fd00::1"]
    for host in hosts:
        assert gist(api("POST /v1/cluster/drain", {"host": host}), "drained") == (200, True)
    listed = pages(api, "/v1/cluster/drains", "drains", 2)
    assert [[drain["host"] for drain in page] for page in listed] == [hosts[:2], hosts[2:]]
    for host in hosts:
        assert gist(api("POST /v1/cluster/undrain", {"host": host}), "drained") == (200, False)
    assert api("GET /v1/cluster/drains").json == {"drains": [], "next": None}
