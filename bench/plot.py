"""One picture of a run: by how much each figure beats its target, or misses it."""

from pathlib import Path

from matplotlib.figure import Figure as Canvas

from bench.figures import Figure
from bench.report import Report, amount

_COLOURS = {"met": "#2a7f62", "missed": "#c8452d"}
_WIDEST_MARGIN = 32


def draw(report: Report, path: Path) -> None:
    figures = [
        figure
        for result in report.results
        for figure in result.measurements.figures
        if figure.verdict in _COLOURS
    ]
    canvas = Canvas(figsize=(11, 1.6 + 0.3 * len(figures)), layout="constrained")
    axes = canvas.subplots()
    for line, figure in enumerate(figures):
        margin, colour = _margin(figure), _COLOURS[figure.verdict]
        axes.barh(line, margin - 1, left=1, height=0.6, color=colour)
        text = f" {amount(figure.value, figure.unit)}: {figure.verdict}"
        axes.text(max(margin, 1), line, text, va="center", color=colour)
    axes.set_yticks(range(len(figures)), [_label(figure) for figure in figures])
    axes.set_ylim(len(figures), -1)
    axes.set_xscale("log", base=2)
    axes.set_xlim(1 / _WIDEST_MARGIN, _WIDEST_MARGIN * 4)
    axes.set_xticks([1 / 16, 1 / 4, 1, 4, 16], ["16x worse", "4x", "target", "4x", "16x better"])
    axes.axvline(1, color="black", linewidth=1)
    axes.spines[["top", "right", "left"]].set_visible(False)
    canvas.suptitle("\n".join(["hasched against its targets", *report.warnings]))
    canvas.savefig(path, dpi=120)


def _label(figure: Figure) -> str:
    return f"{figure.label}, against {figure.baseline.name}" if figure.baseline else figure.label


def _margin(figure: Figure) -> float:
    """Above 1 is better than the target. A count that must be zero has no margin."""
    if not (figure.target and figure.limit and figure.value):
        return 1
    share = figure.value / figure.limit
    margin = share if figure.target.sense == ">=" else 1 / share
    return min(max(margin, 1 / _WIDEST_MARGIN), _WIDEST_MARGIN)
