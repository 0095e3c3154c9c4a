"""The table can say "missed", "not judged" and "broken", and a broken row is only reported."""

import json

import pytest

from bench.__main__ import run_row
from bench.figures import (
    NONE_AT_ALL,
    Baseline,
    Figure,
    Measurements,
    RowResult,
    Target,
    times_quicker,
)
from bench.harness import Harness
from bench.plot import draw
from bench.report import Report
from bench.rows import ROWS
from bench.scale import QUICK
from bench.testbed import InvalidRun


@pytest.mark.parametrize(
    ("value", "target", "rival", "verdict"),
    [
        (250, times_quicker(40), Baseline("textbook", 11_000), "met"),
        (300, times_quicker(40), Baseline("textbook", 11_000), "missed"),
        (900, Target(">=", 3, "3x more"), Baseline("textbook", 300), "met"),
        (899, Target(">=", 3, "3x more"), Baseline("textbook", 300), "missed"),
        (1.5, Target("<", 1, "less"), Baseline("pymesos", 1.5), "missed"),
        (0.1, Target("<", 1, "less"), Baseline("pymesos", None), "not judged"),
        (0, NONE_AT_ALL, None, "met"),
        (1, NONE_AT_ALL, None, "missed"),
        (1, None, None, ""),
    ],
)
def test_verdict(value, target, baseline, verdict):
    assert Figure("A figure", value, "", target, baseline).verdict == verdict


def test_a_miss_and_a_breakage_reach_the_table_the_json_and_the_plot(tmp_path, monkeypatch):
    def breaks(_):
        raise InvalidRun("a task ran twice")

    monkeypatch.setitem(ROWS, "cpu", breaks)
    slow = Figure("Crash", 500, "ms", times_quicker(40), Baseline("textbook", 10_000))
    results = [
        RowResult("failover", 1, Measurements([slow])),
        run_row(Harness(QUICK, tmp_path), "cpu"),
    ]
    report = Report({"cores": "2"}, [], results)

    missed, error = ([c.strip() for c in n.split("|")[1:-1]] for n in str(report).split("\n")[2:4])
    assert missed[2:] == ["500 ms", "textbook: 10,000 ms", "20x less", "40x less", "missed"]
    assert (error[0], error[-1]) == ("cpu", "BROKEN")
    report.save(tmp_path / "results.json")
    first, second = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert first["figures"][0]["verdict"] == "missed"
    assert "a task ran twice" in second["broken"]
    draw(report, tmp_path / "results.png")
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
