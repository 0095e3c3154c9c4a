"""Draws each figure of a run as a multiple of its baseline."""

from pathlib import Path

from matplotlib.figure import Figure as Canvas

from bench.report import Report, format_amount, format_ratio


def draw(report: Report, path: Path) -> None:
    bars = [
        (f"{result.row}: {figure.label}, against {name}", figure, ratio)
        for result in report.results
        for figure in result.measurements.figures
        for name, ratio in figure.ratios.items()
    ]
    canvas = Canvas(figsize=(14, 1.6 + 0.3 * len(bars)), layout="constrained")
    axes = canvas.subplots()
    for line, (_, figure, ratio) in enumerate(bars):
        axes.barh(line, ratio - 1, left=1, height=0.6, color="#2a7f62")
        text = f" {format_amount(figure.value, figure.unit)}, {format_ratio(ratio)}"
        axes.text(max(ratio, 1), line, text, va="center")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    axes.set_ylim(len(bars), -1)
    axes.set_xscale("log")
    axes.set_xlim(1 / 1000, 1000)
    axes.set_xticks([1 / 100, 1 / 10, 1, 10], ["100x less", "10x less", "baseline", "10x"])
    axes.axvline(1, color="black", linewidth=1)
    axes.spines[["top", "right", "left"]].set_visible(False)
    canvas.suptitle("\n".join(["Each figure divided by its baseline", *report.warnings]))
    canvas.savefig(path, dpi=120)
