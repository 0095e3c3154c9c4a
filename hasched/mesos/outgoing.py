"""Translates the core's calls into Mesos's."""

from dataclasses import dataclass
from typing import assert_never, cast

from hasched.core import effects
from hasched.mesos.task_info import Remainder, describe_task
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call

# So long that no outage of ours makes Mesos kill the tasks.
FAILOVER_TIMEOUT_S = 100 * 365 * 24 * 3600.0

_Capability = mesos.FrameworkInfo.Capability
_CAPABILITIES = (
    _Capability.PARTITION_AWARE,
    _Capability.MULTI_ROLE,
    _Capability.RESERVATION_REFINEMENT,
    _Capability.TASK_KILLING_STATE,
    _Capability.GPU_RESOURCES,
)


@dataclass(frozen=True)
class Framework:
    """How hasched presents itself to Mesos."""

    user: str
    name: str = "hasched"
    roles: tuple[str, ...] = ("hasched",)
    failover_timeout_s: float = FAILOVER_TIMEOUT_S
    url: str = ""


def subscribe_call(framework: Framework, framework_id: str) -> Call:
    call = Call(type=Call.SUBSCRIBE, framework_id=mesos.FrameworkID(value=framework_id))
    call.subscribe.framework_info.CopyFrom(
        mesos.FrameworkInfo(
            id=call.framework_id,
            user=framework.user,
            name=framework.name,
            roles=framework.roles,
            checkpoint=True,
            failover_timeout=framework.failover_timeout_s,
            webui_url=framework.url or None,
            capabilities=[_Capability(type=kind) for kind in _CAPABILITIES],
        )
    )
    return call


def translate(effect: effects.Call, framework: Framework, framework_id: str) -> Call:
    call = Call()
    call.framework_id.value = framework_id
    match effect:
        case effects.Acknowledge(task_id, agent_id, uuid):
            call.type = Call.ACKNOWLEDGE
            body = call.acknowledge
            body.task_id.value, body.agent_id.value, body.uuid = task_id, agent_id, uuid
        case effects.Accept():
            call.type = Call.ACCEPT
            _fill_accept(call.accept, effect, framework)
        case effects.Decline(offer_ids, refuse_s):
            call.type = Call.DECLINE
            call.decline.offer_ids.extend(mesos.OfferID(value=offer_id) for offer_id in offer_ids)
            call.decline.filters.refuse_seconds = refuse_s
        case effects.Kill(task_id, agent_id):
            call.type = Call.KILL
            call.kill.task_id.value, call.kill.agent_id.value = task_id, agent_id
        case effects.ShutDownExecutor(task_id, agent_id):
            # The executor that Mesos makes for a command has its task's ID.
            call.type = Call.SHUTDOWN
            call.shutdown.executor_id.value, call.shutdown.agent_id.value = task_id, agent_id
        case effects.Reconcile(tasks):
            call.type = Call.RECONCILE
            call.reconcile.SetInParent()
            for task_id, agent_id in tasks:
                task = call.reconcile.tasks.add()
                task.task_id.value, task.agent_id.value = task_id, agent_id
        case effects.Revive():
            call.type = Call.REVIVE
        case effects.Suppress():
            call.type = Call.SUPPRESS
        case _:
            assert_never(effect)
    return call


def _fill_accept(accept: Call.Accept, effect: effects.Accept, framework: Framework) -> None:
    accept.offer_ids.add(value=effect.offer.id)
    # What is left over may suit the next rank; if not, it comes back and is declined for longer.
    accept.filters.refuse_seconds = 0
    remainder = Remainder(cast(mesos.Offer, effect.offer.original))
    tasks = accept.operations.add(type=mesos.Offer.Operation.LAUNCH).launch.task_infos
    for launch in effect.launches:
        describe_task(tasks.add(), launch, remainder, framework.user)
