"""Namespace files, and job files that name namespaces."""

import io
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from hasched import InvalidJob, Namespace, load_jobs, load_namespaces
from hasched.cli import main

ROOT = Path(__file__).parents[2]
SHOP = "name: shop\nguarantee: {cpus: 6, mem: 1024}\nusers: ['1000']\nhost_access: true\n"
WEB = "name: web\nkind: service\ncommand: serve\n"


def file(content):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    stream.name = "f"
    return stream


def problems(load, content, **options):
    with pytest.raises(InvalidJob) as caught:
        load(file(content), **options)
    return caught.value.problems


@pytest.mark.parametrize(
    "content",
    [
        SHOP.replace("\n", "\r\n").encode("utf-16"),
        SHOP.replace("1024", "1GiB").replace("'1000'", "1000").replace("true", "yes"),
        f"---\n{SHOP}limit:\nx-note: ignored\n---\n",
        json.dumps([YAML(typ="safe").load(SHOP)]),
    ],
)
def test_a_namespace_means_the_same_however_it_is_written(content):
    [shop] = load_namespaces(file(content))
    assert shop.normal_form() == {
        "name": "shop",
        "guarantee": {"cpus": 6, "mem": 1024},
        "limit": {},
        "weight": 1,
        "users": ["1000"],
        "roles": [],
        "host_access": True,
    }


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "f: there is no namespace in it"),
        ("weight: 2", "f:1: name: this key is required"),
        (f"{SHOP}limit:\n  cpus: 5\n", "f:6: limit.cpus: this is below the guarantee of 6"),
        (f"{SHOP}limits: {{cpus: 9}}", "f:5: limits: unknown key; did you mean 'limit'?"),
        (f"{SHOP}limit: {{cpu: 9}}", "f:5: limit.cpu: "),
        (f"{SHOP}limit: 9", "f:5: limit: expected a mapping"),
        (f"{SHOP}weight: 0", "f:5: weight: expected a weight from 0.001"),
        (f"{SHOP}---\nname: shop", "f:6: name: 'shop' is already used at f:1"),
        (WEB, "f:2: kind: unknown key; if this is a job, use `hasched apply`"),
    ],
)
def test_a_mistake_has_its_line(content, problem):
    assert problems(load_namespaces, content)[0].startswith(problem)


def test_a_namespace_given_as_a_job_is_recognised():
    assert "use `hasched namespace apply`" in "\n".join(problems(load_jobs, SHOP))


def test_a_name_is_repeated_only_within_a_namespace():
    both = f"{WEB}---\n{WEB}namespace: shop\n"
    assert [job.full_name for job in load_jobs(file(both))] == ["web", "web@shop"]
    assert problems(load_jobs, both, namespace="shop") == [
        "f:5: name: 'web@shop' is already used at f:1; rename one"
    ]
    assert "already used" in problems(load_jobs, both.replace("shop", "default"))[0]


def test_a_cycle_is_reported_in_its_own_namespace():
    ring = f"{WEB}needs: [db]\nnamespace: shop\n---\n{WEB.replace('web', 'db')}needs: [web]\n"
    assert len(load_jobs(file(ring))) == 2
    [problem] = problems(load_jobs, ring, namespace="shop")
    assert problem.endswith("cycle: web@shop -> db@shop -> web@shop")


def test_the_offline_commands_take_the_chosen_namespace():
    def printed(*words, stdin):
        return (
            CliRunner().invoke(main, words, input=stdin, env={"HASCHED_NAMESPACE": "shop"}).stdout
        )

    assert printed("validate", "-", stdin=WEB).startswith("web@shop: valid")
    imported = printed("import", "marathon", "-", stdin='{"id": "/web", "cmd": "serve"}')
    assert [job.full_name for job in load_jobs(file(imported))] == ["web@shop"]


def test_the_schema_takes_the_example_and_the_manual_and_marks_mistakes():
    validator = Draft7Validator(json.loads(CliRunner().invoke(main, "schema namespace").stdout))
    validator.check_schema(validator.schema)
    page = (ROOT / "docs/namespaces.md").read_text()
    manual = re.search(r"```yaml\n(.*?)```", page, re.S)[1]
    for text in (manual, (ROOT / "examples/teams/namespaces.yaml").read_text()):
        assert load_namespaces(file(text))
        assert all(map(validator.is_valid, YAML(typ="safe").load_all(text)))
    for mistake in ({"name": "Shop"}, {"limits": {}}, {"weight": 0}, {"limit": {"cpus": "many"}}):
        assert not validator.is_valid({"name": "shop"} | mistake)
    table = page.partition("## Defining one")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", table, re.M) == list(Namespace.model_fields)
