"""The types of a job's keys. Each pairs a parser from `values` with the JSON Schema of its input.

A schema never refuses what its parser accepts. It may accept a little more: it cannot count bytes,
or bound a number that is written as text.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from hasched.spec import units, values
from hasched.spec.field_errors import FieldError, raise_errors

Schema = dict[str, Any]
_Value = TypeVar("_Value")


class Parse:
    """Annotates a key with the parser of its value, and with the schema of what may be written."""

    def __init__(self, parse: Callable[[Any], object], schema: Schema, **keywords: Any) -> None:
        self.parse = parse
        self.schema = schema | keywords

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.parse, handler(kind))

    def __get_pydantic_json_schema__(self, _: CoreSchema, __: GetJsonSchemaHandler, /) -> Schema:
        return deepcopy(self.schema)


class ParseDuration(Parse):
    """Marks a number of seconds, which the normal form writes as in 1m30s."""


class MaxItems(Parse):
    """Limits a list. Its length is checked before its items are, so a huge one fails quickly."""

    def __init__(self, most: int, **keywords: Any) -> None:
        super().__init__(partial(values.limited_list, most=most), keywords, maxItems=most)

    def __get_pydantic_json_schema__(self, core: CoreSchema, of: GetJsonSchemaHandler, /) -> Schema:
        return of(core) | self.schema


class MaxKeys(Parse):
    """Limits a mapping, in the same way as MaxItems limits a list."""

    def __init__(self, most: int) -> None:
        super().__init__(partial(values.limited_mapping, most=most), {"maxProperties": most})

    def __get_pydantic_json_schema__(self, core: CoreSchema, of: GetJsonSchemaHandler, /) -> Schema:
        schema = of(core) | self.schema
        # pydantic's `patternProperties` would let every key through that does not match.
        for pattern, value in schema.pop("patternProperties", {}).items():
            schema["propertyNames"] |= {"type": "string", "pattern": pattern}
            schema["additionalProperties"] = value
        return schema


def types_of(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def either(*schemas: Schema) -> Schema:
    """One schema for the values of several, which must have no type in common."""
    keywords = {keyword: value for schema in schemas for keyword, value in schema.items()}
    return keywords | {"type": list(dict.fromkeys(t for each in schemas for t in types_of(each)))}


def any_case(*words: str) -> str:
    """A pattern that ignores case. A schema's patterns have no flags."""
    return "|".join(
        "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words
    )


def matching(*patterns: str) -> Schema:
    """Text that matches one of the patterns, with any space around it."""
    return {"type": "string", "pattern": rf"^\s*(?:{'|'.join(patterns)})\s*$"}


