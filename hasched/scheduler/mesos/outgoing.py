"""Translates the core's calls into Mesos's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import assert_never, cast

from hasched.ha.tasks.calls import TaskCall, to_mesos
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.mesos.offer_resources import OfferResources
from hasched.scheduler.mesos.reservations import make_volume, release_volume, reserve_room
from hasched.scheduler.mesos.task_info import TaskBuilder
from hasched.scheduler.mesos.variables import TaskVariables
from hasched.scheduler.model import effects
from hasched.scheduler.model import inputs as events

# So long that no outage of ours makes Mesos kill the tasks.
FAILOVER_TIMEOUT_S = 100 * 365 * 24 * 3600.0

_Capability = mesos.FrameworkInfo.Capability
_CAPABILITIES = (
    _Capability.PARTITION_AWARE,
    _Capability.MULTI_ROLE,
    _Capability.RESERVATION_REFINEMENT,
    _Capability.TASK_KILLING_STATE,
    _Capability.GPU_RESOURCES,
    _Capability.REGION_AWARE,
)


@dataclass(frozen=True)
class Framework:
    """How hasched presents itself to Mesos."""

    user: str
    name: str = "hasched"
    roles: tuple[str, ...] = ("hasched",)
    failover_timeout_s: float = FAILOVER_TIMEOUT_S
    url: str = ""
    principal: str | None = None
    allow_root: bool = False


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
            principal=framework.principal,
            webui_url=framework.url or None,
            capabilities=[_Capability(type=kind) for kind in _CAPABILITIES],
        )
    )
    return call


def translate(
    decided: Iterable[effects.Call],
    framework: Framework,
    framework_id: str,
    secrets: Mapping[str, str],
) -> list[Call]:
    """One step's calls. `secrets` has a value for every name that the core took for usable."""
    variables = TaskVariables()

    def builder_for(offer: events.Offer) -> TaskBuilder:
        offered = OfferResources(cast(mesos.Offer, offer.original))
        return TaskBuilder(
            offered, variables, framework_id, framework.user, secrets, framework.allow_root
        )

    return [_call(effect, framework_id, framework.principal, builder_for) for effect in decided]


def _call(
    effect: effects.Call,
    framework_id: str,
    principal: str | None,
    builder_for: Callable[[events.Offer], TaskBuilder],
) -> Call:
    if isinstance(effect, TaskCall):
        return to_mesos(effect, framework_id)
    call = Call()
    call.framework_id.value = framework_id
    match effect:
        case effects.Accept():
            _fill_accept(call, effect, builder_for(effect.offer), principal)
        case effects.Decline(offer_ids, refuse_s):
            call.type = Call.DECLINE
            call.decline.offer_ids.extend(mesos.OfferID(value=offer_id) for offer_id in offer_ids)
            call.decline.filters.refuse_seconds = refuse_s
        case effects.AnswerInverseOffer(offer_id, can_leave, refuse_s):
            call.type = Call.ACCEPT_INVERSE_OFFERS if can_leave else Call.DECLINE_INVERSE_OFFERS
            answer = call.accept_inverse_offers if can_leave else call.decline_inverse_offers
            answer.inverse_offer_ids.add(value=offer_id)
            answer.filters.refuse_seconds = refuse_s
        case effects.SendMessage(executor_id, agent_id, data):
            call.type, call.message.data = Call.MESSAGE, data
            call.message.executor_id.value, call.message.agent_id.value = executor_id, agent_id
        case effects.AcknowledgeOperation(operation_id, agent_id, uuid):
            call.type, status = Call.ACKNOWLEDGE_OPERATION_STATUS, call.acknowledge_operation_status
            status.operation_id.value, status.agent_id.value = operation_id, agent_id
            status.uuid = uuid
        case effects.ReconcileOperation(operation_id, agent_id):
            call.type = Call.RECONCILE_OPERATIONS
            operation = call.reconcile_operations.operations.add()
            operation.operation_id.value, operation.agent_id.value = operation_id, agent_id
        case effects.Revive(roles):
            call.type = Call.REVIVE
            call.revive.roles.extend(roles)
        case effects.Suppress(roles):
            call.type = Call.SUPPRESS
            call.suppress.roles.extend(roles)
        case _:
            assert_never(effect)
    return call


def _fill_accept(
    call: Call, effect: effects.Accept, builder: TaskBuilder, principal: str | None
) -> None:
    call.type, accept = Call.ACCEPT, call.accept
    accept.offer_ids.add(value=effect.offer.id)
    # What is left over may suit the next rank; if not, it comes back and is declined for longer.
    accept.filters.refuse_seconds = 0
    # First, since only unreserved resources will do for a reservation, and any for a task.
    for order in effect.operations:
        if isinstance(order, effects.MakeVolume):
            make_volume(accept, order, builder.offered, principal)
        elif isinstance(order, effects.ReserveRoom):
            reserve_room(accept, order, builder.offered, principal)
        else:
            release_volume(accept, order, builder.offered)
    if effect.launches:
        tasks = accept.operations.add(type=mesos.Offer.Operation.LAUNCH).launch.task_infos
        for launch in effect.launches:
            builder.describe(tasks.add(), launch)
