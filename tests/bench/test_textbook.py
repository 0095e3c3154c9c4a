"""The textbook scheduler does the work that it is timed for."""

import json
from contextlib import closing

import pytest

from bench.failover_timing import leave_a_task_waiting, time_recovery
from bench.harness import Harness
from bench.programs import textbook
from bench.scale import QUICK
from bench.schedulers.textbook import Textbook
from bench.testbed import InvalidRun
from hasched.proto.mesos_pb2 import TASK_FINISHED, TASK_RUNNING


def stored_states(zk, job):
    path = f"{textbook.JOBS}/{job}"
    nodes = [zk.get(f"{path}/{rank}")[0] for rank in zk.get_children(path)]
    return [textbook.Task(*json.loads(node)).state for node in nodes]


def test_a_new_leader_carries_on_from_what_was_stored(tmp_path):
    with closing(Harness(QUICK, tmp_path)) as harness:
        scheduler = harness.filled(Textbook, 20)
        scheduler.submit_short(3)
        scheduler.testbed.finish_work()
        assert stored_states(scheduler.zk, "long-0") == [TASK_RUNNING] * 20
        assert stored_states(scheduler.zk, "short-0") == [TASK_FINISHED] * 3

        def crash():
            scheduler.leader().kill()
            # As the end of its session would, ten seconds later.
            first = min(scheduler.zk.get_children(textbook.ELECTION), key=lambda name: name[-10:])
            scheduler.zk.delete(f"{textbook.ELECTION}/{first}")

        leave_a_task_waiting(scheduler)
        failover = time_recovery(scheduler, crash)
        assert 0 < failover.subscribed <= failover.offered <= failover.launched
        assert failover.reconciled > failover.subscribed
        tally = scheduler.testbed.mesos.tally()
        assert (tally.subscriptions, tally.launched, tally.finished) == (2, 24, 4)

        scheduler.testbed.long_tasks -= 1
        with pytest.raises(InvalidRun, match="23 tasks were due"):
            scheduler.testbed.finish_work()
