"""A batch job whose ranks start, fail and retry together."""

from typing import Annotated

from pydantic import BeforeValidator

from hasched.spec import values
from hasched.spec.field_types import Schema, between, either, flag
from hasched.spec.sections.base import Section

# Every member is told every other's address, so a launch grows with the square of this.
MAX_GANG_SIZE = 1_000


class Gang(Section):
    """Ranks that start, fail and retry together."""

    ends_with: Annotated[int, between(0, MAX_GANG_SIZE - 1)] | None = None
    """The rank whose end ends the gang."""

    def normal_form(self) -> object:
        return super().normal_form() or True

    @classmethod
    def _complete_schema(cls, schema: Schema) -> None:
        super()._complete_schema(schema)
        schema |= either(flag(), schema)


def _parse_gang(value: object) -> object:
    if isinstance(value, dict | Gang):
        return value
    if not values.is_flag(value):
        raise ValueError(f"expected true, false or {{ends_with: 0}}, not {values.describe(value)}")
    return {} if values.flag(value) else None


GangOrFlag = Annotated[Gang | None, BeforeValidator(_parse_gang)]
