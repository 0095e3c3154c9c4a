"""The driver in the simulator, and proof that its judge can fail."""

import pytest
from click.testing import CliRunner

from chaos.framework.facts import UpdateDelivered
from chaos.framework.promises import PROMISES, judge
from chaos.history import FaultLanded, History, TaskStarted, TeardownSeen
from chaos.sim import command
from chaos.sim.driver.planted import BUGS
from chaos.sim.driver.seeds import simulate
from tests.chaos.test_judge import without
from tests.chaos.test_simulator import chaos

# The search starts here, which only saves time. `chaos planted --driver` starts from 0.
FIRST_SEED = {
    "a dropped launch started after its retry": 37,
    "an unreachable task called gone": 26,
    "no deduplication of updates": 4,
    "a kill sent only once": 16,
    "no wait for a repeated launch": 6,
    "a replay without its UUID": 35,
}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 36, 12))
def test_random_faults_break_no_promise(first):
    failures = {seed: simulate(seed).failures for seed in range(first, first + 12)}
    assert {seed: found for seed, found in failures.items() if found} == {}


@pytest.mark.long
@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_is_caught(name):
    assert command.catch_in_driver(*BUGS[name], FIRST_SEED.get(name, 0)) is not None


def test_every_promise_has_a_planted_bug():
    assert {promise for _, promise in BUGS.values()} == set(PROMISES)


def test_a_run_that_did_nothing_does_not_pass():
    history = simulate(0).history
    assert judge(history).passed
    for kind in (FaultLanded, TaskStarted, UpdateDelivered, TeardownSeen):
        assert judge(without(history, kind)).shortcomings


def test_a_seed_replays_exactly_in_another_process(tmp_path):
    path, here = tmp_path / "history.jsonl", simulate(3).history
    result = chaos("sim", "--driver", "--first-seed", "3", "--trace", "--history", str(path))
    assert result.returncode == 0, result.stdout + result.stderr
    assert History.load(path).facts == here.facts


def test_a_failure_names_its_seed_and_how_to_replay_it():
    with BUGS["launch before commit"][0]():
        result = CliRunner().invoke(command.sim, ["--driver", "--seeds", "1", "--first-seed", "5"])
    assert result.exit_code == 1
    assert "Replay: python -m chaos sim --first-seed 5 --driver --trace" in result.output
