"""Reads a status update: what may be concluded from it, and why the task ended."""

import re
import signal
from dataclasses import dataclass
from enum import IntEnum, auto

from hasched.ha.mesos.text import text
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.mesos_pb2 import TaskStatus
from hasched.proto.records_pb2 import NO_REASON, Reason


class Report(IntEnum):
    """What a status update says of a task, sorted by what may be concluded from it."""

    STAGING = auto()  # the master has it; the agent may not
    STARTING = auto()
    RUNNING = auto()
    KILLING = auto()
    UNREACHABLE = auto()  # the master cannot say
    NOT_FOUND = auto()  # the master knows the agent, but not the task; it can be wrong
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()
    DROPPED = auto()  # the master refused the launch
    LOST = auto()  # it is over, and may have run


@dataclass(slots=True)
class Update:
    task_id: str
    agent_id: str
    report: Report
    uuid: bytes = b""  # only updates that must be acknowledged have one
    reason: Reason.ValueType = NO_REASON
    message: str = ""
    exit_code: int | None = None
    healthy: bool | None = None
    check_problem: str | None = None  # of its general check, if it has one; empty if that passes
    address: str = ""  # the task's own, which only the job scheduler reads


MAX_MESSAGE_CHARS = 1_000

_STATES = {
    mesos.TASK_STAGING: (Report.STAGING, records.NO_REASON),
    mesos.TASK_STARTING: (Report.STARTING, records.NO_REASON),
    mesos.TASK_RUNNING: (Report.RUNNING, records.NO_REASON),
    mesos.TASK_KILLING: (Report.KILLING, records.NO_REASON),
    mesos.TASK_FINISHED: (Report.FINISHED, records.EXITED),
    mesos.TASK_FAILED: (Report.FAILED, records.EXITED),
    mesos.TASK_ERROR: (Report.FAILED, records.LAUNCH_FAILED),
    mesos.TASK_KILLED: (Report.KILLED, records.KILLED_BY_MESOS),
    mesos.TASK_LOST: (Report.LOST, records.AGENT_LOST),
    mesos.TASK_DROPPED: (Report.LOST, records.AGENT_LOST),
    mesos.TASK_GONE: (Report.LOST, records.AGENT_LOST),
    mesos.TASK_GONE_BY_OPERATOR: (Report.LOST, records.AGENT_LOST),
    mesos.TASK_UNREACHABLE: (Report.UNREACHABLE, records.AGENT_UNREACHABLE),
    mesos.TASK_UNKNOWN: (Report.UNREACHABLE, records.UNKNOWN_TO_MASTER),
}
_FAILURES = {
    TaskStatus.REASON_MAX_COMPLETION_TIME_REACHED: records.TIMED_OUT,
    TaskStatus.REASON_CONTAINER_LIMITATION: records.OVER_LIMIT,
    TaskStatus.REASON_CONTAINER_LIMITATION_DISK: records.OVER_LIMIT,
    TaskStatus.REASON_CONTAINER_LIMITATION_MEMORY: records.OVER_LIMIT,
    TaskStatus.REASON_CONTAINER_LAUNCH_FAILED: records.LAUNCH_FAILED,
    TaskStatus.REASON_EXECUTOR_REGISTRATION_TIMEOUT: records.LAUNCH_FAILED,
    TaskStatus.REASON_EXECUTOR_REREGISTRATION_TIMEOUT: records.AGENT_LOST,
    TaskStatus.REASON_AGENT_RESTARTED: records.AGENT_LOST,
}
# These come with more than one state.
_CAUSES = {
    TaskStatus.REASON_EXECUTOR_TERMINATED: records.EXECUTOR_LOST,
    TaskStatus.REASON_AGENT_DRAINING: records.AGENT_DRAINED,
}
# Mesos gives these only as text. A signal is reported as a shell would: 128 plus its number.
_EXIT = re.compile(r"exited with status (\d{1,3})\b|terminated with signal (.+)")
_NO_USER = "No such user"
_SIGNALS = {signal.strsignal(number): 128 + number for number in range(1, 32)}


def read_update(status: TaskStatus) -> Update:
    # A state that only a newer Mesos knows reads as TASK_STAGING, from which nothing follows.
    state = status.state
    report, reason = _STATES[state]
    task_id, agent_id = text(status.task_id.value), text(status.agent_id.value)
    update = Update(task_id, agent_id, report, status.uuid, reason)
    # A general check's update repeats the last health, which must not count as another failure.
    if status.HasField("healthy") and status.reason != TaskStatus.REASON_TASK_CHECK_STATUS_UPDATED:
        update.healthy = status.healthy
    if status.HasField("check_status") and report is Report.RUNNING:
        update.check_problem = _check_problem(status.check_status.command)
    if not reason:
        return update
    if state == mesos.TASK_DROPPED and _is_masters_refusal(status):
        update.report = Report.DROPPED
    elif state == mesos.TASK_GONE and status.reason == TaskStatus.REASON_RECONCILIATION:
        update.report, update.reason = Report.NOT_FOUND, records.UNKNOWN_TO_MASTER
    elif status.reason in _CAUSES and report in (Report.FAILED, Report.KILLED, Report.LOST):
        update.reason = _CAUSES[status.reason]
    elif state == mesos.TASK_KILLED and update.healthy is False:
        update.reason = records.UNHEALTHY
    elif state == mesos.TASK_FAILED:
        update.reason = _FAILURES.get(status.reason, reason)
    update.message = text(status.message)[:MAX_MESSAGE_CHARS]
    if state == mesos.TASK_ERROR:
        # Further lines can be a dump of what was refused, its secrets included.
        update.message = update.message.partition("\n")[0]
    if state == mesos.TASK_DROPPED and _NO_USER in update.message:
        update.reason = records.LAUNCH_FAILED
    if found := _EXIT.search(update.message):
        update.exit_code = int(found[1]) if found[1] else _SIGNALS.get(found[2])
    return update


def _check_problem(result: mesos.CheckStatusInfo.Command) -> str:
    if not result.HasField("exit_code"):
        return "no result"
    return f"exit code {result.exit_code}" if result.exit_code else ""


def _is_masters_refusal(status: TaskStatus) -> bool:
    """A master that repeats an agent's update, in answer to a question, has refused nothing."""
    from_master = status.HasField("source") and status.source == TaskStatus.SOURCE_MASTER
    repeats = (TaskStatus.REASON_RECONCILIATION, TaskStatus.REASON_AGENT_REREGISTERED)
    return from_master and status.reason not in repeats
