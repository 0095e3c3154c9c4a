"""A run's results as a table for people, and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.figures import Figure, RowResult
from hasched.local.directory import replace_text

_HEADINGS = ("Row", "Measure", "hasched", "Against", "Ratio", "Target", "Verdict")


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
                "broken": result.error,
                "figures": [
                    asdict(figure) | {"ratio": figure.ratio, "verdict": figure.verdict}
                    for figure in result.measurements.figures
                ],
                "notes": result.measurements.notes,
            }
            for result in self.results
        ]
        document = {"caveats": self.warnings, "machine": self.machine, "rows": rows}
        replace_text(path, json.dumps(document, indent=2) + "\n")

    def __str__(self) -> str:
        machine = "; ".join(f"{name}: {value}" for name, value in self.machine.items())
        return "\n\n".join([*self.warnings, tabulate(self.results), machine])


def tabulate(results: list[RowResult]) -> str:
    """In Markdown, with the notes below."""
    lines: list[tuple[str, ...]] = []
    notes = []
    for result in results:
        if result.error:
            lines.append((result.row, "", "", "", "", "", "BROKEN"))
            notes.append(f"- {result.row} broke: {result.error}")
        for n, figure in enumerate(result.measurements.figures):
            lines.append(("" if n else result.row, *_cells(figure)))
        notes += [f"- {result.row}: {note}" for note in result.measurements.notes]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *lines, strict=True)]
    rule = tuple("-" * width for width in widths)
    table = [
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (_HEADINGS, rule, *lines)
    ]
    return "\n".join([*table, "", *notes] if notes else table)


def amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()


def _cells(figure: Figure) -> tuple[str, ...]:
    against = ratio = ""
    if baseline := figure.baseline:
        theirs = "absent" if baseline.value is None else amount(baseline.value, figure.unit)
        against = f"{baseline.name}: {theirs}"
    if times := figure.ratio:
        ratio = f"{times:.2f}x" if times >= 1 else f"{amount(1 / times, '')}x less"
    target = figure.target.wording if figure.target else ""
    return figure.label, amount(figure.value, figure.unit), against, ratio, target, figure.verdict
