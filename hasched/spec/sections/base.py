"""The base class of a job and of each mapping inside it."""

import ast
import inspect
import textwrap
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

from hasched.spec.field_errors import written_keys
from hasched.spec.field_types import ParseDuration, Schema, either
from hasched.spec.units import format_duration

STORED = "stored"
"""The validation context of a job that is read back from the store."""


def is_stored(info: ValidationInfo) -> bool:
    """A rule that is stricter than an earlier release's must skip stored jobs, so they run on."""
    return bool(info.context == STORED)


class Section(BaseModel):
    """A key whose value is None counts as left out. A key's docstring goes into the JSON Schema."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        json_schema_extra=lambda schema, model: model._complete_schema(schema),
    )

    shorthand_key: ClassVar[str | None] = None
    """If plain text may stand for the whole mapping, the key that it sets."""

    @classmethod
    @cache
    def keys_marked(cls, marker: object) -> tuple[str, ...]:
        """The keys whose annotation holds `marker`, or an instance of it if it is a class."""

        def holds(part: object) -> bool:
            return marker in (part, type(part)) or any(map(holds, get_args(part)))

        fields = cls.model_fields.items()
        return tuple(key for key, f in fields if any(map(holds, [f.annotation, *f.metadata])))

    def normal_form(self) -> object:
        """Spells defaults out, so that a stored job keeps its meaning if one ever changes."""
        keys = zip(written_keys(type(self)), self, strict=False)
        return {k: self._normalized(k, v) for k, (_, v) in keys if v not in (None, (), {})}

    @classmethod
    def _normalized(cls, key: str, value: object) -> object:
        if isinstance(value, float) and key in cls.keys_marked(ParseDuration):
            return format_duration(value)
        return _plain(value)

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Adds the defaults that depend on other keys. Nothing in `keys` is validated yet."""
        return keys

    @model_validator(mode="before")
    @classmethod
    def _prepare_keys(cls, data: object) -> object:
        if isinstance(data, str) and cls.shorthand_key:
            data = {cls.shorthand_key: data}
        if not isinstance(data, Mapping):
            return data
        # An unknown key stays even if it is empty, so that it is reported.
        keys = {k: v for k, v in data.items() if v is not None or k not in written_keys(cls)}
        return cls._with_implied_keys(keys)

    @classmethod
    def _complete_schema(cls, schema: Schema) -> None:
        """Adds what `_prepare_keys` accepts, and writes defaults as the normal form does."""
        del schema["title"]
        properties, docstrings = schema["properties"], _key_docstrings(cls)
        shorthand = properties.get(cls.shorthand_key, {})
        for name, (key, field) in zip(cls.model_fields, written_keys(cls).items(), strict=True):
            properties[key].pop("title", None)
            if not field.is_required():
                default = field.get_default(call_default_factory=True)
                properties[key] = {
                    "anyOf": [properties[key], {"type": "null"}],
                    "default": None if default is None else cls._normalized(key, default),
                }
            properties[key]["description"] = docstrings[name]
        if cls.shorthand_key:
            schema |= either(shorthand, schema)


def _key_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """pydantic's `use_attribute_docstrings` would do this on import, and double its time."""
    docstrings = {}
    for each in reversed(model.__mro__[: model.__mro__.index(Section)]):
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(each))).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    docstrings[key] = " ".join(text.split())
    return docstrings


def requires_any(*keys: str) -> Schema:
    """The schema of a mapping that gives at least one of `keys`."""
    given = {"not": {"type": "null"}}
    return {"anyOf": [{"required": [key], "properties": {key: given}} for key in keys]}


def _plain(value: object) -> object:
    """A validated value as plain JSON."""
    match value:
        case Section():
            return value.normal_form()
        case tuple():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case float():
            return int(value) if value == int(value) else value
        case int() | None:
            return value
    return str(value)
