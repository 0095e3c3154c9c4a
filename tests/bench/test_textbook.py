"""The yardstick does the work that it is timed for."""

import json
from contextlib import closing

import pytest

from bench import textbook
from bench.contenders import Textbook
from bench.lab import Lab
from bench.scale import QUICK
from bench.takeover import leave_a_task_waiting, time_recovery
from bench.testbed import Broken
from hasched.proto.mesos_pb2 import TASK_FINISHED, TASK_RUNNING


def stored_states(zk, job):
    path = f"{textbook.JOBS}/{job}"
    nodes = [zk.get(f"{path}/{rank}")[0] for rank in zk.get_children(path)]
    return [textbook.Task(*json.loads(node)).state for node in nodes]


def test_a_new_leader_carries_on_from_what_was_stored(tmp_path):
    with closing(Lab(QUICK, tmp_path)) as lab:
        contender = lab.filled(Textbook, 20)
        contender.submit_short(3)
        contender.bed.finish_work()
        assert stored_states(contender.zk, "long-0") == [TASK_RUNNING] * 20
        assert stored_states(contender.zk, "short-0") == [TASK_FINISHED] * 3

        def crash():
            contender.leader().kill()
            # As the end of its session would, ten seconds later.
            first = min(contender.zk.get_children(textbook.ELECTION), key=lambda name: name[-10:])
            contender.zk.delete(f"{textbook.ELECTION}/{first}")

        leave_a_task_waiting(contender)
        takeover = time_recovery(contender, crash)
        assert 0 < takeover.subscribed <= takeover.offered <= takeover.launched
        assert takeover.reconciled > takeover.subscribed
        tally = contender.bed.mesos.tally()
        assert (tally.subscriptions, tally.launched, tally.finished) == (2, 24, 4)

        contender.bed.long_tasks -= 1
        with pytest.raises(Broken, match="23 tasks were due"):
            contender.bed.finish_work()
