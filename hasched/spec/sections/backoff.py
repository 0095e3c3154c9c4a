"""How long a rank waits before it is tried again."""

import math
from typing import Annotated, Any

from pydantic import ValidationInfo, field_validator

from hasched.spec import field_types as types
from hasched.spec import values
from hasched.spec.sections.base import Section
from hasched.spec.units import format_duration

_FIRST_S, _MAX_S = 0.5, 60.0
_FACTOR = types.Parse(values.factor, types.amount(1), maximum=values.MAX_FACTOR)


class Backoff(Section):
    """The delay after a failure."""

    first: types.Duration = _FIRST_S
    """The delay after a rank's first failure."""
    max: types.Duration = _MAX_S
    """The longest delay. Left out, it is 1m, or first if that is longer."""
    factor: Annotated[float, _FACTOR] = 2.0
    """Each further failure multiplies the delay by this."""

    def delay_after(self, earlier_failures: int) -> float:
        if not self.first:
            return 0
        # Compared as logarithms, since the power overflows after a few hundred failures.
        if earlier_failures * math.log(self.factor) >= math.log(self.max / self.first):
            return self.max
        return self.first * self.factor**earlier_failures

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        try:
            first = values.duration(keys.get("first", _FIRST_S))
        except ValueError:
            return keys  # reported for its own key
        return {"max": max(first, _MAX_S)} | keys

    @field_validator("max")
    @classmethod
    def _refuse_below_first(cls, longest: float, info: ValidationInfo) -> float:
        if longest < (first := info.data.get("first", 0)):
            raise ValueError(f"this is shorter than 'first', which is {format_duration(first)}")
        return longest
