"""The session with Mesos as a step sees it: the present stream, and checks on its master."""

from typing import Any

from hasched.ha.mesos.session_events import Subscribed
from hasched.ha.transaction import Effects, Transaction


class Session:
    def __init__(self, epoch: int, transaction: Transaction[Effects[Any]]) -> None:
        self.epoch = epoch
        self.subscription: Subscribed | None = None
        # The tasks that the leading master has called unreachable, on this stream.
        self.confirmed_unreachable: dict[str, None] = {}
        self._transaction = transaction
        self._tickets = 0

    def change_stream(self, subscription: Subscribed | None) -> None:
        """Drops what this step has decided for the last stream."""
        self.subscription = subscription
        effects = self._transaction.effects
        effects.calls.clear()
        effects.confirm_master = 0
        effects.resubscribe = False

    def confirm_master(self) -> int:
        """Asks whether this stream's master leads. MasterConfirmed brings the ticket back."""
        self._tickets += 1
        self._transaction.effects.confirm_master = self._tickets
        return self._tickets
