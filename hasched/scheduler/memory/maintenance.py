"""The agents that services should leave: those on a drained host, and those due for maintenance.

A drain is an operator's goal, and is stored. Maintenance is Mesos's to remember: it repeats an
inverse offer for as long as the schedule stands, so a window that is not repeated lapses.
"""

from collections.abc import Iterable
from typing import Literal

from hasched.scheduler.model.inputs import MaintenanceWindow, Offer
from hasched.scheduler.model.state import State

# Schedules are often posted days ahead, and for every agent at once.
MAINTENANCE_LEAD_S = 3600.0
REPEAT_INVERSE_OFFER_S = 10.0
LAPSE_AFTER_S = 3.5 * REPEAT_INVERSE_OFFER_S
PAUSE_AFTER_DROP_S = 2.0


def is_near(window: MaintenanceWindow | None, now: float) -> bool:
    return window is not None and window.start - MAINTENANCE_LEAD_S <= now < window.end


class ClosedAgents:
    """The read-only side of `Maintenance`."""

    def __init__(self, state: State) -> None:
        self._drained_hosts = state.drains.rows.keys()
        self._agents_of_host = state.index.agents_of_host
        # By agent ID.
        self._due_until: dict[str, float] = {}
        self._paused_until: dict[str, float] = {}

    def must_be_left(self, agent_id: str, host: str, now: float) -> bool:
        return host in self._drained_hosts or now < self._due_until.get(agent_id, 0)

    def to_leave(self, now: float) -> Iterable[str]:
        """The IDs of the agents that must be left: at least all those that have tasks."""
        due = [agent for agent, until in self._due_until.items() if now < until]
        drained = (a for host in self._drained_hosts for a in self._agents_of_host.get(host, ()))
        return dict.fromkeys([*due, *drained])

    def why_no_launch(
        self, offer: Offer, now: float, timeout_s: float | None
    ) -> Literal["drained", "maintenance"] | None:
        """A task whose timeout ends before the maintenance window may still start."""
        if offer.host in self._drained_hosts:
            return "drained"
        if self._paused_until and now < self._paused_until.get(offer.agent_id, 0):
            return "maintenance"
        if (window := offer.window) and is_near(window, now):
            return None if timeout_s and now + timeout_s < window.start else "maintenance"
        return None


class Maintenance(ClosedAgents):
    def launch_dropped(self, agent_id: str, now: float) -> None:
        """An agent that was reactivated in mid-drain is offered, yet drops every launch.

        It goes on draining until it has no task, not even a dropped one, so it gets none for now.
        """
        self._paused_until = {a: until for a, until in self._paused_until.items() if now < until}
        self._paused_until[agent_id] = now + PAUSE_AFTER_DROP_S

    def announced(self, agent_id: str, window: MaintenanceWindow, now: float) -> bool:
        """Takes an inverse offer. True if its agent must be left."""
        if not is_near(window, now):
            self._due_until.pop(agent_id, None)
            return False
        self._due_until[agent_id] = min(now + LAPSE_AFTER_S, window.end)
        return True

    def drop_lapsed(self, now: float) -> None:
        if self._due_until and min(self._due_until.values()) <= now:
            self._due_until = {a: until for a, until in self._due_until.items() if now < until}

    def offered(self, offer: Offer, now: float) -> None:
        """An offer with no window shows that its agent's maintenance has been called off."""
        # In this order, so that most offers can stay unread.
        if self._due_until and not is_near(offer.window, now):
            self._due_until.pop(offer.agent_id, None)
