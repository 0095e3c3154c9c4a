"""An agent's record of its reservations and volumes, and of the operations that changed them.

This record is authoritative: a master applies an operation at once, but only the agent stores it.
"""

from collections.abc import Callable

from hasched.local.mesos.model.agent.state import AgentState
from hasched.local.mesos.model.messages import (
    ApplyOperation,
    CheckpointedResources,
    OperationEnded,
    OperationTag,
)
from hasched.local.mesos.model.outputs import ResourcesCheckpointed
from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.runtime import Runtime


class ReservationStore:
    def __init__(
        self,
        runtime: Runtime,
        agent: AgentState,
        checkpointed: CheckpointedResources,
        register: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._agent = agent
        self._register = register
        self.checkpointed = checkpointed
        # Counts registrations, so that the retry timers of earlier ones do nothing.
        self._registrations = 0

    def apply(self, order: ApplyOperation) -> None:
        total = self._agent.info.resources.with_reserved(self.checkpointed.reserved)
        if not order.conversion.fits(total):
            # The master's view is wrong. Registering again corrects it, and drops the operation.
            self._register()
            return
        reserved = order.conversion.apply(total).reserved()
        self.keep(reserved, (*self.checkpointed.unacknowledged, order.tag))
        self._send_status(order.tag, self._registrations, self._runtime.timings.update_resend)

    def acknowledged(self, tag: OperationTag) -> None:
        waiting = self.checkpointed.unacknowledged
        self.keep(self.checkpointed.reserved, tuple(other for other in waiting if other != tag))

    def resume(self, missing: list[OperationTag]) -> None:
        """Resends operation statuses after a registration, and reports the `missing` as dropped."""
        self._registrations += 1
        for tag in self.checkpointed.unacknowledged:
            self._send_status(tag, self._registrations, self._runtime.timings.update_resend)
        for tag in missing:
            if tag not in self.checkpointed.unacknowledged:
                self._report(tag, finished=False)

    def keep(self, reserved: Resources, unacknowledged: tuple[OperationTag, ...]) -> None:
        if (checkpointed := CheckpointedResources(reserved, unacknowledged)) != self.checkpointed:
            self.checkpointed = checkpointed
            self._runtime.outputs.append(ResourcesCheckpointed(self._agent.info.host, checkpointed))

    def _send_status(self, tag: OperationTag, registrations: int, retry_s: float) -> None:
        current = self._agent.registered and registrations == self._registrations
        if current and tag in self.checkpointed.unacknowledged:
            self._report(tag, finished=True)
            longer = min(2 * retry_s, self._runtime.timings.update_resend_limit)
            self._agent.process.after(retry_s, self._send_status, tag, registrations, longer)

    def _report(self, tag: OperationTag, *, finished: bool) -> None:
        self._agent.send(OperationEnded(self._agent.info.id, tag, finished, self.checkpointed))
