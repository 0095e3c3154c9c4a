"""Writes a run's results as a Markdown table, and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.figures import Figure, RowResult
from hasched.local.directory import replace_text

_HEADINGS = ("Row", "Measure", "Result", "Baseline", "Ratio")


@dataclass
class Report:
    machine: dict[str, str]
    warnings: list[str]  # why these are not the real figures, if they are not
    results: list[RowResult] = field(default_factory=list)

    def save(self, path: Path) -> None:
        rows = [
            {
                "row": result.row,
                "seconds": round(result.seconds, 1),
                "error": result.error,
                "figures": [
                    asdict(figure) | {"ratios": figure.ratios}
                    for figure in result.measurements.figures
                ],
                "notes": result.measurements.notes,
            }
            for result in self.results
        ]
        document = {"warnings": self.warnings, "machine": self.machine, "rows": rows}
        replace_text(path, json.dumps(document, indent=2) + "\n")

    def __str__(self) -> str:
        machine = "; ".join(f"{name}: {value}" for name, value in self.machine.items())
        return "\n\n".join([*self.warnings, tabulate(self.results), f"Machine: {machine}."])


def tabulate(results: list[RowResult]) -> str:
    """The table, with the rows' notes below it."""
    lines: list[tuple[str, ...]] = []
    notes = []
    for result in results:
        name = f"`{result.row}`"
        if result.error:
            lines.append((name, "", "FAILED", "", ""))
            notes.append(f"- {name} failed: {result.error}")
        for n, figure in enumerate(result.measurements.figures):
            lines.append(("" if n else name, *_cells(figure)))
        notes += [f"- {name}: {note}" for note in result.measurements.notes]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *lines, strict=True)]
    rule = tuple("-" * width for width in widths)
    table = [
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (_HEADINGS, rule, *lines)
    ]
    return "\n".join([*table, "", *notes] if notes else table)


def format_amount(value: float, unit: str = "") -> str:
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()


def format_ratio(ratio: float) -> str:
    return f"{format_amount(1 / ratio)}x less" if 0 < ratio < 1 else f"{format_amount(ratio)}x"


def _cells(figure: Figure) -> tuple[str, ...]:
    baselines = "; ".join(
        f"{each.name}: {'absent' if each.value is None else format_amount(each.value, figure.unit)}"
        for each in figure.baselines
    )
    ratios = "; ".join(map(format_ratio, figure.ratios.values()))
    return figure.label, format_amount(figure.value, figure.unit), baselines, ratios
