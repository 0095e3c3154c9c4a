"""How a master tracks operations on reservations and volumes, and reports their status."""

from collections.abc import Container, Mapping

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.master.allocator import Allocator
from hasched.local.mesos.model.master.conversions import InvalidOperation, conversion_of
from hasched.local.mesos.model.master.records import Agent, Framework, Offer, Operation
from hasched.local.mesos.model.messages import CheckpointedResources, OperationState, OperationTag
from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.runtime import Process, Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call


class Operations:
    def __init__(
        self,
        runtime: Runtime,
        process: Process,
        allocator: Allocator,
        frameworks: Mapping[str, Framework],
        removed_frameworks: Container[str],
    ) -> None:
        self._runtime = runtime
        self._process = process
        self._allocator = allocator
        self._frameworks = frameworks
        self._removed_frameworks = removed_frameworks
        # By framework ID and operation ID. As in Mesos, a repeated ID hides the earlier operation.
        self._named: dict[tuple[str, str], Operation] = {}

    # From schedulers

    def apply(self, request: mesos.Offer.Operation, offer: Offer, left: Resources) -> Resources:
        """Applies an operation before the agent has confirmed it. Returns the rest of the offer."""
        try:
            conversion = conversion_of(request, offer, left)
        except InvalidOperation as error:
            refuse(offer.framework, request, str(error))
            return left
        name = request.id.value if request.HasField("id") else None
        tag = OperationTag(self._runtime.uuid().bytes, offer.framework.id, name)
        agent = offer.agent
        self._add(Operation(tag, agent, conversion))
        agent.set_reserved(conversion.apply(agent.reserved).reserved())
        agent.send(messages.ApplyOperation(tag, conversion))
        return conversion.apply(left)

    def acknowledge(self, framework: Framework, receipt: Call.AcknowledgeOperationStatus) -> None:
        operation = self._named.get((framework.id, receipt.operation_id.value))
        if operation and operation.tag.uuid == receipt.uuid:
            agent = operation.agent
            if agent.connected and agent.info.id == receipt.agent_id.value:
                self._acknowledge(operation)

    def report(self, framework: Framework, operation_id: str) -> bool:
        """Answer a reconciliation. False if the master knows no such operation."""
        operation = self._named.get((framework.id, operation_id))
        if operation:
            state = mesos.OPERATION_PENDING if operation.conversion else mesos.OPERATION_FINISHED
            framework.report_operation(operation_id, operation.agent.info.id, state)
        return operation is not None

    def report_all(self, framework: Framework) -> None:
        for framework_id, operation_id in self._named:
            if framework_id == framework.id:
                self.report(framework, operation_id)

    # From agents

    def ended(self, agent: Agent, message: messages.OperationEnded) -> None:
        tag = message.tag
        operation = agent.operations.get(tag)
        if not message.finished:
            if operation and operation.conversion:
                self._remove(operation)
                self._notify(tag, agent, mesos.OPERATION_DROPPED)
            return
        self._notify(tag, agent, mesos.OPERATION_FINISHED, uuid=tag.uuid)
        if operation is None:
            self._add(operation := Operation(tag, agent, None))
            self._process.after(self._runtime.timings.orphan_wait, self._adopt, operation)
        operation.conversion = None
        self._correct(agent, _expected_reservations(agent, message.checkpointed))
        if tag.id is None or tag.framework_id in self._removed_frameworks:
            self._acknowledge(operation)

    def registered(self, agent: Agent, checkpointed: CheckpointedResources) -> list[OperationTag]:
        """Adopts the agent's reservations. Returns the pending operations that the agent lacks."""
        self._correct(agent, checkpointed.reserved)
        for tag in checkpointed.unacknowledged:
            if operation := agent.operations.get(tag):
                operation.conversion = None
        missing = [operation for operation in agent.operations.values() if operation.conversion]
        for operation in missing:
            operation.in_doubt = True
        return [operation.tag for operation in missing]

    def agent_removed(self, agent: Agent, state: OperationState | None, why: str) -> None:
        for operation in list(agent.operations.values()):
            self._remove(operation)
            if state is not None:
                self._notify(operation.tag, agent, state, why)

    def _correct(self, agent: Agent, reserved: Resources) -> None:
        if reserved != agent.reserved:
            self._allocator.rescind_offers(agent)
            agent.set_reserved(reserved)
            agent.needs_recount = True
            self._allocator.recount(agent)

    def _adopt(self, operation: Operation) -> None:
        """Acknowledges an operation on behalf of a framework that has not subscribed again."""
        waiting = operation.agent.operations.get(operation.tag) is operation
        if waiting and operation.tag.framework_id not in self._frameworks:
            self._acknowledge(operation)

    def _acknowledge(self, operation: Operation) -> None:
        self._remove(operation)
        operation.agent.send(messages.AcknowledgeOperation(operation.tag))

    def _add(self, operation: Operation) -> None:
        tag = operation.tag
        operation.agent.operations[tag] = operation
        if tag.id is not None:
            self._named[tag.framework_id, tag.id] = operation

    def _remove(self, operation: Operation) -> None:
        tag = operation.tag
        del operation.agent.operations[tag]
        if tag.id is not None and self._named.get((tag.framework_id, tag.id)) is operation:
            del self._named[tag.framework_id, tag.id]

    def _notify(
        self,
        tag: OperationTag,
        agent: Agent,
        state: OperationState,
        why: str = "",
        uuid: bytes = b"",
    ) -> None:
        if tag.id is not None and (framework := self._frameworks.get(tag.framework_id)):
            framework.report_operation(tag.id, agent.info.id, state, why, uuid)


def _expected_reservations(agent: Agent, checkpointed: CheckpointedResources) -> Resources:
    """What the agent will have reserved once the operations in flight have reached it."""
    total = agent.info.resources.with_reserved(checkpointed.reserved)
    for operation in agent.operations.values():
        in_flight = not operation.in_doubt and operation.tag not in checkpointed.unacknowledged
        if in_flight and operation.conversion and operation.conversion.fits(total):
            total = operation.conversion.apply(total)
    return total.reserved()


def refuse(framework: Framework, request: mesos.Offer.Operation, why: str) -> None:
    """Reports OPERATION_ERROR. An operation without an ID gets no feedback."""
    if request.HasField("id"):
        framework.report_operation(request.id.value, "", mesos.OPERATION_ERROR, why)
