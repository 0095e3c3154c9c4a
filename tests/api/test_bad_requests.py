"""Whatever is wrong with a request, the answer is a problem document, and nothing changes."""

import base64

import pytest

from hasched.api.forwarding import MAX_BODY_BYTES
from hasched.envelope import MAX_MESSAGE_BYTES
from tests.api.endpoint import IDLE_SERVICE

ODD_BODIES = {
    "cut short": b'{"kind": ',
    "not UTF-8": b'{"\xff": 1}',
    "raw surrogate": b'{"\xed\xa0\x80": 1}',
    "NUL": b"\0",
    "repeated key": b'{"instances": 1, "instances": 2}',
    "deep": b"[" * 100_000,
    "deep and valid": b'{"instances": %b}' % (b"[" * 900 + b"]" * 900),
    "list": b"[]",
    "null": b"null",
    "surrogate key": rb'{"\ud800": 1}',
    "surrogate value": rb'{"instances": "\ud800"}',
    "NaN": b'{"instances": NaN}',
    "infinite": b'{"instances": 1e999}',
    "huge": b'{"instances": %b}' % (b"9" * 400),
    "too long for int()": b'{"instances": %b}' % (b"9" * 5000),
    "true": b'{"instances": true}',
}
ODD_FIELDS = [
    {"command": "echo \ud800"},
    {"command": "echo \0"},
    {"command": ["echo", "\udfff"]},
    {"kind": "\ud800"},
    {"name": "\ud800"},
    {"\ud800": 1},
    {"env": {"A": "\0"}},
    {"env": {"\ud800": "a"}},
    {"labels": {"\ud800": "\ud800"}},
    {"ports": ["\ud800"]},
    {"ports": {"http": 10**30}},
    {"resources": {"\ud800": 1}},
    {"resources": {"cpus": 10**400}},
    {"resources": {"mem": float("inf")}},
    {"stop_grace": 10**400},
    {"replace_after": "\ud800"},
]


def cursor(text):
    return base64.urlsafe_b64encode(text).decode()


def assert_refused(answer):
    assert answer.status in (400, 404, 422), answer.body
    assert answer.problem(answer.status)


@pytest.mark.parametrize("body", ODD_BODIES.values(), ids=ODD_BODIES)
def test_odd_bodies(api, service, body):
    before = api(f"GET {service}").json
    assert_refused(api(f"PUT {service}", body))
    verbs = ("scale", "stop", "restart", "promote", "rollback", "trigger")
    others = ("/v1/cluster/handover", "/v1/cluster/drain", "/v1/cluster/teardown-framework")
    for action in (*(f"{service}/{verb}" for verb in verbs), *others):
        assert_refused(api(f"POST {action}", body))
    assert api(f"GET {service}").json == before


@pytest.mark.parametrize("fields", ODD_FIELDS, ids=lambda fields: ascii(fields)[:40])
def test_odd_values_in_a_job(api, job, fields):
    assert api(f"PUT {job}", {**IDLE_SERVICE, **fields}).problem(422)
    assert api(f"GET {job}").status == 404


def test_odd_arguments(api, batch):
    assert_refused(api(f"POST {batch}/stop", {"run": 10**400}))
    assert_refused(api(f"POST {batch}/rollback", {"to": 10**400}))
    assert_refused(api("POST /v1/cluster/handover", {"to": "\ud800\0"}))
    assert_refused(api(f"GET {batch}/runs/{'9' * 5000}"))
    assert_refused(api(f"GET {batch}/runs/-1"))
    assert_refused(api(f"GET /v1/tasks/any/output?offset={2**63}"))
    assert "stream" in api("GET /v1/tasks/any/output?stream=../stdout").problem(422)


@pytest.mark.parametrize(
    ("at", "cause"),
    [
        ("2024-03-01T02:30:00", "with its zone"),
        ("2024-03-01", "with its zone"),
        ("\ud800", "at: "),
        (1709260200, "valid string"),
        ("2024-02-30T00:00:00Z", "is not a time"),
        ("2024-03-01T00:00:00+99:00", "is not a time"),
        ("0001-01-01T00:00:00+01:00", "the year"),
        ("1970-01-01T00:00:00Z", "the year"),
        ("9999-12-31T23:59:59-12:00", "the year"),
    ],
    ids=ascii,
)
def test_odd_times(api, batch, at, cause):
    assert cause in api(f"POST {batch}/trigger", {"at": at}).problem(400)
    assert len(api(f"GET {batch}/runs").json["runs"]) == 1


