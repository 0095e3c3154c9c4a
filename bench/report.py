"""A run's results as a table for people, and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.figures import Figure, Outcome
from hasched.local.directory import replace_text

_HEADINGS = ("Row", "Measure", "hasched", "Against", "Ratio", "Target", "Verdict")


@dataclass
class Report:
    machine: dict[str, str]
    caveats: list[str]  # why these are not the real figures, if they are not
    outcomes: list[Outcome] = field(default_factory=list)

    def save(self, path: Path) -> None:
        rows = [
            {
                "row": outcome.row,
                "seconds": round(outcome.seconds, 1),
                "broken": outcome.broken,
                "figures": [
                    asdict(figure) | {"ratio": figure.ratio, "verdict": figure.verdict}
                    for figure in outcome.findings.figures
                ],
                "notes": outcome.findings.notes,
            }
            for outcome in self.outcomes
        ]
        document = {"caveats": self.caveats, "machine": self.machine, "rows": rows}
        replace_text(path, json.dumps(document, indent=2) + "\n")

    def __str__(self) -> str:
        machine = "; ".join(f"{name}: {value}" for name, value in self.machine.items())
        return "\n\n".join([*self.caveats, tabulate(self.outcomes), machine])


def tabulate(outcomes: list[Outcome]) -> str:
    """In Markdown, with the notes below."""
    lines: list[tuple[str, ...]] = []
    notes = []
    for outcome in outcomes:
        if outcome.broken:
            lines.append((outcome.row, "", "", "", "", "", "BROKEN"))
            notes.append(f"- {outcome.row} broke: {outcome.broken}")
        for n, figure in enumerate(outcome.findings.figures):
            lines.append(("" if n else outcome.row, *_cells(figure)))
        notes += [f"- {outcome.row}: {note}" for note in outcome.findings.notes]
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
    if rival := figure.rival:
        theirs = "absent" if rival.value is None else amount(rival.value, figure.unit)
        against = f"{rival.name}: {theirs}"
    if times := figure.ratio:
        ratio = f"{times:.2f}x" if times >= 1 else f"{amount(1 / times, '')}x less"
    target = figure.target.wording if figure.target else ""
    return figure.label, amount(figure.value, figure.unit), against, ratio, target, figure.verdict
