"""Each example loses its leader in the middle of the work, and one of its tasks fails."""

import pytest

from tests.examples.example import RING_OUTPUT


def test_counter(example):
    example.start("counter", "--tasks", 6)
    example.fail("0")
    example.finish("1")
    example.wait_until_started(6)
    example.leader().kill()
    example.finish_all()

    assert example.exit_codes() == [0]
    assert example.started() == list("0123456")


def test_ranks(example):
    example.start("ranks", "--size", 5, "--tries", 2)
    example.fail("0-of-5.1")
    example.wait_until_started(5)
    example.leader().kill()
    example.fail("0-of-5.2", "1-of-5.1")
    example.finish_all()

    assert example.exit_codes() == [1]
    assert "these ranks have failed: [0]\n" in example.logs()
    first_tries = [f"{rank}-of-5.1" for rank in range(5)]
    assert example.started() == sorted([*first_tries, "0-of-5.2", "1-of-5.2"])


def test_mpi_ring(example):
    example.start("mpi_ring", "--size", 3)
    example.wait_until_started(3)
    example.leader().kill()
    example.fail("1.2")
    example.finish("2.0", "2.1", "2.2")

    assert example.exit_codes() == [0]
    assert example.started() == ["1.0", "1.1", "1.2", "2.0", "2.1", "2.2"]
    assert sorted(example.lines("output")) == RING_OUTPUT


def test_watts(example):
    """The agents have 400 W between them, so only the scheduler keeps to 250."""
    example.start("watts", "--cap", 250, "--jobs", 150, 100, 90, 60, task_seconds=0.3)
    example.wait_until_started(2)
    example.leader().kill()
    example.fail("1.1:100")
    example.finish("2.1:90", "3.1:60")
    example.wait_until_started(5)  # all beside the first job, which the old leader launched
    example.finish_all()

    assert example.exit_codes() == [0]
    assert example.started() == ["0.1:150", "1.1:100", "1.2:100", "2.1:90", "3.1:60"]
    assert example.peak_watts() == 250


EVERY_STEP = [
    f"{moment}-{operation}"
    for operation in ("RESERVE", "CREATE", "LAUNCH", "DESTROY", "UNRESERVE")
    for moment in ("before", "after")
]


@pytest.mark.parametrize(
    "crashes",
    [
        pytest.param(["before-RESERVE", "after-RESERVE"], id="reserve"),
        pytest.param(EVERY_STEP, id="every-step", marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_volume(example, mesos, crashes):
    example.start("volume", "--runs", 2, crashes=crashes)
    example.finish("1")
    example.wait_until_started(2)
    example.leader().kill()
    reserved = sorted((each.name, each.amount) for each in mesos.reservations())
    assert reserved == [("cpus", 1), ("disk", 16), ("mem", 32)]
    assert len(mesos.volumes()) == 1
    example.fail("2")
    example.finish_all()

    assert example.exit_codes() == [0, 0]
    assert example.started() == ["1", "2", "2"]
    assert example.lines("output") == ["1", "1 2"]
    assert mesos.reservations() == mesos.volumes() == []
    assert list(example.folder.glob("crash-*")) == []
