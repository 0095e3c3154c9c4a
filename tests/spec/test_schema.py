import json
import re
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator
from ruamel.yaml import YAML

from hasched import InvalidJob, Job
from hasched.cli.jobs.schema import schema
from hasched.spec.field_errors import nested_model
from hasched.spec.field_types import PositiveDuration
from hasched.spec.job import BATCH_ONLY, parse_job
from hasched.spec.schema import job_file_schema, job_schema
from tests.spec.extremes import EXTREMES, extreme_job
from tests.spec.strategies import job_data
from tests.spec.test_files import HEAD, load
from tests.spec.test_job import BATCH, any_json

ROOT = Path(__file__).parents[2]
OF_FILE = Draft7Validator(job_file_schema())
OF_JOB = Draft202012Validator(Job.model_json_schema())
FILES = [*sorted(ROOT.glob("examples/*.yaml")), ROOT / "tests/golden/job-file-format-1.yaml"]
SAMPLES = {path.name: path.read_text() for path in FILES} | {
    f"{page.name}-{number}": block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r"\bkind: ", block)
}
no_deadline = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])


def as_an_editor_reads(text):
    return list(YAML(typ="safe").load_all(text))


def mappings_in(node):
    if isinstance(node, dict):
        if node.get("additionalProperties") is False:
            yield node
        for value in node.values():
            yield from mappings_in(value)


def count_sections(model):
    inner = (nested_model(field.annotation) for field in model.model_fields.values())
    return 1 + sum(map(count_sections, filter(None, inner)))


def test_the_command_prints_a_well_formed_schema():
    assert json.loads(CliRunner().invoke(schema).output) == OF_FILE.schema
    for validator in (OF_FILE, OF_JOB):
        validator.check_schema(validator.schema)


def test_each_key_has_a_description_and_a_default_that_it_takes():
    mappings = list(mappings_in(job_schema()))
    assert len(mappings) == count_sections(Job)
    for mapping in mappings:
        for key, shape in mapping["properties"].items():
            assert shape["description"]
            if key not in mapping.get("required", ()):
                Draft202012Validator(shape).validate(shape["default"])
    keys = job_schema()["properties"]
    assert (keys["stop_grace"]["default"], keys["instances"]["default"]) == ("10s", 1)


def test_a_new_key_needs_only_its_field():
    class Extended(Job):
        expire_after: Annotated[PositiveDuration | None, BATCH_ONLY] = None
        """Forgets the job this long after its last run."""

    validator = Draft202012Validator(Extended.model_json_schema())
    assert Extended(**BATCH, expire_after="1m").normal_form()["expire_after"] == "1m"
    assert validator.is_valid(BATCH | {"expire_after": "1m"})
    assert "Forgets the job" in validator.schema["properties"]["expire_after"]["description"]
    for wrong in ({"expire_after": "soon"}, {"expire_after": "1m", "kind": "service"}):
        assert not validator.is_valid(BATCH | wrong)
        with pytest.raises(InvalidJob, match="expire_after"):
            Extended(**BATCH | wrong)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_examples_and_the_docs_samples_fit(name):
    assert load(SAMPLES[name])
    for document in as_an_editor_reads(SAMPLES[name]):
        OF_FILE.validate(document)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "env: {A: 1.10, B: 010, C: true}\nlabels: {a: 1}\nuser: 1000\n---\n",
        "name: 2024\nkind: Batch\ncommand: [sleep, 5]\ngang: yes\ntimeout: 1m30s\nenv:\n",
        "- x-base: &base {kind: batch, command: true}\n- {name: a, <<: *base, $schema: b}\n",
    ],
)
def test_what_only_a_file_may_hold_fits_only_the_schema_of_a_file(text):
    assert load(text)
    for document in as_an_editor_reads(text):
        OF_FILE.validate(document)
        assert not OF_JOB.is_valid(document)


@no_deadline
@given(job_data())
def test_any_valid_job_fits_as_typed_and_in_normal_form(data):
    for form in (json.loads(json.dumps(data)), parse_job(data).normal_form()):
        OF_JOB.validate(form)
        OF_FILE.validate([form])


@pytest.mark.parametrize("name", EXTREMES)
def test_a_job_at_a_limit_fits(name):
    OF_JOB.validate(extreme_job(name))


@no_deadline
@given(st.sampled_from(list(Job.model_fields)), any_json)
def test_nothing_that_the_schema_refuses_is_taken(key, value):
    if not OF_JOB.is_valid(data := BATCH | {key: value}):
        with pytest.raises(InvalidJob):
            parse_job(data)


@pytest.mark.parametrize(
    "keys",
    [
        {"name": None},
        {"name": "Web"},
        {"kind": "cron"},
        {"command": None},
        {"command": []},
        {"replicas": 2},
        {"instances": -1},
        {"instances": 1.5},
        {"instances": "many"},
        {"instances": True},
        {"resources": {"memory": 64}},
        {"resources": {"cpus": "500m"}},
        {"resources": {"cpus": 0}},
        {"resources": {"mem": "lots"}},
        {"ports": [8080]},
        {"ports": {"http": 70_000}},
        {"env": ["A=b"]},
        {"env": {"A": None}},
        {"env": {"HASCHED_RANK": "1"}},
        {"timeout": "5 minutes"},
        {"container": "nginx"},
        {"container": {"image": "nginx", "pul": "always"}},
        {"container": {"image": "nginx", "mounts": ["/a"]}},
        {"constraints": ["rack"]},
        {"constraints": [["hostname", "UNIQUE"]]},
        {"placement": "random"},
        {"needs": "db"},
        {"health": {"interval": "5s"}},
        {"health": {"http": "health"}},
        {"gang": "maybe"},
        {"schedule": "daily"},
        {"schedule": {"cron": "@daily", "overlap": "forbid"}},
        {"update": {"canary": 1}},
        {"kind": "Service", "retries": 1},
    ],
    ids=str,
)
def test_a_common_mistake_does_not_fit(keys):
    with pytest.raises(InvalidJob):
        parse_job(BATCH | keys)
    assert not OF_JOB.is_valid(BATCH | keys)
    assert not OF_FILE.is_valid(BATCH | keys)
    assert not OF_FILE.is_valid([BATCH, BATCH | keys])
