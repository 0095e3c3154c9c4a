"""Keeps docs/jobs.md in step with the model."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from hasched import Job
from hasched.spec.field_errors import nested_model, written_keys
from hasched.spec.job import SERVICE_ONLY
from hasched.spec.sections.placement import Constraint

PAGE = (Path(__file__).parents[2] / "docs" / "jobs.md").read_text()
SECTIONS = {
    key: s for key, field in Job.model_fields.items() if (s := nested_model(field.annotation))
}
MODELS = {"## Keys": Job} | {f"### `{key}`": section for key, section in SECTIONS.items()}
# The least that each model needs beside the key whose default is read.
LEAST = {
    "Job": {"name": "a", "kind": "batch", "command": "x"},
    "Executor": {"command": "x"},
    "Container": {"image": "x"},
    "InlineFile": {"text": "x"},
    "Fetch": {"uri": "/x"},
    "Member": {"name": "x"},
    "Sidecar": {"name": "x"},
    "Need": {"job": "x"},
    "Health": {"command": "x"},
    "Ready": {"http": "/"},
    "Schedule": {"cron": "@daily"},
}
IN_WORDS = {
    ("Job", "parallelism"): ("all ranks", None),
    ("Job", "replace_after"): ("`5m` or `never`", None),
    ("Job", "update"): ("see below", SECTIONS["update"]()),
    ("Job", "backoff"): ("see below", SECTIONS["backoff"]()),
    ("Health", "port"): ("the first port", None),
    ("Ready", "port"): ("the first port", None),
    ("Update", "min_ready"): ("`10s`", None),
}


def under(heading):
    return PAGE.split(f"\n{heading}\n")[1].split("\n#")[0]


def defaults_under(heading):
    return dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", under(heading), re.MULTILINE))


@pytest.mark.parametrize("heading", MODELS)
def test_the_page_has_each_key_with_its_default(heading):
    model, stated = MODELS[heading], defaults_under(heading)
    assert list(stated) == list(written_keys(model))
    for key, field in written_keys(model).items():
        default = field.get_default(call_default_factory=True)
        if field.is_required():
            assert stated[key] == "required"
        elif (model.__name__, key) in IN_WORDS:
            assert (stated[key], default) == IN_WORDS[model.__name__, key]
        elif default in (None, (), {}):
            assert stated[key] == "none"
        else:
            value = YAML(typ="safe").load(stated[key].strip("`"))
            kind = {"kind": "service"} if key in model.keys_marked(SERVICE_ONLY) else {}
            built = model.model_validate(LEAST.get(model.__name__, {}) | kind | {key: value})
            assert (key, value is None, getattr(built, key)) == (key, False, default)


def test_the_page_shows_each_operator():
    shown = re.findall(r"`((?:rack|hostname) [^`]+)`", under("### `constraints`"))
    assert len({Constraint.parse(text).operator for text in shown}) == 9
