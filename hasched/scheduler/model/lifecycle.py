"""What the states of attempts and runs mean for their job, and how users see them."""

from collections.abc import Mapping
from typing import Literal

from hasched.ha.tasks.lifecycle import LAUNCHING, RUNNING, SUCCEEDED, UNREACHABLE
from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Rank, Run
from hasched.spec.job import Job as Spec

_NAMES = {number: name.lower() for name, number in Attempt.State.items()}
_WELL = (Attempt.UNCHECKED, Attempt.PASSING)


def shown_state(attempt: Attempt) -> str:
    """The state that users see, in which goal and observation are merged."""
    if attempt.stop_reason and attempt.state in (LAUNCHING, RUNNING):
        return "stopping"
    return _NAMES[attempt.state]


def is_ready(attempt: Attempt) -> bool:
    """Whether it can be counted on to serve."""
    is_well = attempt.health in _WELL and attempt.readiness in _WELL
    return attempt.state == RUNNING and is_well and not attempt.stop_reason


def passes_checks(attempt: Attempt) -> bool:
    return attempt.health in _WELL and attempt.readiness in _WELL


def stop_delay_s(spec: Spec) -> float:
    """Only a service's ports are in discovery, so only its tasks wait to have left it."""
    return spec.stop_delay if spec.kind == "service" and spec.ports else 0


def stop_time_s(spec: Spec) -> float:
    """The longest that it takes to stop one of the job's tasks."""
    return stop_delay_s(spec) + spec.longest_stop_s


def serving_task(attempts: Mapping[str, Attempt], rank: Rank) -> Attempt | None:
    """The ready task of a service's rank. The old one, while a surge has two."""
    tasks = (attempts[task_id] for task_id in (rank.predecessor, rank.holder) if task_id)
    return next(filter(is_ready, tasks), None)


def has_failed_to_fetch(attempt: Attempt) -> bool:
    """Mesos says so only in words."""
    return not attempt.started_at and "Failed to fetch" in attempt.message


def is_failure(attempt: Attempt) -> bool:
    """Whether an attempt that has ended, or is given up, counts as a failure of its rank."""
    if attempt.state == SUCCEEDED:
        return not attempt.run and not attempt.stop_reason  # a service is not meant to end
    if attempt.stop_reason:
        return attempt.stop_reason in (records.TIMED_OUT, records.UNHEALTHY)
    return attempt.reason not in (records.NEVER_STARTED, records.AGENT_DRAINED)


def is_out_of_reach(attempt: Attempt) -> bool:
    """Whether it is to be stopped, but no KILL can reach it."""
    return bool(attempt.stop_reason) and attempt.state == UNREACHABLE


def run_state(
    run: Run,
) -> Literal["skipped", "pending", "running", "succeeded", "failed", "stopped"]:
    if run.skipped:
        return "skipped"
    if not run.ended_at:
        return "running" if run.launched else "pending"
    if run.succeeded == run.size:
        return "succeeded"
    return "failed" if run.succeeded + run.failed == run.size else "stopped"
