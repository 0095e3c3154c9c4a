"""Translates Mesos's offers and status updates into the core's events."""

import re
import signal
from collections.abc import Iterable
from typing import cast

from hasched.core import events
from hasched.core.events import Report
from hasched.core.resources import Resources, thousandths
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.mesos_pb2 import TaskStatus
from hasched.proto.scheduler_pb2 import Event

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
    TaskStatus.REASON_EXECUTOR_TERMINATED: records.AGENT_LOST,
    TaskStatus.REASON_AGENT_RESTARTED: records.AGENT_LOST,
}
# Mesos gives these only as text. A signal is reported as a shell would: 128 plus its number.
_EXIT = re.compile(r"exited with status (\d{1,3})\b|terminated with signal (.+)")
_SIGNALS = {signal.strsignal(number): 128 + number for number in range(1, 32)}


def translate(event: Event) -> Iterable[events.MesosEvent]:
    """FAILURE is left out, since each task that it touches gets an update of its own."""
    if event.type == Event.UPDATE:
        return [read_update(event.update.status)]
    if event.type == Event.OFFERS:
        return map(_UnreadOffer, event.offers.offers)
    if event.type == Event.RESCIND:
        return [events.Rescinded(event.rescind.offer_id.value)]
    return []


def read_update(status: TaskStatus) -> events.Update:
    # A state that only a newer Mesos knows reads as TASK_STAGING, from which nothing follows.
    state = status.state
    report, reason = _STATES[state]
    update = events.Update(status.task_id.value, status.agent_id.value, report, status.uuid, reason)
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
    elif state == mesos.TASK_FAILED:
        update.reason = _FAILURES.get(status.reason, reason)
    update.message = _text(status.message)[:MAX_MESSAGE_CHARS]
    if found := _EXIT.search(update.message):
        update.exit_code = int(found[1]) if found[1] else _SIGNALS.get(found[2])
    return update


class _UnreadOffer(events.Offer):
    """One event can hold an offer from every agent, and most are declined with no look inside."""

    __slots__ = ()

    def __init__(self, offer: mesos.Offer) -> None:
        self.id, self.original = offer.id.value, offer

    def __getattr__(self, name: str) -> object:
        offer = read_offer(cast(mesos.Offer, self.original))
        for slot in offer.__slots__:
            setattr(self, slot, getattr(offer, slot))
        return getattr(offer, name)


def read_offer(offer: mesos.Offer) -> events.Offer:
    resources = Resources({}, [])
    for resource in filter(is_plain, offer.resources):
        name = resource.name
        if resource.type == mesos.Value.SCALAR:
            amount = thousandths(resource.scalar.value)
            resources.scalars[name] = resources.scalars.get(name, 0) + amount
        elif name == "ports":
            resources.ports += [(span.begin, span.end) for span in resource.ranges.range]
    resources.ports.sort()
    url = offer.url
    agent_url = base_url(url.scheme, url.address) if offer.HasField("url") else ""
    return events.Offer(
        offer.id.value,
        offer.agent_id.value,
        offer.hostname,
        agent_url,
        resources,
        offer,
        offer.allocation_info.role,
    )


def is_plain(resource: mesos.Resource) -> bool:
    """Not someone's volume, a disk that goes only whole, or something that may be taken back."""
    has = resource.HasField
    return not (has("disk") or has("revocable") or has("shared") or has("provider_id"))


def base_url(scheme: str, address: mesos.Address) -> str:
    # A certificate names the host; without TLS, the address saves a look-up that may fail.
    names = (address.hostname, address.ip) if scheme == "https" else (address.ip, address.hostname)
    host = names[0] or names[1]
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{address.port}"


def _text(value: str | bytes) -> str:
    """proto2 lets a string hold any bytes, and hands those over undecoded."""
    return value if isinstance(value, str) else value.decode(errors="replace")
