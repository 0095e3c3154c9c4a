"""The benchmark's framework runs each task once through the failovers that are timed."""

from contextlib import closing
from functools import partial

import pytest

from bench.failover_timing import time_signal
from bench.harness import Harness
from bench.scale import QUICK
from bench.schedulers.frameworks import ReplicatedDriver


@pytest.mark.parametrize("use_state", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.long
def test_the_next_leader_launches_only_the_task_that_waits(tmp_path, use_state):
    with closing(Harness(QUICK, tmp_path)) as harness:
        driver = harness.filled(partial(ReplicatedDriver, use_state=use_state), 20)
        first_leader = driver.leader()

        failover = time_signal(driver)

        assert driver.leader() is not first_leader
        assert 0 < failover.subscribed <= failover.offered <= failover.launched
        tally = driver.testbed.mesos.tally()
        assert (tally.launched, tally.launched_again, tally.finished) == (21, 0, 1)
