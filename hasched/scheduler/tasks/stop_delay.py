"""Holds back the kill of a service's task until load balancers have seen it leave discovery.

A task leaves discovery in the commit that stops it, or earlier if it ceases to be ready. That
time is stored, and the job's present `stop_delay` counts from it.
"""

from hasched.ha.tasks.lifecycle import OVER
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.view import View

# A slow commit or a failover may have kept the change from load balancers. So a leader also waits
# this long, or for a shorter `stop_delay`, from when it first finds the stop stored.
ANNOUNCE_S = 5.0
NEXT_STEP_S = 0.001


def note_leaving(view: View, old: Attempt, task: Attempt) -> None:
    """Changes `task`, which the caller stores, if this change takes it out of discovery."""
    if task.run or not task.ports:
        return
    if is_ready(old) and not is_ready(task):
        task.left_discovery_at = view.now
    if task.stop_reason and not old.stop_reason:
        is_long_gone = task.left_discovery_at + _present_delay_s(view, task) <= view.now
        if is_long_gone or task.stop_reason == records.UNHEALTHY:
            task.left_discovery_at = 0


def ends_at(view: View, task: Attempt) -> float:
    """When the delay of a task that is being stopped is over, by the records alone. 0 if none."""
    if not task.left_discovery_at or task.killing_at or task.state in OVER:
        return 0
    return task.left_discovery_at + _present_delay_s(view, task)


def _present_delay_s(view: View, task: Attempt) -> float:
    spec = view.state.current_spec(task.job)
    return spec.stop_delay if spec else 0


class StopDelays:
    def __init__(self) -> None:
        self._found_stored_at: dict[str, float] = {}  # by task ID

    def held_until(self, view: View, task: Attempt) -> float:
        """No kill is sent before this time, when the caller must ask again."""
        if not task.stop_reason or not (due_at := ends_at(view, task)):
            return 0
        if task.left_discovery_at == view.now:
            return view.now + NEXT_STEP_S  # this step has yet to be committed
        found_at = self._found_stored_at.setdefault(task.id, view.now)
        wait_s = _present_delay_s(view, task)
        # The stored time may be that of another leader, whose clock is ahead.
        due_at = max(min(due_at, found_at + wait_s), found_at + min(wait_s, ANNOUNCE_S))
        return min(due_at, view.now + ANNOUNCE_S)  # the job's `stop_delay` may be shortened

    def forget(self, task_id: str) -> None:
        self._found_stored_at.pop(task_id, None)
