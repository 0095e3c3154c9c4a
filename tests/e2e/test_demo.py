"""The demo passes on a real cluster, and its verdict can go the other way."""

import subprocess
import sys
from pathlib import Path

import pytest

from chaos import demo

BEFORE = ["serve 71", "serve 72", "start 0", "start 1", "end 0"]
AFTER = ["end 1", "start 2", "end 2"]
CLEAN = [*BEFORE, demo.KILL, *AFTER]


def objections(journal, answering=(72, 71)):
    return [finding.text for finding in demo.judge(journal, answering, 3) if not finding.holds]


def test_the_demo_passes():
    result = subprocess.run(
        [sys.executable, "-m", "chaos.demo"],
        cwd=Path(demo.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ranks ran exactly once" in result.stdout


def test_a_clean_journal_draws_no_objection():
    assert objections(CLEAN) == []


@pytest.mark.parametrize(
    ("journal", "complaint"),
    [
        ([*CLEAN, "start 1", "end 1"], "rank 1 has 2 starts and 2 ends"),
        ([line for line in CLEAN if line != "end 1"], "rank 1 has 1 starts and 0 ends"),
        ([line.replace(" 2", " 3") for line in CLEAN], "rank 2 has 0 starts and 0 ends"),
        ([*CLEAN, "start 3", "end 3"], "rank 3 has 1 starts"),
        ([*CLEAN, "serve 73"], "[73] started later"),
        ([*BEFORE, *AFTER, demo.KILL], "did not come mid-run"),
        ([*BEFORE[:2], demo.KILL, *BEFORE[2:], *AFTER], "did not come mid-run"),
        ([*BEFORE, *AFTER], "did not come mid-run"),
    ],
)
def test_each_kind_of_harm_draws_its_objection(journal, complaint):
    [objection] = objections(journal)
    assert complaint in objection


@pytest.mark.parametrize("answering", [[71], [71, 73]], ids=["dead", "restarted"])
def test_the_original_servers_must_answer(answering):
    [objection] = objections(CLEAN, answering)
    assert "The service was disturbed" in objection


def test_one_objection_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(demo, "_perform", lambda: demo.judge([*CLEAN, "start 1"], [71, 72], 3))
    assert demo.main() == 1
    assert "FAIL  Not every rank ran exactly once" in capsys.readouterr().out
