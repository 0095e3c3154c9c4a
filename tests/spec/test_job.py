import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hasched import InvalidJob, Job
from hasched.spec.field_errors import nested_model
from hasched.spec.job import parse_job
from hasched.spec.values import port_variable
from tests.spec.strategies import job_data

BATCH = {"name": "a", "kind": "batch", "command": "true"}
no_deadline = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])


def problems(**keys):
    with pytest.raises(InvalidJob) as caught:
        parse_job(BATCH | keys)
    return caught.value.problems


def test_the_normal_form_is_pinned_because_it_is_stored():
    job = Job(
        name="render",
        kind="Batch",
        instances="3",
        command=["render", "$(HASCHED_RANK)"],
        resources={"watts": 12.5, "mem": "1GiB", "gpus": 0},
        ports={"rpc": None, "admin": 31005},
        env={"B": "2", "A": "1"},
        labels={"team": "shop"},
        parallelism=2,
        timeout=90,
        replace_after="Never",
    )
    assert json.dumps(job.normal_form()) == (
        '{"name": "render", "kind": "batch", "instances": 3, '
        '"command": ["render", "$(HASCHED_RANK)"], '
        '"resources": {"cpus": 0.1, "mem": 1024, "watts": 12.5}, '
        '"ports": {"rpc": "any", "admin": 31005}, "env": {"A": "1", "B": "2"}, '
        '"labels": {"team": "shop"}, "parallelism": 2, "retries": 0, "timeout": "1m30s", '
        '"replace_after": "never", "stop_grace": "10s"}'
    )


def test_the_defaults_are_cautious_and_null_means_left_out():
    job = parse_job({"name": "web", "kind": "service", "command": "serve", "env": None})
    assert job.normal_form() == {
        "name": "web",
        "kind": "service",
        "instances": 1,
        "command": "serve",
        "resources": {"cpus": 0.1, "mem": 128},
        "stop_grace": "10s",
    }


def test_a_service_may_have_no_instances():
    assert parse_job(BATCH | {"kind": "service", "instances": 0}).instances == 0


def test_port_variables():
    assert [port_variable(name) for name in ("http", "admin-ui")] == ["PORT_HTTP", "PORT_ADMIN_UI"]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"name": "Web"}, "name: 'Web' is not a valid name"),
        ({"name": "web\n"}, "not a valid name"),
        ({"name": ".."}, "not a valid name"),
        ({"name": "a" * 101}, "at most 100 characters"),
        ({"kind": "cron"}, "kind: expected 'service' or 'batch'"),
        ({"instances": True}, "instances: expected a number, not true"),
        ({"instances": 0}, "a batch job has at least 1 instance"),
        ({"instances": 1.5}, "whole number"),
        ({"instances": 1_000_001}, "whole number"),
        ({"command": None}, "command: this key is required"),
        ({"command": " "}, "nothing to run"),
        ({"command": []}, "nothing to run"),
        ({"command": "a\0"}, "NUL"),
        ({"command": ["a", "\ud800"]}, "lone surrogate"),
        ({"command": "é" * 70_000}, "140,000 bytes"),
        ({"resources": {"cpus": "nan"}}, "resources.cpus: 'nan' is not a number"),
        ({"resources": {"cpus": float("inf")}}, "finite"),
        ({"resources": {"cpus": 0.0001}}, "three decimals"),
        ({"resources": {"cpus": 0}}, "every task needs some cpus"),
        ({"resources": {"watts": -1}}, "from 0 to"),
        ({"resources": {"gpus": 0.5}}, "whole number"),
        ({"resources": {"memory": 64}}, "Mesos calls this resource 'mem'"),
        ({"resources": {"ports": 2}}, "ports are not an amount"),
        ({"ports": [8080]}, "name each port"),
        ({"ports": ["a", "a"]}, "named twice"),
        ({"ports": ["a-b", "a_b"]}, "cannot share PORT_A_B"),
        ({"ports": {"a": 80, "b": 80}}, "cannot share 80"),
        ({"ports": {"a": 0}}, "ports.a: expected 'any'"),
        ({"env": {"HASCHED_RANK": "1"}}, "set by the scheduler"),
        ({"env": {"PORT_A": "1"}, "ports": ["a"]}, "sets PORT_A"),
        ({"env": {"A=B": "1"}}, "not a valid name"),
        ({"env": {"A": 1.1}}, "env.A: expected text, not a number"),
        ({"env": dict.fromkeys("ABC", "x" * 100_000)}, "the limit is 262,144"),
        ({"env": {f"A{n}": "" for n in range(1_001)}}, "1,001 keys, and the limit is 1,000"),
        ({"labels": {f"A{n}": "" for n in range(1_001)}}, "1,001 keys, and the limit is 1,000"),
        ({"resources": {f"a{n}": 1 for n in range(99)}}, "101 keys, and the limit is 100"),
        ({"command": ["a"] * 1_001}, "1,001 items, and the limit is 1,000"),
        ({"command": ["$(A)" * 25_000], "env": {"A": "x" * 100_000}}, "add 2,500,000,000 bytes"),
        ({"command": ["a", "$(HASCHED_PEERS)" * 101]}, "101 lists of addresses"),
        ({"command": ["a", "$(A)" * 1_001]}, "1,001 $(NAME)s"),
        ({"labels": ["a"]}, "expected a mapping"),
        ({"kind": "service", "retries": 0}, "retries: only a batch job"),
        ({"timeout": 0}, "at least 1ms"),
        ({"replace_after": "soon"}, "or write 'never'"),
        ({"\ud800": 1}, "a key must be text"),
        ({"instnces": 2}, "did you mean 'instances'?"),
        ({"cpus": 2}, "did you mean 'resources.cpus'?"),
    ],
)
def test_a_mistake_names_its_place_and_cause(keys, problem):
    [found] = problems(**keys)
    assert problem in found


