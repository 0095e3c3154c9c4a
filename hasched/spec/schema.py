"""The JSON Schemas of a job, a job file and a namespace file. pydantic generates them.

They use only keywords that mean the same in draft 7, which editors know, and in 2020-12, which
OpenAPI uses.
"""

import re
from functools import cache
from typing import Any

from hasched.spec.field_types import Schema, either, types_of
from hasched.spec.files import IGNORED_KEY
from hasched.spec.job import Job
from hasched.spec.namespace import Namespace
from hasched.spec.sections.base import Section


def job_schema() -> Schema:
    return _flat_schema(Job, unquoted_text=False)


@cache
def job_file_schema() -> Schema:
    return _file_schema("job", Job)


def namespace_file_schema() -> Schema:
    return _file_schema("namespace", Namespace)


def _flat_schema(model: type[Section], *, unquoted_text: bool) -> Schema:
    """The model's schema, with no references and few `anyOf`s, which editors explain badly.

    With `unquoted_text`, text may look like a number or a boolean, as `1.10` does in a YAML file,
    and any text may hold a variable.
    """
    generated = model.model_json_schema()
    definitions = generated.pop("$defs", {})

    def flatten(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(flatten, node))
        if not isinstance(node, dict):
            return node
        schema = {keyword: flatten(value) for keyword, value in node.items()}
        if reference := schema.pop("$ref", None):
            return flatten(definitions[reference.rpartition("/")[2]]) | schema
        if "anyOf" in schema and all("type" in choice for choice in schema["anyOf"]):
            return either(*schema.pop("anyOf")) | schema
        if unquoted_text and "string" in (types := types_of(schema)):
            for kind, sample in (("number", "1"), ("boolean", "true")):
                if "integer" not in types and re.search(schema.get("pattern", ""), sample):
                    schema = either(schema, {"type": kind})
            if "pattern" in schema:
                schema["pattern"] += r"|\$\{\{"
        return schema

    flat: Schema = flatten(generated)
    return flat


def _file_schema(noun: str, model: type[Section]) -> Schema:
    """The schema of one document of a file: one item, or a list of them."""
    item = {"$ref": f"#/definitions/{noun}"}
    only_anchors = {"type": ["object", "null"], "propertyNames": {"pattern": IGNORED_KEY}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"hasched {noun} file",
        "description": f"A {noun}, or a list of {noun}s.",
        "anyOf": [item, {"type": "array", "items": {"anyOf": [item, only_anchors]}}, only_anchors],
        "definitions": {
            noun: _flat_schema(model, unquoted_text=True) | {"patternProperties": {IGNORED_KEY: {}}}
        },
    }
