import pytest

from chaos.sim.command import catch_in_migration
from chaos.sim.migration.planted import BUGS
from chaos.sim.migration.seeds import simulate


@pytest.mark.slow
def test_a_migration_breaks_no_rule():
    assert [simulate(seed).failures for seed in range(3)] == [[]] * 3


@pytest.mark.long
@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_is_caught(name):
    assert catch_in_migration(*BUGS[name]) is not None
