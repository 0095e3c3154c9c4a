"""What tokens of namespaces see and do, on a real cluster that teams share."""

import re
import secrets
from contextlib import ExitStack

import pytest

from hasched.api.access.hidden_env import HIDDEN
from hasched.api.routes.events import MAX_STREAMS
from hasched.local.processes import wait_for
from tests.api.endpoint import IDLE_SERVICE
from tests.api.teams import SECRETS, TOKENS, read_until, service_of, teams_in


@pytest.fixture(params=["leader", "standby"])
def api(request, site):
    return getattr(site, request.param)


@pytest.fixture
def name():
    return f"job-{secrets.token_hex(6)}"


# Faults that other schedulers have had


def test_rights_to_a_job_are_checked_against_its_namespace_and_not_the_requests(site, api):
    job = site.teams["blog"].jobs[0]
    for request in ("GET {}", "POST {}/stop", "DELETE {}"):
        api.ask("shop-writer", request.format(f"/v1/jobs/{job}") + "?namespace=shop").problem(403)
    body = IDLE_SERVICE | {"namespace": "blog"}
    api.ask("shop-writer", "PUT /v1/jobs/walnut-db", body).problem(403)
    for path in ("walnut-db?namespace=shop", "walnut-db@shop"):
        refusal = api.ask("shop-writer", f"PUT /v1/jobs/{path}", body).problem(400)
        assert refusal == "the body names the namespace 'blog', but the request names 'shop'"
    api.ask("shop-writer", "GET /v1/jobs/walnut-db?namespace=shop").problem(404)

    status = api.do(f"GET /v1/jobs/{job}")
    assert (status["version"], status["stopped"], status["deleting"]) == (1, False, False)


@pytest.mark.parametrize("owner", ["blog", "default"])
def test_rights_to_a_task_are_checked_against_its_namespace_and_not_the_requests(site, api, owner):
    path = f"/v1/tasks/{site.teams[owner].tasks[0]}"
    for request in ("GET {}", "GET {}/output", "GET {}/messages", "POST {}/kill"):
        api.ask("shop-writer", request.format(path) + "?namespace=shop").problem(403)
    assert api.do(f"GET {path}")["stop_reason"] is None


@pytest.mark.parametrize("owner", ["blog", "default"])
def test_rights_to_a_volume_are_checked_against_its_namespace_and_not_the_requests(
    site, api, owner
):
    purge = f"POST /v1/volumes/{site.teams[owner].volume}/purge?namespace=shop"
    api.ask("shop-writer", purge).problem(403)
    assert "uses this volume" in api.ask("two-teams", purge).problem(409)
    api.ask("shop-reader", "GET /v1/volumes?namespace=shop&job=walnut-db@blog").problem(403)


def test_the_event_stream_does_not_leak_other_namespaces(api, name):
    with api.stream("shop-reader") as own, api.stream("viewer", "namespace=*") as whole:
        for job in (f"{name}@blog", name, f"{name}@shop"):
            api.do(f"PUT /v1/jobs/{job}", IDLE_SERVICE)

        def created(stream):
            events = read_until(stream, lambda e: (e["job"], e["namespace"]) == (name, "shop"))
            return [e["namespace"] for e in events if e["job"] == name and "created" in e["kind"]]

        assert created(own) == ["shop"]
        assert created(whole) == ["blog", "default", "shop"]
    for query in ("", "?job=walnut-db@blog", "?namespace=blog", "?namespace=shop&job=a@blog"):
        answer = api.ask("shop-reader", f"GET /v1/events{query}")
        assert (answer.status, teams_in(answer.body)) == (
            (403, set()) if query else (200, {"shop"})
        )


