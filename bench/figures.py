"""What a row of the benchmark returns: figures, the baselines beside them, and notes."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Baseline:
    name: str
    value: float | None  # None if that scheduler is not installed


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    baselines: Sequence[Baseline] = ()  # from the same run, in the same unit

    @property
    def ratios(self) -> dict[str, float]:
        """The figure divided by each baseline, by the baseline's name."""
        return {each.name: self.value / each.value for each in self.baselines if each.value}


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