def test_mistakes_come_together():
    found = problems(name="A", resources={"cpus": "x", "mem": "y"}, env={"1": "a"}, colour=1)
    places = [problem.split(":")[0] for problem in found]
    assert places == ["name", "resources.cpus", "resources.mem", "env.1", "colour"]


def test_a_flood_of_mistakes_is_cut_short():
    found = problems(**{f"key{number}": 1 for number in range(1_000)})
    assert found[100:] == ["and 900 more mistakes"]


any_text = st.text(st.characters(), max_size=8) | st.sampled_from(["\ud800", "1e999", "any", "1G"])
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner) | st.dictionaries(any_text | st.just("mem"), inner),
    max_leaves=5,
)


@no_deadline
@given(job_data())
def test_the_normal_form_reads_back_as_the_same_job(data):
    job = parse_job(data)
    stored = json.dumps(job.normal_form())
    again = parse_job(json.loads(stored))
    assert again == job
    assert json.dumps(again.normal_form()) == stored
    assert again.launch_form == job.launch_form
    written = list(data.get("ports", ()))
    assert list(again.ports)[: len(written)] == written


@no_deadline
@given(job_data())
def test_a_job_can_be_built_from_the_attributes_of_another(data):
    job = parse_job(data)
    assert Job(**{key: getattr(job, key) for key in job.model_fields_set}) == job


@no_deadline
@given(st.dictionaries(st.sampled_from(list(Job.model_fields)) | any_text, any_json, max_size=2))
def test_any_json_is_a_storable_job_or_printable_problems(keys):
    check_storable_or_printable(BATCH | keys)


NESTED_KEYS = [
    (key, inner)
    for key, field in Job.model_fields.items()
    if (section := nested_model(field.annotation))
    for inner in section.model_fields
]


@no_deadline
@given(job_data(), any_json)
def test_any_json_in_a_nested_key_is_storable_or_printable(data, value):
    for key, inner in NESTED_KEYS:
        if isinstance(section := data.get(key), dict):
            check_storable_or_printable(data | {key: section | {inner: value}})
        elif key in ("fetch", "needs", "volumes"):
            check_storable_or_printable(data | {key: [{inner: value}]})


def check_storable_or_printable(data):
    try:
        job = parse_job(data)
    except InvalidJob as error:
        lines = error.problems
    else:
        lines = [json.dumps(job.normal_form(), allow_nan=False)]
        assert parse_job(json.loads(lines[0])) == job
    assert lines
    assert all(line.isprintable() for line in lines)