def name_like(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$", "maxLength": values.MAX_NAME_LENGTH}


def line_like(pattern: str) -> Schema:
    return {"type": "string", "pattern": pattern, "maxLength": values.MAX_LINE_BYTES}


def integer(least: int, most: int, *or_text: str) -> Schema:
    number = {"type": "integer", "minimum": least, "maximum": most}
    return either(number, matching(units.NUMBER, *or_text))


def amount(least: float, *or_text: str) -> Schema:
    number = {"type": "number", "minimum": least, "maximum": values.MAX_AMOUNT}
    return either(number, matching(units.NUMBER, *or_text))


def duration(*or_text: str, positive: bool = False) -> Schema:
    bound = "exclusiveMinimum" if positive else "minimum"
    seconds = {"type": "number", bound: 0, "maximum": units.MAX_DURATION_SECONDS}
    return either(seconds, matching(units.DURATION, units.NUMBER, *or_text))


def flag(*or_text: str) -> Schema:
    return either({"type": "boolean"}, matching(any_case(*values.TRUE, *values.FALSE), *or_text))


def between(least: int, most: int) -> Parse:
    return Parse(partial(values.whole_number, least=least, most=most), integer(least, most))


def one_of(*words: str) -> Parse:
    choose = partial(values.choice, words=words)
    return Parse(choose, matching(any_case(*words)), examples=list(words))


def from_text(kind: type[_Value], parse: Callable[[str], _Value], schema: Schema) -> Parse:
    """For a class whose instances are written as the one line that their `str` returns."""
    return Parse(lambda v: parse(values.text(str(v) if isinstance(v, kind) else v)), schema)


def resources_over(defaults: Mapping[str, float], *, of_task: bool = True) -> Parse:
    """Amounts by name. They are laid over `defaults`, and sorted. A task's zeros are dropped."""
    least = 0.001 if of_task else 0

    def parse(value: object) -> object:
        if not isinstance(value, dict):
            return value
        values.limited_mapping(value, values.MAX_RESOURCES)
        amounts, errors = dict(defaults), []
        for name, given in value.items():
            try:
                values.resource_name(name)
                if given is not None:
                    amounts[name] = values.amount(name, given, of_task=of_task)
            except ValueError as error:
                errors.append(
                    FieldError((str(name).encode(errors="replace").decode(),), str(error))
                )
        raise_errors(errors)
        stored = {name: n for name, n in sorted(amounts.items()) if n or not of_task}
        return values.limited_mapping(stored, values.MAX_RESOURCES)

    def optional(schema: Schema, description: str) -> Schema:
        return either(schema, {"type": "null", "description": description})

    refused = [word for word, right in values.MESOS_SPELLING.items() if word != right]
    return Parse(
        parse,
        {"type": "object", "maxProperties": values.MAX_RESOURCES},
        propertyNames=name_like(values.RESOURCE_NAME) | {"not": {"enum": [*refused, "ports"]}},
        additionalProperties=optional(amount(0), "A scalar resource that agents offer."),
        properties={
            "cpus": optional(amount(least), "Cores, as in 0.5."),
            "mem": optional(amount(least, units.SIZE), "MiB, or as in 1GiB."),
            "disk": optional(amount(0, units.SIZE), "Sandbox space: MiB, or as in 10GiB."),
            "gpus": optional(integer(0, values.MAX_AMOUNT), "Whole GPUs."),
        },
    )


TEXT = {"type": "string", "maxLength": values.MAX_TEXT_BYTES}
SCRIPT = TEXT | {"pattern": r"\S"}
PORT_NUMBER = either(integer(1, 65_535, any_case("any")), {"type": "null"})
_WORDS = {"type": "array", "items": TEXT, "minItems": 1, "maxItems": values.MAX_WORDS}
_NOT_RESERVED = {"not": {"pattern": f"^{values.SET_BY_SCHEDULER}$"}}

Text = Annotated[str, Parse(values.text, TEXT)]
Line = Annotated[str, Parse(values.line, line_like(r"\S"))]
Flag = Annotated[bool, Parse(values.flag, flag())]
Command = Annotated[str | tuple[str, ...], Parse(values.command, either(SCRIPT, _WORDS))]
Base64 = Annotated[str, Parse(values.base64_text, TEXT, pattern=r"^[A-Za-z0-9+/=\s]*$")]
Quota = Annotated[dict[str, float], resources_over({}, of_task=False)]
Duration = Annotated[float, ParseDuration(values.duration, duration())]
PositiveDuration = Annotated[
    float, ParseDuration(values.positive_duration, duration(positive=True))
]
DurationOrNever = Annotated[
    float | Literal["never"],
    ParseDuration(values.duration_or_never, duration(any_case("never")), examples=["5m", "never"]),
]
JobName = Annotated[str, Parse(values.job_name, name_like(values.JOB_NAME))]
NamespaceName = Annotated[str, Parse(values.namespace_name, name_like(values.NAMESPACE_NAME))]
PortName = Annotated[str, Parse(values.port_name, name_like(values.PORT_NAME))]
LabelName = Annotated[str, Parse(values.label_name, name_like(values.LABEL_NAME))]
SecretName = Annotated[str, Parse(values.secret_name, name_like(values.FILE_NAME))]
UserName = Annotated[str, Parse(values.user_name, name_like(values.USER_NAME))]
RoleName = Annotated[str, Parse(values.role_name, name_like(r"[^\x00-\x20\x7f\\]+"))]
VariableName = Annotated[
    str, Parse(values.variable_name, name_like(values.VARIABLE_NAME) | _NOT_RESERVED)
]
