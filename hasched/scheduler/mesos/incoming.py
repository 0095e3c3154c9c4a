"""Translates Mesos's events into the core's."""

import re
import signal
from collections.abc import Iterable

from hasched.ha.mesos.text import text
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.mesos_pb2 import TaskStatus
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos.offers import UnreadOffer, read_window
from hasched.scheduler.model import events
from hasched.scheduler.model.events import Report, Result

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
# Nothing follows from any other state, such as one that only a newer Mesos knows.
_RESULTS = {
    mesos.OPERATION_FINISHED: Result.DONE,
    mesos.OPERATION_FAILED: Result.NOT_DONE,
    mesos.OPERATION_ERROR: Result.NOT_DONE,
    mesos.OPERATION_DROPPED: Result.NOT_DONE,
    mesos.OPERATION_UNKNOWN: Result.NOT_DONE,
    mesos.OPERATION_UNREACHABLE: Result.UNREACHABLE,
    mesos.OPERATION_GONE_BY_OPERATOR: Result.AGENT_GONE,
}
# Mesos gives these only as text. A signal is reported as a shell would: 128 plus its number.
_EXIT = re.compile(r"exited with status (\d{1,3})\b|terminated with signal (.+)")
_NO_USER = "No such user"
# All that an agent says when none of its containerizers takes a task.
_NO_CONTAINER = "Abnormal executor termination: unknown container"
_NO_CONTAINERIZER = (
    "The agent started no container, as happens when its --containerizers lacks the job's runtime, "
    "such as docker. Enable that, or keep the job off such agents with `constraints`"
)
_SIGNALS = {signal.strsignal(number): 128 + number for number in range(1, 32)}


def translate(event: Event) -> Iterable[events.MesosEvent]:
    """An agent's FAILURE is left out, since each task that it touches gets an update of its own."""
    match event.type:
        case Event.UPDATE:
            return [read_update(event.update.status)]
        case Event.OFFERS:
            return map(UnreadOffer, event.offers.offers)
        case Event.RESCIND:
            return [events.Rescinded(text(event.rescind.offer_id.value))]
        case Event.INVERSE_OFFERS:
            return map(_read_inverse_offer, event.inverse_offers.inverse_offers)
        case Event.UPDATE_OPERATION_STATUS:
            return [_read_operation(event.update_operation_status.status)]
        case Event.MESSAGE:
            message = event.message
            sender = text(message.executor_id.value), text(message.agent_id.value)
            return [events.ExecutorMessage(*sender, message.data)]
        case Event.FAILURE if event.failure.HasField("executor_id"):
            return [events.ExecutorEnded(text(event.failure.executor_id.value))]
    return []


def read_update(status: TaskStatus) -> events.Update:
    # A state that only a newer Mesos knows reads as TASK_STAGING, from which nothing follows.
    state = status.state
    report, reason = _STATES[state]
    task_id, agent_id = text(status.task_id.value), text(status.agent_id.value)
    update = events.Update(task_id, agent_id, report, status.uuid, reason)
    if status.HasField("healthy"):
        update.healthy = status.healthy
    if not reason:
        return update
    # A master that repeats an agent's TASK_DROPPED, in answer to a question, has refused nothing.
    from_master = status.HasField("source") and status.source == TaskStatus.SOURCE_MASTER
    repeated = status.reason in (
        TaskStatus.REASON_RECONCILIATION,
        TaskStatus.REASON_AGENT_REREGISTERED,
    )
    if state == mesos.TASK_DROPPED and from_master and not repeated:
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
    if state == mesos.TASK_FAILED and update.message.startswith(_NO_CONTAINER):
        update.reason = records.LAUNCH_FAILED
        update.message = f"{_NO_CONTAINERIZER} ({update.message})"
    if found := _EXIT.search(update.message):
        update.exit_code = int(found[1]) if found[1] else _SIGNALS.get(found[2])
    return update


def _read_inverse_offer(offer: mesos.InverseOffer) -> events.InverseOffer:
    window = read_window(offer.unavailability)
    return events.InverseOffer(text(offer.id.value), text(offer.agent_id.value), window)


def _read_operation(status: mesos.OperationStatus) -> events.OperationUpdate:
    return events.OperationUpdate(
        text(status.operation_id.value),
        text(status.agent_id.value),
        _RESULTS.get(status.state, Result.UNDER_WAY),
        status.uuid.value,
        text(status.message)[:MAX_MESSAGE_CHARS],
    )
