"""What the mappings inside a job have in common, and the types that their keys share."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from hasched.spec import values
from hasched.spec.units import format_duration

_Value = TypeVar("_Value")

Text = Annotated[str, BeforeValidator(values.text)]
Flag = Annotated[bool, BeforeValidator(values.flag)]
JobName = Annotated[str, BeforeValidator(values.job_name)]
PortName = Annotated[str, BeforeValidator(values.port_name)]
Command = Annotated[str | tuple[str, ...], BeforeValidator(values.command)]
PositiveDuration = Annotated[float, BeforeValidator(values.positive_duration)]

STORED = "stored"
"""The validation context of a job that is read back from the store."""


def is_stored(info: ValidationInfo) -> bool:
    """A rule that is stricter than an earlier release's skips stored jobs, so that they run on."""
    return bool(info.context == STORED)


class Section(BaseModel):
    """A mapping inside a job. As in the job itself, a key whose value is None is left out."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    short_for: ClassVar[str | None] = None
    """The key that bare text sets, where that may stand for the mapping."""
    durations: ClassVar[tuple[str, ...]] = ()

    def normal_form(self) -> object:
        """Spells defaults out, so that a stored job keeps its meaning if one ever changes."""
        return {
            key: format_duration(value) if key in self.durations else written(value)
            for key, value in self
            if value not in (None, (), {})
        }

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Adds the defaults that depend on other keys. Nothing in `keys` is checked yet."""
        return keys

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, data: object) -> object:
        if isinstance(data, str) and cls.short_for:
            data = {cls.short_for: data}
        if not isinstance(data, Mapping):
            return data
        return cls._with_implied_keys(without_empty_keys(data, cls))


def without_empty_keys(data: Mapping[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Keeps unknown keys, so that they are reported."""
    return {k: v for k, v in data.items() if v is not None or k not in model.model_fields}


def written(value: object) -> object:
    """A checked value as the normal form has it."""
    match value:
        case Section():
            return value.normal_form()
        case tuple():
            return [written(item) for item in value]
        case dict():
            return {key: written(item) for key, item in value.items()}
        case float():
            return int(value) if value == int(value) else value
        case int():
            return value
    return str(value)


def section_in(annotation: object) -> type[Section] | None:
    """The section that a key of this type holds, alone or in a list."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def from_text(kind: type[_Value], parse: Callable[[str], _Value]) -> PlainValidator:
    """Reads a value that is written as one line, which its `str` gives back."""

    def read(value: object) -> _Value:
        return parse(values.text(str(value) if isinstance(value, kind) else value))

    return PlainValidator(read, json_schema_input_type=str)


def list_of_at_most(most: int) -> BeforeValidator:
    return BeforeValidator(lambda value: values.short_list(value, most))


def mapping_of_at_most(most: int) -> BeforeValidator:
    return BeforeValidator(lambda value: values.short_mapping(value, most))


def between(least: int, most: int) -> BeforeValidator:
    return BeforeValidator(lambda value: values.whole_number(value, least, most))


def one_of(*words: str) -> BeforeValidator:
    return BeforeValidator(lambda value: values.choice(value, words))
