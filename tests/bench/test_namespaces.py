"""The rows about namespaces do the work that they measure. Each raises if its counts are wrong."""

from contextlib import closing
from dataclasses import replace

import pytest

from bench.harness import Harness
from bench.rows import ROWS
from bench.scale import GRACE_S, QUICK

TINY = replace(
    QUICK, namespaces=5, shared_agents=10, agents_with_roles=10, short_tasks=100, churn_s=2
)


def values_of(row, directory):
    with closing(Harness(TINY, directory)) as harness:
        return [figure.value for figure in ROWS[row](harness).figures]


@pytest.mark.long
def test_the_same_tasks_are_run_in_many_namespaces_and_in_one(tmp_path):
    with closing(Harness(TINY, tmp_path)) as harness:
        [figure] = ROWS["namespaces-cpu"](harness).figures
    assert figure.label.endswith("in 5 namespaces")
    assert list(figure.ratios) == ["in one"]


@pytest.mark.long
def test_a_guarantee_is_won_back_from_victims_that_use_their_grace(tmp_path):
    small_s, large_s, _ = values_of("reclaim", tmp_path)
    assert min(small_s, large_s) > GRACE_S


@pytest.mark.long
@pytest.mark.parametrize("row", ["shares", "roles"])
def test_borrowers_are_counted_while_their_tasks_come_and_go(tmp_path, row):
    percent_in_use, _, ends_per_second, *_ = values_of(row, tmp_path)
    assert 0 < percent_in_use <= 100
    assert ends_per_second > 0
