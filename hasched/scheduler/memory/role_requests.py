"""The roles that offers are wanted for, when Mesos has offered the room to another of ours.

Mesos chooses the role for each offer. To make it choose one, the others are suppressed briefly.
"""

import math
from collections import Counter
from collections.abc import Container

from hasched.scheduler.model.inputs import Offer

# Longer than Mesos takes for a round of offers.
WAIT_S = 2.0
# After Mesos has offered a role nothing, as under a quota of its own.
PAUSE_S = 15.0
# Also after this many requests in a row have brought only what its quota leaves, which is no use.
MAX_UNUSED = 3


class RoleRequests:
    def __init__(self) -> None:
        self.agents: dict[str, set[str]] = {}  # by role, in order: whose room it waits for
        self.current: str | None = None
        self.until = math.inf
        # The first and the latest of a series of rounds that have handed back much of the cluster.
        self.much_idle_since = self.much_idle_at = -math.inf
        self._paused_until: dict[str, float] = {}
        self._unused: Counter[str] = Counter()  # by role

    def is_worth_asking(self, role: str, now: float) -> bool:
        return now >= self._paused_until.get(role, 0)

    def ask(self, role: str, agent_id: str, *, first: bool = False) -> None:
        self.agents.setdefault(role, set()).add(agent_id)
        if first:
            self.agents = {role: self.agents[role]} | self.agents

    def offered(self, offer: Offer, now: float) -> None:
        if offer.agent_id in self.agents.get(offer.role, ()):
            del self.agents[offer.role]
            if offer.role == self.current:
                self.current = None
            self._unused[offer.role] += 1
            if self._unused[offer.role] >= MAX_UNUSED:
                self._paused_until[offer.role] = now + PAUSE_S
        # This role may now use that room, and then the others would wait for it in vain. If it is
        # handed back, it is asked for afresh.
        if offer.resources.unreserved("cpus"):
            for role, agents in list(self.agents.items()):
                agents.discard(offer.agent_id)
                if not agents:
                    del self.agents[role]

    def used(self, role: str) -> None:
        """One of the role's offers has been launched on, or is held for a claim."""
        if self._unused.pop(role, 0):
            self._paused_until.pop(role, None)

    def advance(self, wanted: Container[str], now: float) -> str | None:
        """The one role that is to get offers now, if any."""
        if self.current and now >= self.until:
            self._paused_until[self.current] = now + PAUSE_S
            self.agents.pop(self.current, None)
        self.agents = {role: agents for role, agents in self.agents.items() if role in wanted}
        if self.current not in self.agents:
            self.current = next(iter(self.agents), None)
            self.until = now + WAIT_S if self.current else math.inf
        return self.current
