"""An agent is lost under each example's tasks, and the leader dies too."""

import pytest

from tests.examples.example import RING_OUTPUT, small_mesos

pytestmark = pytest.mark.long


@pytest.fixture
def mesos(tmp_path):
    with small_mesos(tmp_path / "mesos", agents=3) as mesos:
        yield mesos


def agent_of(mesos, task_id):
    sandbox = next(mesos.directory.glob(f"agent-*/**/executors/{task_id}"))
    index = sandbox.relative_to(mesos.directory).parts[0].removeprefix("agent-")
    return mesos.agent_ids()[int(index)]


def test_counter_replaces_the_lost_tasks(example, mesos):
    example.start("counter", "--tasks", 6)
    example.wait_until_started(6)
    mesos.lose_agent(agent_of(mesos, "0"))
    example.leader().kill()
    example.finish_all()

    assert example.exit_codes() == [0]
    assert example.started() == list("01234567")
    assert sum(line.startswith("end") for line in example.lines("events")) == 6


def test_ranks_are_tried_again(example, mesos):
    example.start("ranks", "--size", 6)
    example.wait_until_started(6)
    mesos.lose_agent(agent_of(mesos, "rank-0-try-1"))
    example.leader().kill()
    example.finish_all()

    assert example.exit_codes() == [0]
    ended = sorted(line.split()[1] for line in example.lines("events") if line.startswith("end"))
    assert [name[0] for name in ended] == list("012345")
    assert sorted(name[-1] for name in ended) == list("111122")


def test_the_whole_ring_is_tried_again(example, mesos):
    example.start("mpi_ring", "--size", 3)
    example.wait_until_started(3)
    mesos.lose_agent(agent_of(mesos, "ring-1-rank-0"))
    example.leader().kill()
    example.finish("2.0", "2.1", "2.2")

    assert example.exit_codes() == [0]
    assert example.started() == ["1.0", "1.1", "1.2", "2.0", "2.1", "2.2"]
    assert sorted(example.lines("output")) == RING_OUTPUT


@pytest.mark.parametrize("fate", ["returns", "is gone"])
def test_the_watts_of_an_unreachable_task_still_count(example, mesos, fate):
    example.start("watts", "--cap", 250, "--jobs", 150, 120, 100, 90)
    example.wait_until_started(2)
    mesos.freeze_agent(agent := agent_of(mesos, "job-0-try-1"))
    example.wait_until_logged("TASK_UNREACHABLE")
    example.leader().kill()
    example.finish("2.1:100", "3.1:90")
    example.wait_until_logged("job-3-try-1: TASK_FINISHED")
    assert example.started() == ["0.1:150", "2.1:100", "3.1:90"]

    (mesos.thaw_agent if fate == "returns" else mesos.mark_agent_gone)(agent)
    example.finish_all()
    assert example.exit_codes() == [0]
    retries = [] if fate == "returns" else ["0.2:150"]
    assert example.started() == ["0.1:150", *retries, "1.1:120", "2.1:100", "3.1:90"]


def test_the_volume_is_used_again_once_its_agent_returns(example, mesos):
    example.start("volume", "--runs", 2)
    example.finish("1")
    example.wait_until_started(2)
    mesos.freeze_agent(agent := agent_of(mesos, "run-2-*"))
    example.wait_until_logged("TASK_LOST")
    example.leader().kill()
    mesos.thaw_agent(agent)
    example.wait_until_started(3)
    example.finish_all()

    assert example.exit_codes() == [0]
    assert example.lines("output") == ["1", "1 2"]
    assert mesos.reservations() == mesos.volumes() == []


def test_the_volume_is_given_up_once_its_agent_is_gone(example, mesos):
    example.start("volume", "--runs", 2)
    example.wait_until_started(1)
    mesos.mark_agent_gone(agent_of(mesos, "run-1-*"))
    example.leader().kill()

    assert example.exit_codes() == [1]
    assert "the volume's agent is gone for good" in example.logs()
    assert example.started() == ["1"]
    assert mesos.reservations() == []