def test_the_event_stream_ends_when_its_token_loses_a_namespace(site, name):
    api = site.standby
    with api.stream("two-teams") as stream:
        site.write_tokens(TOKENS.replace("write:blog,default", "write:default"))
        try:
            wait_for(lambda: not may_list_blog(api), "the token to be narrowed")
            api.do(f"PUT /v1/jobs/{name}@blog", IDLE_SERVICE)
            events = read_until(stream, lambda event: event["job"] == name)
            assert name not in [event["job"] for event in events]
        finally:
            site.write_tokens(TOKENS)
            wait_for(lambda: may_list_blog(api) and may_list_blog(site.leader), "the old rights")


def may_list_blog(api):
    return api.ask("two-teams", "GET /v1/events/recent?namespace=blog").status == 200


# What a token sees


def test_a_preemptor_is_named_only_to_those_who_may_read_it(site):
    victim, api = site.teams["shop"].tasks[-1], site.leader
    for token, preemptor, words in (
        ("viewer", "walnut-claimant@blog", "preempted by walnut-claimant@blog"),
        ("shop-writer", None, "preempted by a job in the namespace blog"),
    ):
        events = api.do("GET /v1/events/recent?job=quince-borrower@shop", token=token)["events"]
        told = [e for e in events if e["preempted_by_namespace"] == "blog"]
        assert [event["kind"] for event in told] == ["task.stopping", "task.killed"]
        assert all(e["preempted_by"] == preemptor and e["summary"].endswith(words) for e in told)
        assert api.do(f"GET /v1/tasks/{victim}", token=token)["preempted_by"] == preemptor


def test_counts_and_pages_hold_only_what_the_token_may_read(site):
    def seen(token, query="namespace=*"):
        get = lambda path: site.standby.do(f"GET /v1/{path}?{query}", token=token)  # noqa: E731
        [agent], [drain] = get("agents")["agents"], get("cluster/drains")["drains"]
        totals, jobs = get("cluster/totals"), get("jobs")
        assert jobs["total"] == len(jobs["jobs"]) == sum(totals["jobs"].values())
        assert agent["used"] == totals["used"]
        names = [each["name"] for each in get("namespaces")["namespaces"]]
        return names, agent["tasks"], totals["tasks"]["running"], drain["finishing"]

    assert seen("viewer") == (["blog", "default", "shop"], 4, 4, 1)
    assert seen("shop-reader") == seen("viewer", "namespace=shop") == (["shop"], 1, 1, 0)
    first = site.standby.do("GET /v1/jobs?q=quince&limit=2", token="shop-reader")
    last = site.standby.do(f"GET /v1/jobs?limit=2&cursor={first['next']}", token="shop-reader")
    assert ([job["name"] for job in last["jobs"]], last["next"]) == (["quince-report"], None)


def test_discovery_labels_each_target_with_its_namespace(api):
    [target] = api.do("GET /v1/discovery", token="shop-reader")
    labels = target["labels"]
    assert (labels["__meta_hasched_job"], labels["__meta_hasched_namespace"]) == (
        "quince-db",
        "shop",
    )


@pytest.mark.parametrize("reader", ["viewer", "shop-reader"])
def test_only_a_writer_sees_the_values_of_env(site, reader):
    def envs(token):
        get = lambda path: site.leader.do(f"GET /v1/jobs{path}", token=token)  # noqa: E731
        found = get("/quince-db@shop"), *get("?q=quince-db&namespace=*")["jobs"]
        return [
            each["spec"]["env"] for each in (*found, *get("/quince-db@shop/versions")["versions"])
        ]

    assert envs("shop-writer") == [{"PASSWORD": "quince-env"}] * 3
    assert envs(reader) == [{"PASSWORD": HIDDEN}] * 3
    fetched = site.leader.do("GET /v1/jobs/quince-db@shop", token=reader)["spec"]
    assert "env.PASSWORD" in site.leader.ask("ops", "PUT /v1/jobs/quince-db", fetched).problem(400)


