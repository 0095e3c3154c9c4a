"""Each example runs to its end: alone without a store, and with leaders that die at random."""

import random
import time

import pytest

from tests.examples.example import RING_OUTPUT

# By example: its arguments, the tasks that must start once each, and what they must write.
RUNS = {
    "counter": (["--tasks", 6], list("012345"), []),
    "ranks": (["--size", 6], [f"{rank}-of-6.1" for rank in range(6)], []),
    "mpi_ring": (["--size", 3], ["1.0", "1.1", "1.2"], RING_OUTPUT),
    "watts": (["--cap", 250, "--jobs", 150, 120, 90], ["0.1:150", "1.1:120", "2.1:90"], []),
    "volume": (["--runs", 2], ["1", "2"], ["1", "1 2"]),
}
MAX_KILLS = 8


def assert_ran_once(name, example, mesos):
    _, tasks, output = RUNS[name]
    assert set(example.exit_codes()) == {0}
    assert example.started() == tasks
    assert sorted(example.lines("output")) == output
    assert mesos.reservations() == mesos.volumes() == []
    if name == "watts":
        assert example.peak_watts() <= 250


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.long
def test_without_a_store(name, example, mesos):
    example.finish_all()
    example.start(name, *RUNS[name][0], zk=False)
    assert_ran_once(name, example, mesos)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", RUNS)
def test_leaders_that_die_at_random(name, seed, example, mesos):
    chance = random.Random(f"{name} {seed}")
    example.finish_all()
    example.restarts_killed = True
    example.start(name, *RUNS[name][0], replicas=3, task_seconds=2)
    for _ in range(MAX_KILLS):
        leader, epoch = example.leader(), example.epoch()
        time.sleep(chance.choice([0.05, 0.2, 1.5]) * chance.random())  # the moment under test
        leader.kill()
        example.wait_for(lambda e=epoch: example.epoch() > e or example.has_ended(), "a successor")
        if example.has_ended():
            break
    assert example.epoch() > 1
    assert_ran_once(name, example, mesos)
