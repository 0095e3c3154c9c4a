"""The end of the framework: a TEARDOWN once every reachable task has stopped, and the halt."""

import math

from hasched.ha.log.table import edit
from hasched.ha.tasks.calls import Teardown
from hasched.proto.records_pb2 import Cluster
from hasched.scheduler.tasks import yielding
from hasched.scheduler.transaction import Transaction

REPEAT_S = 2.0


def why_halted(cluster: Cluster) -> str | None:
    if not cluster.halted:
        return None
    if yielded := yielding.why_yielded(cluster):
        return f"{yielded[0].upper()}{yielded[1:]}. {yielding.WAY_OUT}"
    cause = "Mesos has removed the framework and killed its tasks."
    if cluster.tearing_down:
        cause = "The framework has been torn down."
    return f"{cause} The jobs are kept: run `hasched framework reset`, then `hasched resume`."


class FrameworkTeardown:
    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self.next_at = -math.inf

    def review(self) -> None:
        txn = self._txn
        has_tasks = any(is_reachable for _, _, is_reachable in txn.state.index.live_counts)
        if has_tasks or txn.work_queue.has_due or txn.work_queue.is_sweeping:
            self.next_at = txn.now + REPEAT_S / 20
        elif txn.now >= self.next_at:
            txn.effects.calls.append(Teardown())
            self.next_at = txn.now + REPEAT_S

    def halt(self) -> None:
        """Mesos has removed the framework, whether or not it was asked to."""
        state = self._txn.state
        cluster = edit(state.cluster)
        cluster.halted = True
        state.put_cluster(cluster)
        for task_id in list(state.strays):
            state.strays.delete(task_id)
        self._txn.note(why_halted(cluster) or "", alarming=True, reason="framework_removed")
