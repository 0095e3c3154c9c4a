"""An agent's record of its reservations and volumes, and of the operations that changed them.

This record is authoritative: a master applies an operation at once, but only the agent stores it.
"""

from collections.abc import Callable

from hasched.local.mesos.model.agent.state import AgentState
from hasched.local.mesos.model.messages import (
    ApplyOperation,
    Holdings,
    OperationEnded,
    OperationTag,
)
from hasched.local.mesos.model.outputs import HoldingsChanged
from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.runtime import World


class Ledger:
    def __init__(
        self, world: World, agent: AgentState, holdings: Holdings, register: Callable[[], None]
    ) -> None:
        self._world = world
        self._agent = agent
        self._register = register
        self.holdings = holdings
        # Counts registrations, so that the retry timers of earlier ones do nothing.
        self._registrations = 0

    def apply(self, order: ApplyOperation) -> None:
        total = self._agent.info.resources.with_reserved(self.holdings.reserved)
        if not order.conversion.fits(total):
            # The master's view is wrong. Registering again corrects it, and drops the operation.
            self._register()
            return
        reserved = order.conversion.apply(total).reserved()
        self.keep(reserved, (*self.holdings.unacknowledged, order.tag))
        self._send_status(order.tag, self._registrations, self._world.timings.update_resend)

    def acknowledged(self, tag: OperationTag) -> None:
        waiting = self.holdings.unacknowledged
        self.keep(self.holdings.reserved, tuple(other for other in waiting if other != tag))

    def resume(self, missing: list[OperationTag]) -> None:
        """Resends operation statuses after a registration, and reports the `missing` as dropped."""
        self._registrations += 1
        for tag in self.holdings.unacknowledged:
            self._send_status(tag, self._registrations, self._world.timings.update_resend)
        for tag in missing:
            if tag not in self.holdings.unacknowledged:
                self._report(tag, finished=False)

    def keep(self, reserved: Resources, unacknowledged: tuple[OperationTag, ...]) -> None:
        if (holdings := Holdings(reserved, unacknowledged)) != self.holdings:
            self.holdings = holdings
            self._world.outputs.append(HoldingsChanged(self._agent.info.host, holdings))

    def _send_status(self, tag: OperationTag, registrations: int, retry_s: float) -> None:
        current = self._agent.registered and registrations == self._registrations
        if current and tag in self.holdings.unacknowledged:
            self._report(tag, finished=True)
            longer = min(2 * retry_s, self._world.timings.update_resend_limit)
            self._agent.process.after(retry_s, self._send_status, tag, registrations, longer)

    def _report(self, tag: OperationTag, *, finished: bool) -> None:
        self._agent.send(OperationEnded(self._agent.info.id, tag, finished, self.holdings))
