import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from chaos.sim import command
from chaos.sim.command import catch
from chaos.sim.jobs.incidents import COSTLY, INCIDENTS
from chaos.sim.jobs.planted import BUGS
from chaos.sim.jobs.seeds import simulate


def chaos(*arguments, **environment):
    line = [sys.executable, "-m", "chaos", *arguments]
    return subprocess.run(line, capture_output=True, text=True, env={**os.environ, **environment})


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 45, 15))
def test_random_faults_break_no_promise(first):
    failures = {seed: simulate(seed).failures for seed in range(first, first + 15)}
    assert {seed: found for seed, found in failures.items() if found} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", INCIDENTS)
def test_incident(name):
    seeds = 1 if name in COSTLY else 5
    assert [simulate(seed, INCIDENTS[name]).failures for seed in range(seeds)] == [[]] * seeds


# Ordinary seeds must catch these, which takes dozens. Their own features need only a few.
FEATURE_FOR = {
    "a stray dropped when it is unreachable": "restores",
    "a lingering task dropped when it is unreachable": "returns",
}
# The search starts here, which only saves time. `chaos planted` starts from 0.
FIRST_SEED = {
    "no write after subscribing": 21,
    "strays that only one leader knows": 8,
    "a lost task replaced by the failed version": 7,
    "a service that keeps asking for its first version": 10,
    "a gang retried before its members are over": 12,
    "a delete that always purges": 32,
    "events served before their commit": 19,
}


@pytest.mark.long
@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_is_caught(name):
    assert catch(BUGS[name], FEATURE_FOR.get(name), FIRST_SEED.get(name, 0)) is not None


@pytest.mark.long
@pytest.mark.parametrize("name", FEATURE_FOR)
def test_ordinary_seeds_catch_a_rank_that_runs_twice(name):
    assert catch(BUGS[name]).startswith("random faults")


@pytest.mark.parametrize(
    "feature", [(), pytest.param(("--feature", "quotas"), marks=pytest.mark.long)]
)
def test_a_seed_replays_exactly_in_another_process(tmp_path, feature):
    def replay(hash_seed):
        path = tmp_path / hash_seed
        arguments = ("sim", "--first-seed", "7", *feature, "--trace", "--history", str(path))
        result = chaos(*arguments, PYTHONHASHSEED=hash_seed)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout, path.read_text()

    trace, history = replay("1")
    assert "leading" in trace
    assert "TaskStarted" in history
    assert replay("2") == (trace, history)


def test_a_seed_does_not_depend_on_the_runs_before_it():
    first = simulate(11).history.facts
    simulate(12)
    assert simulate(11).history.facts == first


def test_a_failure_names_its_seed_and_how_to_replay_it():
    with BUGS["launch before commit"]():
        result = CliRunner().invoke(command.sim, ["--seeds", "1", "--first-seed", "5"])
    assert result.exit_code == 1
    assert "Replay: python -m chaos sim --first-seed 5 --trace" in result.output


def test_a_long_run_fails_if_a_rare_branch_is_never_reached(monkeypatch):
    monkeypatch.setattr(command, "SEEDS_FOR_EVERY_BRANCH", 1)
    result = CliRunner().invoke(command.sim, ["--seeds", "1"])
    assert result.exit_code == 1
    assert "FAILED: no seed reached" in result.output
