"""Translates Mesos's events into the scheduler's inputs."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

from hasched.ha.mesos.text import text
from hasched.ha.tasks.status import MAX_MESSAGE_CHARS, Update, read_update
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import records_pb2 as records
from hasched.proto.mesos_pb2 import TaskStatus
from hasched.proto.scheduler_pb2 import Event
from hasched.scheduler.mesos.container_info import MESOS_BRIDGE
from hasched.scheduler.mesos.offers import UnreadOffer, read_window
from hasched.scheduler.model import inputs
from hasched.scheduler.model.inputs import OperationResult

# Nothing follows from any other state, such as one that only a newer Mesos knows.
_RESULTS = {
    mesos.OPERATION_FINISHED: OperationResult.DONE,
    mesos.OPERATION_FAILED: OperationResult.NOT_DONE,
    mesos.OPERATION_ERROR: OperationResult.NOT_DONE,
    mesos.OPERATION_DROPPED: OperationResult.NOT_DONE,
    mesos.OPERATION_UNKNOWN: OperationResult.NOT_DONE,
    mesos.OPERATION_UNREACHABLE: OperationResult.UNREACHABLE,
    mesos.OPERATION_GONE_BY_OPERATOR: OperationResult.AGENT_GONE,
}
# All that an agent says when none of its containerizers takes a task.
_NO_CONTAINER = "Abnormal executor termination: unknown container"
_NO_CONTAINERIZER = (
    "The agent started no container, as happens when its --containerizers lacks the job's runtime, "
    "such as docker. Enable that, or keep the job off such agents with `constraints`"
)
_NO_ISOLATOR = "limits can only be set on tasks"


def translate(event: Event) -> Iterable[inputs.MesosInput]:
    """An agent's FAILURE is left out, since each task that it touches gets an update of its own."""
    match event.type:
        case Event.UPDATE:
            return [read_task_update(event.update.status)]
        case Event.OFFERS:
            return map(UnreadOffer, event.offers.offers)
        case Event.RESCIND:
            return [inputs.Rescinded(text(event.rescind.offer_id.value))]
        case Event.INVERSE_OFFERS:
            return map(_read_inverse_offer, event.inverse_offers.inverse_offers)
        case Event.UPDATE_OPERATION_STATUS:
            return [_read_operation(event.update_operation_status.status)]
        case Event.MESSAGE:
            message = event.message
            sender = text(message.executor_id.value), text(message.agent_id.value)
            return [inputs.ExecutorMessage(*sender, message.data)]
        case Event.FAILURE if event.failure.HasField("executor_id"):
            return [inputs.ExecutorEnded(text(event.failure.executor_id.value))]
    return []


def read_task_update(status: TaskStatus) -> Update:
    update = read_update(status)
    if status.HasField("container_status"):
        update.address = own_address(status.container_status)
    if status.state == mesos.TASK_FAILED and update.message.startswith(_NO_CONTAINER):
        update.reason = records.LAUNCH_FAILED
        update.message = f"{_NO_CONTAINERIZER} ({update.message})"
    elif status.state == mesos.TASK_DROPPED and _NO_ISOLATOR in update.message:
        update.reason = records.LAUNCH_FAILED
    return update


def own_address(container: mesos.ContainerStatus) -> str:
    """The task's IP address on a named network, IPv4 first.

    An executor can make one up. The agent adds what it knows itself after that, so the last counts.
    """
    named = [each for each in container.network_infos if text(each.name) not in ("", MESOS_BRIDGE)]
    found: list[IPv4Address | IPv6Address] = []
    for each in named[-1].ip_addresses if named else ():
        with suppress(ValueError):
            found.append(ip_address(text(each.ip_address)))
    usable = (ip for ip in found if _is_of_a_host(ip))
    return str(min(usable, key=lambda ip: ip.version, default=""))


def _is_of_a_host(ip: IPv4Address | IPv6Address) -> bool:
    if isinstance(ip, IPv6Address) and (ip.scope_id or ip.ipv4_mapped):
        return False
    return not (ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip.is_multicast)


def _read_inverse_offer(offer: mesos.InverseOffer) -> inputs.InverseOffer:
    window = read_window(offer.unavailability)
    return inputs.InverseOffer(text(offer.id.value), text(offer.agent_id.value), window)


def _read_operation(status: mesos.OperationStatus) -> inputs.OperationUpdate:
    return inputs.OperationUpdate(
        text(status.operation_id.value),
        text(status.agent_id.value),
        _RESULTS.get(status.state, OperationResult.UNDER_WAY),
        status.uuid.value,
        text(status.message)[:MAX_MESSAGE_CHARS],
    )