@pytest.mark.parametrize("reader", ["viewer", "shop-reader"])
def test_a_readers_plan_does_not_say_whether_a_guess_is_right(site, reader):
    def plan(token, files=(), **env):
        job = service_of("shop") | {"env": env}
        job["files"] |= files
        return site.leader.do("POST /v1/jobs/quince-db@shop/plan", job, token)

    assert plan(reader, PASSWORD="quince-env") == plan(reader, PASSWORD="wrong")
    assert plan(reader, {"a.conf": "quince-env"}) == plan(reader, {"a.conf": "wrong"})
    assert "were not compared" in plan(reader, PASSWORD="wrong")["notes"][-1]
    changes = {d["key"]: (d["before"], d["after"]) for d in plan(reader, OTHER="x")["differences"]}
    assert changes == {"env.OTHER": (None, HIDDEN), "env.PASSWORD": (HIDDEN, None)}
    [difference] = plan("shop-writer", PASSWORD="wrong")["differences"]
    assert (difference["before"], difference["after"]) == ("quince-env", "wrong")


def test_only_a_writer_sees_the_values_of_params(site):
    path, values = "/v1/jobs/asked@shop", {"CUSTOMER": "sesame-given"}
    job = {"kind": "batch", "command": "true", "params": {"CUSTOMER": None, "TO": "sesame-default"}}
    site.leader.do(f"PUT {path}", job)
    site.leader.do(f"POST {path}/trigger", {"params": values}, "shop-writer")
    site.leader.do(
        f"POST {path}/backfill", {"from": "2024-03-01", "to": "2024-03-01", "params": values}
    )
    for tail in ("", "/runs", "/runs/1", "/versions"):
        assert b"sesame" in site.leader.ask("shop-writer", f"GET {path}{tail}").body
    for request in (
        *(f"GET {path}{tail}" for tail in ("", "/runs", "/runs/1", "/versions", "/why", "/tasks")),
        *(f"GET /v1/{each}?namespace=shop" for each in ("jobs", "audit", "events/recent")),
    ):
        assert "sesame" not in str(site.leader.do(request, token="shop-reader")), request
    guesses = [job | {"params": {"TO": guess}} for guess in ("sesame-default", "wrong")]
    right, wrong = (site.leader.do(f"POST {path}/plan", g, "shop-reader") for g in guesses)
    assert right == wrong
    shown = site.leader.do(f"GET {path}/runs/1", token="shop-reader")["params"]
    assert shown == {"CUSTOMER": HIDDEN, "TO": HIDDEN}
    assert site.leader.ask("ops", f"POST {path}/trigger", {"params": shown}).problem(400)
    site.leader.do(f"DELETE {path}")
    wait_for(lambda: site.leader.ask("ops", f"GET {path}").status == 404, "the job to go")


# What a token does


def test_a_writer_takes_a_job_through_its_life_and_the_audit_record_outlives_it(api, name):
    path = f"/v1/jobs/{name}"
    for request, body in (
        (f"PUT {path}", IDLE_SERVICE),
        (f"PUT {path}", IDLE_SERVICE),
        (f"PUT {path}", IDLE_SERVICE | {"command": "false"}),
        (f"POST {path}/stop", None),
        (f"DELETE {path}", None),
    ):
        assert api.do(f"{request}?namespace=shop", body, "shop-writer")["namespace"] == "shop"
    wait_for(lambda: api.ask("ops", f"GET {path}@shop").status == 404, "the job to go")

    audit = f"GET /v1/audit?job={name}@shop"
    events = api.do(audit, token="shop-reader")["events"]
    assert {event["by"] for event in events} == {"shop-writer"}
    kinds = [event["kind"] for event in events if not event["kind"].startswith("rollout")]
    assert kinds == ["job.deleting", "job.stopped", "job.updated", "job.created"]
    first = api.do(f"{audit}&limit=3")
    rest = api.do(f"{audit}&cursor={first['next']}")
    assert (first["events"] + rest["events"], rest["next"]) == (events, None)
    assert api.do(f"{audit}&by=ops")["events"] == []


