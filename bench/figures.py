"""A measured figure, what it is compared with, and whether it meets its target."""

import operator
from dataclasses import dataclass, field
from typing import Literal

_HOLDS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    """A bound on the figure or, if it has a rival, on the figure divided by the rival's."""

    sense: Literal["<=", "<", ">="]
    bound: float
    wording: str


@dataclass(frozen=True)
class Baseline:
    name: str
    value: float | None  # None if it could not take part


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    target: Target | None = None
    baseline: Baseline | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline.value if self.baseline and self.baseline.value else None

    @property
    def limit(self) -> float | None:
        """The target, in the figure's own unit."""
        if self.target is None or self.baseline is None:
            return self.target.bound if self.target else None
        return None if self.baseline.value is None else self.target.bound * self.baseline.value

    @property
    def verdict(self) -> Literal["met", "missed", "not judged", ""]:
        if self.target is None:
            return ""
        if self.limit is None:
            return "not judged"
        return "met" if _HOLDS[self.target.sense](self.value, self.limit) else "missed"


@dataclass
class Measurements:
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RowResult:
    row: str
    seconds: float
    measurements: Measurements
    error: str | None = None  # why there are no figures


NONE_AT_ALL = Target("<=", 0, "none")


def times_quicker(factor: int) -> Target:
    return Target("<=", 1 / factor, f"{factor}x less")


def within(factor: float) -> Target:
    return Target("<=", factor, f"within {factor:g}x")