@pytest.mark.parametrize("host", ["", " a", "a b", "a\n", "\ud800", "-a", "a" * 256, 7], ids=ascii)
def test_odd_hosts(api, host):
    assert "host" in api("POST /v1/cluster/drain", {"host": host}).problem(400)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "exactly one"),
        ({"text": "", "data_base64": ""}, "exactly one"),
        ({"text": "\ud800"}, "text"),
        ({"data_base64": "a b"}, "not base64"),
        ({"data_base64": "é"}, "not base64"),
        ({"text": "a", "plain": "yes"}, "plain"),
        ({"text": "é" * (MAX_MESSAGE_BYTES // 2) + "a"}, "at most 65,536 bytes"),
    ],
)
def test_odd_messages(api, body, cause):
    assert cause in api("POST /v1/tasks/any/messages", body).problem(400)


@pytest.mark.parametrize(
    "name", ["a%2Fb", "a/b", "%00", "%ED%A0%80", "%FF", "%zz", "%0A", "A%20b", "x" * 5000], ids=len
)
def test_odd_names(api, name):
    assert_refused(api(f"PUT /v1/jobs/{name}", IDLE_SERVICE))
    assert_refused(api(f"GET /v1/jobs/{name}"))
    assert_refused(api(f"DELETE /v1/jobs/{name}"))
    assert_refused(api(f"POST /v1/tasks/{name}/kill"))


@pytest.mark.parametrize("step", ["..", "%2E%2E"])
def test_dots_in_a_path_do_not_lead_to_another_job(api, service, step):
    name = service.removeprefix("/v1/jobs/")
    assert_refused(api(f"DELETE /v1/jobs/other/{step}/{name}"))
    assert api(f"GET {service}").json["deleting"] is False


@pytest.mark.parametrize(
    "query",
    ["limit=0", "limit=1001", "limit=many", "limit=%00", "cursor=%FF", "cursor=abc"]
    + [f"cursor={cursor(text)}" for text in (b"7", b"[7]", b"[null]", b"[" * 3000)],
    ids=lambda query: query[:20],
)
def test_odd_paging(api, service, query):
    answer = api(f"GET /v1/jobs?{query}")
    assert_refused(answer)
    assert query.partition("=")[0] in answer.json["detail"]


@pytest.mark.parametrize("key", ["", "k" * 256, "clé"], ids=len)
def test_odd_idempotency_keys(api, job, key):
    answer = api(f"PUT {job}", IDLE_SERVICE, {"Idempotency-Key": key})
    assert "Idempotency-Key" in answer.problem(400)


def test_a_body_may_reach_the_limit_but_not_pass_it(api, job):
    body = b'{"kind": "service", "instances": 0, "command": "true"}'
    assert "at most" in api(f"PUT {job}", body.ljust(MAX_BODY_BYTES + 1)).problem(413)
    assert api(f"PUT {job}", body.ljust(MAX_BODY_BYTES)).status == 201


def test_a_job_too_large_to_store_is_refused(api, job):
    large = {**IDLE_SERVICE, "env": {f"V{number}": "x" * 1000 for number in range(500)}}
    assert "the limit is" in api(f"PUT {job}", large).problem(422)


def test_an_unknown_query_parameter_is_refused(api, job):
    assert "'re_run'; this route takes rerun" in api(
        f"PUT {job}?re_run=true", IDLE_SERVICE
    ).problem(400)
    assert api(f"GET {job}").status == 404
    for path in ("/v1/cluster", "/v1/strays"):
        assert "'x'" in api(f"GET {path}?x=1").problem(400)


def test_a_run_that_never_existed_has_no_list_of_tasks(api, batch):
    assert api(f"GET {batch}/tasks?run=1").status == 200
    assert "no run 99" in api(f"GET {batch}/tasks?run=99").problem(404)