def test_a_job_of_one_name_is_a_different_job_in_each_namespace(api, name):
    for namespace in ("shop", "default"):
        api.do(
            f"PUT /v1/jobs/{name}", IDLE_SERVICE | {"namespace": namespace, "command": namespace}
        )
    spelt = (name, f"{name}@default?namespace=shop", f"{name}?namespace=shop", f"{name}@shop")
    commands = [api.do(f"GET /v1/jobs/{each}")["spec"]["command"] for each in spelt]
    assert commands == ["default", "default", "shop", "shop"]
    assert "--namespace" in api.ask("shop-reader", f"GET /v1/jobs/{name}").problem(403)


def test_a_team_cannot_replay_or_collide_with_anothers_idempotency_key(api, name):
    def put(token, job):
        return api.ask(token, f"PUT /v1/jobs/{job}", IDLE_SERVICE, {"Idempotency-Key": name})

    first = put("two-teams", f"{name}@blog")
    put("shop-writer", f"{name}@blog").problem(403)
    assert put("shop-writer", f"{name}@shop").status == put("ops", name).status == 201
    assert put("two-teams", f"{name}@blog")[::2] == (201, first.body)
    put("two-teams", f"{name}-2@blog").problem(422)


def test_a_team_has_only_a_share_of_the_event_streams(site):
    with ExitStack() as stack:

        def opens(token):
            return stack.enter_context(site.leader.stream(token)).status == 200

        count = next(n for n in range(MAX_STREAMS + 1) if not opens("shop-reader"))
        assert MAX_STREAMS // 2 - 4 <= count <= MAX_STREAMS // 2  # earlier tests' may yet be open
        assert opens("two-teams")
        assert opens("viewer")


def test_a_namespace_is_defined_changed_and_deleted_with_an_event_for_each(api, name):
    path = f"/v1/namespaces/{name}"
    answers = [api.ask("ops", f"PUT {path}", {"weight": weight}) for weight in (1, 2, 2)]
    changes = [(answer.status, answer.json["change"]) for answer in answers]
    assert changes == [(201, "created"), (200, "updated"), (200, "unchanged")]
    assert api.do(f"GET {path}")["weight"] == 2
    assert "weight" in api.ask("ops", f"PUT {path}", {"weight": 0}).problem(422)
    assert "the body is missing" in api.ask("ops", f"PUT {path}").problem(400)
    assert "twice" in api.ask("ops", f"PUT {path}", {"users": ["a", "a"]}).problem(422)
    assert "the path names" in api.ask("ops", f"PUT {path}", {"name": "other"}).problem(400)
    assert api.do(f"DELETE {path}")["change"] == "deleted"
    api.ask("ops", f"GET {path}").problem(404)
    kinds = [event["kind"] for event in api.do(f"GET /v1/audit?namespace={name}")["events"]]
    assert kinds == ["namespace.deleted", "namespace.updated", "namespace.created"]


@pytest.mark.parametrize(
    "request_",
    [
        "GET /v1/jobs?namespace=",
        "GET /v1/jobs?namespace=Shop",
        "GET /v1/jobs?namespace=shop&namespace=blog",
        "POST /v1/cluster/pause?namespace=shop",
    ],
)
def test_a_namespace_that_cannot_be_meant_is_refused(site, request_):
    assert "namespace" in site.leader.ask("ops", request_).problem(400)


def test_a_path_that_no_route_takes_is_not_found(site):
    site.leader.ask("shop-writer", "POST /v1/nothing").problem(404)


def test_a_refusal_is_logged_and_counted(site):
    def count():
        text = site.leader.ask("ops", "GET /metrics").body.decode()
        return float(re.search(r'hasched_requests_refused_total{code="403"} (.*)', text)[1])

    before = count()
    site.leader.ask("viewer", "POST /v1/jobs/refused/stop").problem(403)
    assert count() == before + 1
    logs = "".join(log.read_text() for log in site.cluster.directory.glob("replica-*/log"))
    assert "request refused status=403 by=viewer method=POST path=/v1/jobs/refused/stop" in logs
    assert not any(secret in logs for secret in SECRETS.values())
