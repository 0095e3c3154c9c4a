"""The report gives each figure's ratio to its baselines, and names a row that failed."""

import json

from bench.__main__ import run_row
from bench.figures import Baseline, Figure, Measurements, RowResult
from bench.harness import Harness
from bench.plot import draw
from bench.report import Report
from bench.rows import ROWS
from bench.scale import QUICK
from bench.testbed import InvalidRun


def test_figures_and_a_failure_reach_the_table_the_json_and_the_plot(tmp_path, monkeypatch):
    def fail(_):
        raise InvalidRun("a task ran twice")

    monkeypatch.setitem(ROWS, "cpu", fail)
    figures = [
        Figure("Crash", 500, "ms", [Baseline("textbook", 10_000), Baseline("idle", 200)]),
        Figure("Rate", 1234, "", [Baseline("pymesos", None)]),
    ]
    failed = run_row(Harness(QUICK, tmp_path), "cpu")
    report = Report({"cores": "2"}, [], [RowResult("failover", 1, Measurements(figures)), failed])

    lines = str(report).split("\n")[2:5]
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines] == [
        ["`failover`", "Crash", "500 ms", "textbook: 10,000 ms; idle: 200 ms", "20x less; 2.5x"],
        ["", "Rate", "1,234", "pymesos: absent", ""],
        ["`cpu`", "", "FAILED", "", ""],
    ]
    report.save(tmp_path / "results.json")
    first, second = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert first["figures"][0]["ratios"] == {"textbook": 0.05, "idle": 2.5}
    assert "a task ran twice" in second["error"]
    draw(report, tmp_path / "results.png")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
