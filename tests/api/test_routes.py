"""What each route answers, on the leader and through a standby."""

import pytest

from hasched.local.processes import wait_for
from hasched.spec.schema import job_file_schema
from tests.api.endpoint import IDLE_SERVICE, UNPLACEABLE_BATCH

EDITED = {**IDLE_SERVICE, "command": "false"}


def gist(answer, *fields):
    return (answer.status, *(answer.json[field] for field in fields))


def pages(api, path, field, limit):
    found, cursor = [], ""
    for _ in range(100):
        page = api(f"GET {path}?limit={limit}{cursor}").json
        found.append(page[field])
        if page["next"] is None:
            return found
        cursor = f"&cursor={page['next']}"
    raise AssertionError("the list does not end")


def test_a_job_is_created_left_alone_updated_and_deleted(api, job):
    assert gist(api(f"PUT {job}", IDLE_SERVICE), "change", "version") == (201, "created", 1)
    assert gist(api(f"PUT {job}", IDLE_SERVICE), "change", "version") == (200, "unchanged", 1)
    assert gist(api(f"PUT {job}", EDITED), "change", "version") == (200, "updated", 2)
    assert api(f"GET {job}").json["spec"]["command"] == "false"

    assert gist(api(f"DELETE {job}"), "deleting") == (202, True)
    wait_for(lambda: api(f"GET {job}").status == 404, "the job to be forgotten")


def test_a_bad_job_gets_every_mistake_and_is_not_stored(api, job):
    answer = api(f"PUT {job}", {**IDLE_SERVICE, "instances": -1, "resorces": {}})
    assert "resources" in answer.problem(422)
    assert len(answer.json["problems"]) == 2
    assert "the path names" in api(f"PUT {job}", {**IDLE_SERVICE, "name": "other"}).problem(400)
    assert "no job named" in api(f"GET {job}").problem(404)


def test_runs_are_started_listed_and_stopped(api, batch):
    assert gist(api(f"POST {batch}/runs"), "number") == (201, 2)
    assert gist(api(f"POST {batch}/trigger"), "number") == (201, 3)
    assert gist(api(f"PUT {batch}?rerun=true", UNPLACEABLE_BATCH), "run") == (200, 4)

    assert api(f"POST {batch}/stop", {"run": 2}).status == 200
    wait_for(lambda: api(f"GET {batch}/runs/2").json["state"] == "stopped", "the run to stop")
    listed = [[run["state"] for run in page] for page in pages(api, f"{batch}/runs", "runs", 2)]
    assert listed == [["pending", "stopped"], ["pending", "pending"]]


def test_tasks_are_paged_filtered_and_looked_up(api, job):
    api(f"PUT {job}", {"kind": "batch", "instances": 3, "command": "echo rank $HASCHED_RANK"})
    wait_for(lambda: api(f"GET {job}").json["state"] == "succeeded", "the run to succeed")

    listed = [[task["rank"] for task in page] for page in pages(api, f"{job}/tasks", "tasks", 2)]
    assert listed == [[0, 1], [2]]
    assert api(f"GET {job}/tasks?live=true").json == {"tasks": [], "next": None, "total": 0}
    assert len(api(f"GET {job}/tasks?run=1").json["tasks"]) == 3
    [task] = api(f"GET {job}/tasks?rank=1").json["tasks"]
    path = f"/v1/tasks/{task['id']}"
    assert api(f"GET {path}").json == task
    assert "rank 1\n" in api(f"GET {path}/output").json["text"]
    assert gist(api(f"POST {path}/kill"), "state") == (200, "succeeded")
    assert "only an unreachable task" in api(f"POST {path}/abandon").problem(409)


def test_a_cursor_stays_good_when_its_row_is_deleted(api, job):
    for suffix in "abc":
        api(f"PUT {job}-{suffix}", IDLE_SERVICE)
    names = [listed["name"] for listed in api("GET /v1/jobs").json["jobs"]]
    assert names == sorted(names)
    position = names.index(f"{job}-a".removeprefix("/v1/jobs/"))
    cursor = api(f"GET /v1/jobs?limit={position + 1}").json["next"]

    api(f"DELETE {job}-a")
    wait_for(lambda: api(f"GET {job}-a").status == 404, "the job to be forgotten")

    rest = api(f"GET /v1/jobs?cursor={cursor}").json["jobs"]
    assert [listed["name"] for listed in rest] == names[position + 1 :]


def test_actions_that_do_not_fit_the_job_are_conflicts(api, service, batch):
    assert "only a service" in api(f"POST {batch}/scale", {"instances": 2}).problem(409)
    assert "only a batch job" in api(f"POST {service}/trigger").problem(409)
    assert "change its kind" in api(f"PUT {service}", UNPLACEABLE_BATCH).problem(409)
    assert gist(api(f"POST {batch}/stop"), "state") == (200, "stopped")
    assert "is stopped" in api(f"POST {batch}/trigger").problem(409)
    assert api(f"POST {batch}/start").status == 200
    assert api(f"POST {batch}/trigger").status == 201


@pytest.mark.parametrize(
    ("call", "body"),
    [
        ("GET /v1/jobs/absent/tasks", None),
        ("GET /v1/jobs/absent/runs/1", None),
        ("DELETE /v1/jobs/absent", None),
        ("POST /v1/jobs/absent/scale", {"instances": 1}),
        ("GET /v1/tasks/absent/output", None),
        ("POST /v1/tasks/absent/kill", None),
        ("POST /v1/cluster/handover", {"to": "absent"}),
        ("POST /v1/jobs/absent/restart", None),
        ("DELETE /v1/jobs/absent?purge=true", None),
        ("GET /v1/tasks/absent/messages", None),
        ("POST /v1/tasks/absent/messages", {"text": ""}),
        ("POST /v1/volumes/absent/purge", None),
        ("GET /v1/absent", None),
        ("GET /absent", None),
    ],
)
def test_what_does_not_exist_is_named(api, call, body):
    assert "absent" in api(call, body).problem(404)


