"""A leading master for one term of leadership, and how it handles schedulers' calls."""

from collections.abc import Iterable

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.master import launching, operations, validation
from hasched.local.mesos.model.master.allocator import Allocator
from hasched.local.mesos.model.master.cluster_state import ClusterState
from hasched.local.mesos.model.master.maintenance import Maintenance
from hasched.local.mesos.model.master.records import Framework, Offer, Registry, error_event
from hasched.local.mesos.model.messages import TERMINAL, FrameworkProfile, Reason, State
from hasched.local.mesos.model.outputs import Answer, StreamEnded, StreamEvent
from hasched.local.mesos.model.resources.amounts import NOTHING, Resources
from hasched.local.mesos.model.runtime import Process, Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import FrameworkInfo, MasterInfo, TaskInfo, TaskStatus
from hasched.proto.scheduler_pb2 import Call, Event

_LAUNCH = mesos.Offer.Operation.LAUNCH
_LAUNCH_GROUP = mesos.Offer.Operation.LAUNCH_GROUP
_ACCEPTED = Answer(202)
_REMOVED = "Framework has been removed"


class Master:
    def __init__(
        self, runtime: Runtime, process: Process, info: MasterInfo, registry: Registry
    ) -> None:
        self._runtime = runtime
        self.process = process
        self.info = info
        self.allocator = Allocator(runtime, process, info.id, registry.roles)
        self.cluster = ClusterState(runtime, process, self.allocator, registry)
        self.maintenance = Maintenance(runtime, process, self.allocator, self.cluster, registry)

    def call(self, call: Call, stream_id: str | None) -> Answer:
        if problem := validation.call_problem(call):
            return Answer(400, f"Invalid call: {problem}")
        if call.type == Call.SUBSCRIBE:
            if stream_id is not None:
                return Answer(400, "SUBSCRIBE must come without a Mesos-Stream-Id header")
            return Answer(200, stream_id=self._subscribe(call.subscribe))
        framework = self.cluster.frameworks.get(call.framework_id.value)
        if framework is None:
            return Answer(400, "Framework cannot be found")
        if framework.stream_id is None:
            return Answer(403, "Framework is not subscribed")
        if stream_id != framework.stream_id:
            return Answer(400, "The Mesos-Stream-Id header is not that of the latest subscription")
        self._dispatch(framework, call)
        return _ACCEPTED

    def _dispatch(self, framework: Framework, call: Call) -> None:
        match call.type:
            case Call.ACKNOWLEDGE:
                self._acknowledge(framework, call.acknowledge)
            case Call.ACCEPT:
                self._accept(framework, call.accept)
            case Call.DECLINE:
                self._decline(framework, call.decline)
            case Call.REVIVE:
                self.allocator.revive(framework, _own_roles(framework, list(call.revive.roles)))
            case Call.SUPPRESS:
                self.allocator.suppress(framework, _own_roles(framework, list(call.suppress.roles)))
            case Call.KILL:
                self._kill(framework, call.kill)
            case Call.SHUTDOWN:
                if agent := self.cluster.agents.get(call.shutdown.agent_id.value):
                    executor_id = call.shutdown.executor_id.value
                    agent.send(messages.ShutDownExecutor(framework.id, executor_id))
            case Call.MESSAGE:
                self._message(framework, call.message)
            case Call.RECONCILE:
                asked = [(task.task_id.value, task.agent_id.value) for task in call.reconcile.tasks]
                for task_id, agent_id in asked or [(task_id, "") for task_id in framework.tasks]:
                    self.cluster.reconcile(framework, task_id, agent_id)
                    self._runtime.observer.reconciled(task_id)
            case Call.ACKNOWLEDGE_OPERATION_STATUS:
                self._acknowledge_operation(framework, call.acknowledge_operation_status)
            case Call.RECONCILE_OPERATIONS:
                self._reconcile_operations(framework, call.reconcile_operations)
            case Call.ACCEPT_INVERSE_OFFERS:
                self.maintenance.answered(framework, call.accept_inverse_offers)
            case Call.DECLINE_INVERSE_OFFERS:
                self.maintenance.answered(framework, call.decline_inverse_offers)
            case Call.TEARDOWN:
                self.teardown(framework.id)

    # Subscriptions

    def _subscribe(self, subscribe: Call.Subscribe) -> str:
        """The latest SUBSCRIBE replaces any earlier one. An unknown framework ID is accepted."""
        stream_id = str(self._runtime.uuid())
        info = FrameworkInfo()
        info.CopyFrom(subscribe.framework_info)
        if problem := self._subscription_problem(subscribe):
            error = StreamEvent(stream_id, error_event(problem))
            self._runtime.outputs += [error, StreamEnded(stream_id)]
            return stream_id
        info.id.value = info.id.value or f"{self.info.id}-{self._runtime.serial():04}"
        profile = FrameworkProfile(info)
        framework = self.cluster.frameworks.setdefault(
            profile.id, Framework(self._runtime, profile)
        )
        framework.end_stream("Framework failed over")
        self.allocator.remove_framework(framework)
        framework.profile, framework.stream_id = profile, stream_id
        framework.subscriptions += 1
        self._runtime.observer.subscribed(framework.tasks)
        self.allocator.stop_withholding()
        self._send_subscribed(framework, stream_id)
        wanted = [role for role in profile.roles if role not in subscribe.suppressed_roles]
        self.allocator.revive(framework, wanted)
        return stream_id

    def _subscription_problem(self, subscribe: Call.Subscribe) -> str | None:
        info = subscribe.framework_info
        if info.id.value in self.cluster.removed_frameworks:
            return _REMOVED
        known = self.cluster.frameworks.get(info.id.value)
        if known and known.profile.info.principal != info.principal:
            return "Changing framework's principal is not allowed."
        return validation.subscription_problem(subscribe)

    def _send_subscribed(self, framework: Framework, stream_id: str) -> None:
        subscribed = Event.Subscribed(
            framework_id=framework.profile.info.id,
            heartbeat_interval_seconds=self._runtime.timings.heartbeat_interval,
            master_info=self.info,
        )
        framework.send(Event(type=Event.SUBSCRIBED, subscribed=subscribed))
        self._send_heartbeat(framework, stream_id)
        for agent_id in dict.fromkeys(framework.unacknowledged.values()):
            if agent := self.cluster.agents.get(agent_id):
                agent.send(messages.FrameworkSubscribed(framework.id))

    def _send_heartbeat(self, framework: Framework, stream_id: str) -> None:
        if framework.stream_id == stream_id:
            framework.send(Event(type=Event.HEARTBEAT))
            interval = self._runtime.timings.heartbeat_interval
            self.process.after(interval, self._send_heartbeat, framework, stream_id)

    def stream_closed(self, stream_id: str) -> None:
        for framework in self.cluster.frameworks.values():
            if framework.stream_id == stream_id:
                framework.stream_id = None
                self.allocator.remove_framework(framework)
                timeout = max(framework.profile.info.failover_timeout, 0)
                self.process.after(timeout, self._time_out, framework, framework.subscriptions)

    def _time_out(self, framework: Framework, subscriptions: int) -> None:
        if framework.subscriptions == subscriptions:
            self.teardown(framework.id)

    def teardown(self, framework_id: str) -> bool:
        """Remove the framework and kill its tasks. False if there is no such framework."""
        framework = self.cluster.frameworks.pop(framework_id, None)
        if framework is None:
            return False
        self.cluster.removed_frameworks[framework_id] = None
        framework.end_stream()
        self.allocator.remove_framework(framework)
        for agent in self.cluster.agents.values():
            for task in [task for task in agent.tasks.values() if task.framework is framework]:
                self.cluster.remove_task(task)
            self.cluster.remove_executors(agent, lambda e: e.framework.id == framework_id)
            agent.send(messages.FrameworkRemoved(framework_id))
        return True

    def end_streams(self) -> None:
        for framework in self.cluster.frameworks.values():
            framework.end_stream()

    # Offers

    def _decline(self, framework: Framework, decline: Call.Decline) -> None:
        for offer_id in decline.offer_ids:
            if offer := framework.offers.get(offer_id.value):
                self.allocator.take(offer)
                self.allocator.refuse(offer, offer.resources, decline.filters.refuse_seconds)

    def _accept(self, framework: Framework, accept: Call.Accept) -> None:
        offers = []
        for offer_id in accept.offer_ids:
            if offer := framework.offers.get(offer_id.value):
                self.allocator.take(offer)
                offers.append(offer)
        sources = {(offer.agent, offer.role) for offer in offers}
        if len(offers) < len(accept.offer_ids) or len(sources) != 1:
            for offer in offers:
                self.allocator.give_back(offer.agent, offer.resources)
            why = "The offers are no longer valid, or are not all of one agent and role"
            for operation in accept.operations:
                if operation.type not in (_LAUNCH, _LAUNCH_GROUP):
                    operations.refuse(framework, operation, why)
                for task in _tasks_of(operation):
                    _reject(
                        framework, task, mesos.TASK_DROPPED, TaskStatus.REASON_INVALID_OFFERS, why
                    )
            return
        offer = offers[0]
        left = offered = sum((other.resources for other in offers[1:]), offer.resources)
        converts, grown = False, NOTHING
        # Operations are independent: a failed one neither undoes nor stops the others.
        for operation in accept.operations:
            if operation.type not in (_LAUNCH, _LAUNCH_GROUP):
                before = left
                left, converts = self.cluster.operations.apply(operation, offer, left), True
                if operation.type == operation.GROW_VOLUME:  # it is of no use until the next offer
                    grown, left = grown + (left - before), left - (left - before)
            elif operation.HasField("id"):
                why = "The `id` field cannot be set on LAUNCH operations"
                for task in _tasks_of(operation):
                    _reject(framework, task, mesos.TASK_ERROR, TaskStatus.REASON_TASK_INVALID, why)
            elif operation.type == _LAUNCH_GROUP:
                left = self._launch_group(offer, operation.launch_group, left)
            else:
                for task in operation.launch.task_infos:
                    left = self._launch(offer, task, left)
        if converts:
            # Converted resources were not declined, so the filter does not apply to them.
            self.allocator.give_back(offer.agent, (converted := left - offered) + grown)
            left -= converted
        self.allocator.refuse(offer, left, accept.filters.refuse_seconds)

    def _acknowledge_operation(
        self, framework: Framework, receipt: Call.AcknowledgeOperationStatus
    ) -> None:
        if agent := self.cluster.agents.get(receipt.agent_id.value):
            self.cluster.operations.acknowledge(framework, receipt)
            self.cluster.finish_draining(agent)

    def _reconcile_operations(self, framework: Framework, call: Call.ReconcileOperations) -> None:
        if not call.operations:
            self.cluster.operations.report_all(framework)
        for asked in call.operations:
            self.cluster.reconcile_operation(
                framework, asked.operation_id.value, asked.agent_id.value
            )

    def _launch(self, offer: Offer, task: TaskInfo, available: Resources) -> Resources:
        """Returns what is left of the offer."""
        try:
            launch, used = launching.plan(task, offer, available)
        except launching.InvalidTask as error:
            reason = TaskStatus.REASON_TASK_INVALID
            _reject(offer.framework, task, mesos.TASK_ERROR, reason, str(error))
            return available
        self._send_launch(offer, launch)
        return available - used

    def _launch_group(
        self, offer: Offer, group: mesos.Offer.Operation.LaunchGroup, available: Resources
    ) -> Resources:
        """Returns what is left of the offer."""
        try:
            launches, used = launching.plan_group(group, offer, available)
        except launching.InvalidTask as error:
            reason = TaskStatus.REASON_TASK_GROUP_INVALID
            for task in group.task_group.tasks:
                _reject(offer.framework, task, mesos.TASK_ERROR, reason, str(error))
            return available
        for launch in launches:
            self._send_launch(offer, launch)
        return available - used

    def _send_launch(self, offer: Offer, launch: messages.Launch) -> None:
        framework, agent, task_id = offer.framework, offer.agent, launch.task.task_id.value
        if executor := launch.new_executor:
            agent.executors[framework.id, executor.info.executor_id.value] = executor
        added = self.cluster.add_task(
            framework, agent, task_id, launch.resources, mesos.TASK_STAGING
        )
        added.info = launch.task.SerializeToString()
        agent.send(launch)
        self._runtime.observer.launched(task_id)

    # Tasks

    def _kill(self, framework: Framework, kill: Call.Kill) -> None:
        task = framework.tasks.get(kill.task_id.value)
        if task is None:
            self.cluster.reconcile(framework, kill.task_id.value, kill.agent_id.value)
        elif kill.agent_id.value in ("", task.agent.info.id):
            task.kill_requested = True
            if task.agent.connected:
                grace = messages.grace_seconds(kill.kill_policy)
                task.agent.send(messages.Kill(framework.profile, task.id, grace))

    def _message(self, framework: Framework, message: Call.Message) -> None:
        agent = self.cluster.agents.get(message.agent_id.value)
        if agent and agent.connected:
            executor_id = message.executor_id.value
            agent.send(
                messages.FrameworkMessage(agent.info.id, framework.id, executor_id, message.data)
            )

    def _acknowledge(self, framework: Framework, acknowledge: Call.Acknowledge) -> None:
        agent = self.cluster.agents.get(acknowledge.agent_id.value)
        if agent is None or not agent.connected:
            return
        task_id, uuid = acknowledge.task_id.value, acknowledge.uuid
        task = agent.tasks.get((framework.id, task_id))
        if task is None or task.update_uuid == uuid:
            if framework.unacknowledged.pop(task_id, None) and task:
                self._runtime.observer.acknowledged(task_id, task.state)
            if task and task.state in TERMINAL:
                self.cluster.remove_task(task)
        agent.send(messages.Acknowledge(framework.id, task_id, uuid))
        if not agent.tasks:
            self.cluster.finish_draining(agent)


def _own_roles(framework: Framework, named: list[str]) -> list[str]:
    """The roles that a call applies to: none, if it names a role that the framework lacks."""
    own = framework.profile.roles
    return (named or own) if all(role in own for role in named) else []


def _tasks_of(operation: mesos.Offer.Operation) -> Iterable[TaskInfo]:
    if operation.type == _LAUNCH_GROUP:
        return operation.launch_group.task_group.tasks
    return operation.launch.task_infos


def _reject(framework: Framework, task: TaskInfo, state: State, reason: Reason, why: str) -> None:
    framework.report(task.task_id.value, task.agent_id.value, state, reason, why)
