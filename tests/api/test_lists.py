"""Filters, totals and versions."""

from hasched import Client
from hasched.local.processes import wait_for
from tests.api.endpoint import IDLE_SERVICE


def test_jobs_are_filtered_before_they_are_paged(api, service, batch):
    name = service.removeprefix("/v1/jobs/")

    def listed(query):
        page = api(f"GET /v1/jobs?q={name[4:].upper()}&{query}").json
        return [job["name"] for job in page["jobs"]], page["total"], page["next"]

    names, total, cursor = listed("limit=1")
    assert (names, total) == ([name], 2)
    assert listed(f"cursor={cursor}") == ([f"{name}-batch"], 2, None)
    assert listed("kind=batch&limit=1") == ([f"{name}-batch"], 1, None)
    assert listed("state=running&limit=1") == ([name], 1, None)
    assert listed("state=running&kind=batch") == ([], 0, None)
    assert "state" in api("GET /v1/jobs?state=asleep").problem(422)


def test_tasks_are_filtered_before_they_are_paged(api, job):
    api(f"PUT {job}", {"kind": "batch", "instances": 3, "command": "test $HASCHED_RANK = 0"})
    wait_for(lambda: api(f"GET {job}").json["state"] == "failed", "the run to end")
    page = api(f"GET {job}/tasks?state=failed&limit=1").json
    [task] = page["tasks"]
    assert (task["rank"], page["total"]) == (1, 2)
    with Client(api.url) as client:
        assert [t.rank for t in client.tasks(task["job"], host=task["host"])] == [0, 1, 2]
        assert [t.id for t in client.tasks(task["job"], q=task["id"])] == [task["id"]]
        assert client.tasks(task["job"], host="elsewhere") == []


def test_versions_hold_each_spec(api, service):
    api(f"PUT {service}", {**IDLE_SERVICE, "command": "false"})
    with Client(api.url) as client:
        versions = client.versions(service.removeprefix("/v1/jobs/"))
    assert [(v.number, v.spec["command"], v.current) for v in versions] == [
        (1, "true", False),
        (2, "false", True),
    ]
    assert api("GET /v1/jobs/absent/versions").problem(404)
