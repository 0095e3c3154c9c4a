"""Translates the scheduler's calls into Mesos's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import assert_never

from hasched.ha.tasks.calls import TaskCall, to_mesos
from hasched.ha.tuning import FAILOVER_TIMEOUT_S
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Migration
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.mesos.downloads import OfferDownload, refuse_downloads
from hasched.scheduler.mesos.offer_resources import OfferResources
from hasched.scheduler.mesos.offers import original_of
from hasched.scheduler.mesos.process import Users
from hasched.scheduler.mesos.reservations import (
    change_volume,
    make_volume,
    release_volume,
    reserve_room,
)
from hasched.scheduler.mesos.task_group import Groups, describe_groups, to_remember
from hasched.scheduler.mesos.task_info import TaskBuilder
from hasched.scheduler.model import effects, inputs

# Tells our subscription from a Marathon's, in the master's list of frameworks.
OWN_LABEL = "hasched.scheduler"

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
    is_migrated: bool = False

    def after(self, migration: Migration) -> "Framework":
        """Mesos refuses another principal, and offers a reservation only to its role."""
        if not migration.at:
            return self
        chosen = () if self.roles == Framework.roles else self.roles
        roles = tuple(dict.fromkeys([*migration.roles, *chosen]))
        return replace(self, roles=roles, principal=migration.principal or None, is_migrated=True)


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
    if framework.is_migrated:
        call.subscribe.framework_info.labels.labels.add(key=OWN_LABEL, value="true")
    return call


class Translator:
    """Translates the calls of one step at a time.

    Whatever depends on a job is translated by `prepare`, under that job's guard and before the
    commit. `finish` only shares out each offer's resources, and fills in the simple calls.
    """

    def __init__(self, framework: Framework, offer: OfferDownload = refuse_downloads) -> None:
        self._framework = framework
        self._offer_download = offer
        self.begin({})

    def begin(self, secrets: Mapping[str, str]) -> None:
        """`secrets` has a value for every name that the scheduler takes for usable."""
        self._builder = TaskBuilder(
            Users(self._framework.user, self._framework.allow_root), secrets, self._offer_download
        )
        self._resources: dict[str, OfferResources] = {}  # by offer ID
        self._tasks: dict[str, mesos.TaskInfo] = {}  # by task ID
        self._groups: dict[str, Groups] = {}  # by the ID of the task, or of a restarted sidecar
        self._operations: dict[tuple[str, str], Call.Accept] = {}  # by offer ID and volume ID

    def prepare(self, offer: inputs.Offer, action: effects.Launch | effects.Operation) -> None:
        if isinstance(action, effects.Launch) and action.spec.members:
            self._prepare_groups(offer, action)
            return
        if isinstance(action, effects.Launch):
            self._tasks[action.attempt.id] = self._builder.describe(action)
            return
        part = self._operations[offer.id, action.volume.id] = Call.Accept()
        if isinstance(action, effects.MakeVolume):
            make_volume(part, action, self._resources_of(offer), self._framework.principal)
        elif isinstance(action, effects.ChangeVolume):
            change_volume(part, action, self._resources_of(offer), self._framework.principal)
        elif isinstance(action, effects.ReserveRoom):
            reserve_room(part, action, self._resources_of(offer), self._framework.principal)
        else:
            release_volume(part, action, self._resources_of(offer))

    def finish(self, effect: effects.Call, framework_id: str) -> Call:
        if isinstance(effect, TaskCall):
            return to_mesos(effect, framework_id)
        call = Call()
        call.framework_id.value = framework_id
        match effect:
            case effects.Accept():
                self._fill_accept(call, effect)
            case effects.Decline(offer_ids, refuse_s):
                call.type = Call.DECLINE
                call.decline.offer_ids.extend(
                    mesos.OfferID(value=offer_id) for offer_id in offer_ids
                )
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
                call.type, status = (
                    Call.ACKNOWLEDGE_OPERATION_STATUS,
                    call.acknowledge_operation_status,
                )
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

    def _fill_accept(self, call: Call, effect: effects.Accept) -> None:
        call.type, accept, offer = Call.ACCEPT, call.accept, effect.offer
        accept.offer_ids.add(value=offer.id)
        for merged in offer.merged:
            accept.offer_ids.add(value=merged.id)
        # What is left over may suit the next rank; if not, it comes back and is declined.
        accept.filters.refuse_seconds = 0
        # Operations have taken their resources first, since only unreserved ones do for those.
        for order in effect.operations:
            accept.MergeFrom(self._operations[offer.id, order.volume.id])
        for launch in effect.launches:
            if launch.spec.members:
                self._add_groups(call, offer, launch)
        if plain := [launch for launch in effect.launches if not launch.spec.members]:
            tasks = accept.operations.add(type=mesos.Offer.Operation.LAUNCH).launch.task_infos
            for launch in plain:
                tasks.append(self._tasks.pop(launch.attempt.id))
                self._resources_of(offer).give_to(task := tasks[-1], launch)
                if launch.spec.executor:
                    task.executor.framework_id.CopyFrom(call.framework_id)

    def _prepare_groups(self, offer: inputs.Offer, launch: effects.Launch) -> None:
        """The executor gets its resources now, since they are stored with the attempt."""
        groups = describe_groups(self._builder, launch)
        self._groups[(launch.restarted or launch.attempt).id] = groups
        if not launch.attempt.executor_info:
            self._resources_of(offer).give_to_executor(
                groups.executor, launch, groups.executor_resources
            )
            if launch.spec.sidecars and not launch.restarted:
                launch.executor_info = to_remember(groups.executor)

    def _add_groups(self, call: Call, offer: inputs.Offer, launch: effects.Launch) -> None:
        groups = self._groups.pop((launch.restarted or launch.attempt).id)
        groups.executor.framework_id.CopyFrom(call.framework_id)
        for tasks in groups.tasks:
            for task in tasks:
                amounts = groups.resources.get(task.task_id.value)
                self._resources_of(offer).give_to_member(task, launch, amounts)
            group = call.accept.operations.add(type=mesos.Offer.Operation.LAUNCH_GROUP).launch_group
            group.executor.CopyFrom(groups.executor)
            group.task_group.tasks.extend(tasks)

    def _resources_of(self, offer: inputs.Offer) -> OfferResources:
        if offer.id not in self._resources:
            self._resources[offer.id] = OfferResources(original_of(offer))
        return self._resources[offer.id]
