"""JSON Schemas of the single values in a job, as the readers in `values` take them.

A shape never refuses what its reader takes. It may take a little more: a schema cannot count
bytes, or bound a number that is written as text. Only keywords that mean the same in draft 7, which
editors know, and in 2020-12, which OpenAPI uses, appear here.
"""

from typing import Any

from hasched.spec import units, values
from hasched.spec.amounts import MAX_RESOURCES

Shape = dict[str, Any]


def any_case(*words: str) -> str:
    """A pattern, since a schema's have no flags."""
    return "|".join(
        "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words
    )


def matching(*patterns: str) -> Shape:
    """Text that is one of these, with any space around it."""
    return {"type": ["string"], "pattern": rf"^\s*(?:{'|'.join(patterns)})\s*$"}


def either(*shapes: Shape) -> Shape:
    """Of shapes with no type in common. Editors explain one list of types better than `anyOf`."""
    keywords = {keyword: value for shape in shapes for keyword, value in shape.items()}
    return keywords | {"type": [kind for shape in shapes for kind in shape["type"]]}


def or_null(shape: Shape) -> Shape:
    return shape if "null" in shape["type"] else either(shape, {"type": ["null"]})


def choice(*words: str) -> Shape:
    """Editors offer the examples."""
    return matching(any_case(*words)) | {"examples": list(words)}


def name(pattern: str) -> Shape:
    return {"type": ["string"], "pattern": f"^{pattern}$", "maxLength": values.MAX_NAME_LENGTH}


def line(pattern: str = r"\S") -> Shape:
    return {"type": ["string"], "pattern": pattern, "maxLength": values.MAX_LINE_BYTES}


def whole(least: int, most: int, *or_text: str) -> Shape:
    number = {"type": ["integer"], "minimum": least, "maximum": most}
    return either(number, matching(units.NUMBER, *or_text))


def amount(*or_text: str, least: float = 0) -> Shape:
    number = {"type": ["number"], "minimum": least, "maximum": values.MAX_AMOUNT}
    return either(number, matching(units.NUMBER, *or_text))


def duration(*or_text: str, positive: bool = False) -> Shape:
    bound = "exclusiveMinimum" if positive else "minimum"
    seconds = {"type": ["number"], bound: 0, "maximum": units.MAX_DURATION_SECONDS}
    return either(seconds, matching(units.DURATION, units.NUMBER, *or_text))


def flag(*or_text: str) -> Shape:
    return either({"type": ["boolean"]}, matching(any_case(*values.TRUE, *values.FALSE), *or_text))


def list_of(item: Shape, most: int) -> Shape:
    return {"type": ["array"], "items": item, "maxItems": most}


def mapping_of(key: Shape, value: Shape, most: int) -> Shape:
    entries = {"propertyNames": key, "additionalProperties": value, "maxProperties": most}
    return {"type": ["object"], **entries}


TEXT: Shape = {"type": ["string"], "maxLength": values.MAX_TEXT_BYTES}
SCRIPT = TEXT | {"pattern": r"\S"}
COMMAND = either(SCRIPT, list_of(TEXT, values.MAX_WORDS) | {"minItems": 1})
JOB_NAME = name(values.JOB_NAME)
PORT_NAME = name(values.PORT_NAME)
VARIABLE_NAME = name(values.VARIABLE_NAME) | {"not": {"pattern": f"^{values.SET_BY_SCHEDULER}$"}}

_MISSPELT = [word for word, right in values.MESOS_SPELLING.items() if word != right]
_RESOURCE_NAME = name(values.RESOURCE_NAME) | {"not": {"enum": [*_MISSPELT, "ports"]}}
RESOURCES = mapping_of(_RESOURCE_NAME, or_null(amount()), MAX_RESOURCES) | {
    "properties": {
        "cpus": or_null(amount(least=0.001)) | {"description": "Cores, as in 0.5."},
        "mem": or_null(amount(units.SIZE, least=0.001)) | {"description": "MiB, or as in 1GiB."},
        "disk": or_null(amount(units.SIZE))
        | {"description": "Sandbox space: MiB, or as in 10GiB."},
        "gpus": or_null(whole(0, values.MAX_AMOUNT)) | {"description": "Whole GPUs."},
    }
}