def test_a_wrong_method_is_told_the_right_one(api):
    answer = api("GET /v1/cluster/pause")
    assert "Method Not Allowed" in answer.problem(405)
    assert answer.headers["Allow"] == "POST"


def test_if_match_guards_against_a_lost_update(api, service):
    seen = {"If-Match": api(f"GET {service}").headers["ETag"]}
    assert gist(api(f"PUT {service}", EDITED, seen), "version") == (200, 2)

    assert "is at version 2" in api(f"PUT {service}", IDLE_SERVICE, seen).problem(412)
    assert "does not exist" in api(f"PUT {service}-new", IDLE_SERVICE, seen).problem(412)
    assert "If-Match" in api(f"PUT {service}", IDLE_SERVICE, {"If-Match": "two"}).problem(400)
    assert api(f"GET {service}").headers["ETag"] == '"2"'


def test_a_repeat_gets_the_first_answer_from_any_replica(api, endpoints, batch):
    key = {"Idempotency-Key": batch}
    first = api(f"POST {batch}/trigger", headers=key)

    for other in endpoints.values():
        repeat = other(f"POST {batch}/trigger", headers=key)
        assert (repeat.status, repeat.body) == (201, first.body)
    assert api(f"GET {batch}").json["run"] == 2


def test_a_key_is_refused_for_any_other_request(api, job):
    key = {"Idempotency-Key": job}
    assert api(f"PUT {job}", IDLE_SERVICE, key).status == 201

    for answer in (
        api(f"PUT {job}", EDITED, key),
        api(f"PUT {job}-other", IDLE_SERVICE, key),
        api(f"PUT {job}?rerun=true", IDLE_SERVICE, key),
        api(f"PUT {job}", IDLE_SERVICE, {**key, "If-Match": "1"}),
        api(f"DELETE {job}", headers=key),
    ):
        assert "used for another request" in answer.problem(422)
    assert gist(api(f"GET {job}"), "version", "deleting") == (200, 1, False)


def test_pause_and_resume_show_on_every_replica(api, endpoints):
    def shown():
        return {other("GET /v1/cluster").json["paused"] for other in endpoints.values()}

    assert gist(api("POST /v1/cluster/pause"), "paused") == (200, True)
    wait_for(lambda: shown() == {True}, "the pause to show")
    assert gist(api("POST /v1/cluster/resume"), "paused") == (200, False)
    wait_for(lambda: shown() == {False}, "the pause to end")


def test_each_replica_describes_itself(endpoints):
    for role, api in endpoints.items():
        status = api("GET /v1/cluster").json
        assert status["role"] == role
        assert {r["role"]: r["url"] for r in status["replicas"]}[role] == api.url
        assert api("GET /healthz").status == api("GET /readyz").status == 200
        assert api("GET /v1/strays").json == {"strays": [], "next": None}


def test_the_schema_has_the_routes_and_no_dangling_reference(api):
    schema = api("GET /openapi.json").json

    def references(node):
        if isinstance(node, dict) and "$ref" in node:
            yield node["$ref"]
        if isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                yield from references(child)

    defined = {f"#/components/schemas/{name}" for name in schema["components"]["schemas"]}
    assert set(references(schema)) <= defined
    job = schema["paths"]["/v1/jobs/{name}"]
    assert set(job) == {"get", "put", "delete"}
    assert {"201", "409", "412", "413", "422", "429", "503"} <= set(job["put"]["responses"])
    assert {"If-Match", "Idempotency-Key"} <= {each["name"] for each in job["put"]["parameters"]}
    operations = [each for methods in schema["paths"].values() for each in methods.values()]
    assert len({each["operationId"] for each in operations}) == len(operations)
    for operation in operations:
        for status, answer in operation["responses"].items():
            assert status < "400" or list(answer["content"]) == ["application/problem+json"]
    body = job["put"]["requestBody"]["content"]["application/json"]["schema"]
    assert body == {"$ref": "#/components/schemas/Job"}
    body = schema["components"]["schemas"]["Job"]
    assert body["required"] == ["kind"]
    assert "max_surge" in str(body["properties"]["update"])


def test_the_job_files_schema_is_served(api):
    schema = api("GET /v1/schema/job").json
    assert schema == job_file_schema()


def test_a_wrong_method_is_told_all_of_its_paths_methods(api):
    assert api("PATCH /v1/jobs/any").headers["Allow"] == "DELETE, GET, PUT"


def test_a_whole_number_may_have_a_decimal_point(api, service):
    assert api(f"POST {service}/scale", {"instances": 0.0}).json["instances"] == 0
    assert "instances" in api(f"POST {service}/scale", {"instances": 0.5}).problem(400)


def test_probes_may_use_head_and_any_query(api):
    assert [api(f"HEAD {path}?probe=1").status for path in ("/healthz", "/readyz")] == [200, 200]


def test_stopped_tells_whether_a_job_needs_start(api, batch):
    assert api(f"POST {batch}/stop").json["stopped"] is True
    assert api(f"POST {batch}/start").json["stopped"] is False


def test_instances_follows_a_scale_and_outlasts_a_stop(api, job):
    api(f"PUT {job}", {"kind": "service", "command": "true", "resources": {"unobtainium": 1}})
    api(f"POST {job}/scale", {"instances": 2})
    assert api(f"POST {job}/stop").json["instances"] == 2
