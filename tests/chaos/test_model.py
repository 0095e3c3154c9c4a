"""The protocol's models pass, and the command that says so cannot be fooled by spin's exit code."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from chaos.model import command, spin
from chaos.model.variants import VARIANTS, Variant
from hasched.errors import HaschedError

pytestmark = pytest.mark.slow

COUNTER = """
#include "{checks}"
property(Small);
byte count;
active proctype Counter() {{
    do
    :: count < 100 -> count++; require(Small, count <= LIMIT); witness(count == GOAL, "the goal")
    od
}}
"""


@pytest.fixture
def counter(tmp_path):
    path = tmp_path / "counter.pml"
    path.write_text(COUNTER.format(checks=Path(spin.__file__).with_name("checks.pml")))
    return path


@pytest.mark.long
def test_the_protocol_holds_and_each_wrong_variant_fails():
    result = CliRunner().invoke(command.model)
    assert result.exit_code == 0, result.output
    assert [line.split()[0] for line in result.output.splitlines()] == ["ok"] * len(VARIANTS)


def test_an_error_passes_only_if_it_is_the_stated_one(counter):
    found = spin.search(counter, ["LIMIT=50", "GOAL=1"])
    assert Variant("counter", ("LOW",), breaks="Small").mismatch(found) is None
    assert Variant("counter", ("LOW",), breaks="Other").mismatch(found) == "breaks Small"
    assert Variant("counter").mismatch(found) == "breaks Small"


def test_a_search_that_hits_its_depth_limit_does_not_pass(counter):
    found = spin.search(counter, ["LIMIT=50", "GOAL=1"], max_depth=20)
    assert Variant("counter").mismatch(found) == "the search was cut short"


def test_a_model_that_misses_a_witness_does_not_pass(counter):
    found = spin.search(counter, ["LIMIT=100", "GOAL=101"])
    assert Variant("counter").mismatch(found) == "never reaches: the goal"


def test_a_wrong_variant_that_holds_fails_the_command(monkeypatch):
    found = spin.Search(states=1, error=None, complete=True, missed=[])
    monkeypatch.setattr(Variant, "search", lambda _: found)
    result = CliRunner().invoke(command.model)
    assert result.exit_code == 1
    assert "should break OneWriter, but does not" in result.output


def test_without_spin_it_says_how_to_install_it(counter, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HaschedError, match="apt-get install spin"):
        spin.search(counter)
