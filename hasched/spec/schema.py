"""The JSON Schemas of one job and of a job file. pydantic generates them from the job model.

They use only keywords that mean the same in draft 7, which editors know, and in 2020-12, which
OpenAPI uses.
"""

import re
from functools import cache
from typing import Any

from hasched.spec.field_types import Schema, either, types_of
from hasched.spec.files import IGNORED_KEY
from hasched.spec.job import Job


def job_schema(*, unquoted_text: bool = False) -> Schema:
    """The schema of one job, with no references and few `anyOf`s, which editors explain badly.

    With `unquoted_text`, text may look like a number or a boolean, as `1.10` does in a YAML file.
    """
    generated = Job.model_json_schema()
    definitions = generated.pop("$defs")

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
        return schema

    flat: Schema = flatten(generated)
    return flat


@cache
def job_file_schema() -> Schema:
    """The schema of one document of a job file: a job, or a list of jobs."""
    job = {"$ref": "#/definitions/job"}
    only_anchors = {"type": ["object", "null"], "propertyNames": {"pattern": IGNORED_KEY}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hasched job file",
        "description": "A job, or a list of jobs.",
        "anyOf": [job, {"type": "array", "items": {"anyOf": [job, only_anchors]}}, only_anchors],
        "definitions": {
            "job": job_schema(unquoted_text=True) | {"patternProperties": {IGNORED_KEY: {}}}
        },
    }
