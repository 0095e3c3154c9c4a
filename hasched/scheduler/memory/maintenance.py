"""The agents that services should leave: those on a drained host, and those due for maintenance.

A drain is an operator's goal, and is stored. Maintenance is Mesos's to remember: it repeats an
inverse offer for as long as the schedule stands, so a window that is not renewed lapses.
"""

from typing import Literal

from hasched.scheduler.model.inputs import Offer, Window
from hasched.scheduler.model.state import State

# Schedules are often posted days ahead, and for every agent at once.
MAINTENANCE_LEAD_S = 3600.0
ASK_AGAIN_AFTER_S = 10.0
LAPSE_AFTER_S = 3.5 * ASK_AGAIN_AFTER_S
REST_AFTER_REFUSAL_S = 2.0


def is_near(window: Window, now: float) -> bool:
    return window.start - MAINTENANCE_LEAD_S <= now < window.end


class Maintenance:
    def __init__(self, state: State) -> None:
        self._state = state
        self._due_until: dict[str, float] = {}  # by agent ID
        self.resting_until: dict[str, float] = {}

    def refused(self, agent_id: str, now: float) -> None:
        """An agent that was reactivated in mid-drain is offered, yet drops every launch.

        It goes on draining until it has no task, not even a dropped one, so it must be left alone.
        """
        self.resting_until = {a: until for a, until in self.resting_until.items() if now < until}
        self.resting_until[agent_id] = now + REST_AFTER_REFUSAL_S

    def announce(self, agent_id: str, window: Window, now: float) -> bool:
        """Takes an inverse offer. True if its agent is to be left."""
        if not is_near(window, now):
            self._due_until.pop(agent_id, None)
            return False
        self._due_until[agent_id] = min(now + LAPSE_AFTER_S, window.end)
        return True

    def offered(self, offer: Offer, now: float) -> None:
        """With no window, it shows that the schedule is withdrawn, and it may get tasks at once."""
        if not self._due_until:
            return  # and the offer can stay unread
        if offer.window is None or not is_near(offer.window, now):
            self._due_until.pop(offer.agent_id, None)

    def covers(self, agent_id: str, host: str, now: float) -> bool:
        return host in self._state.drains.rows or now < self._due_until.get(agent_id, 0)

    def agents(self, now: float) -> list[str]:
        """At least those that have tasks."""
        if not self._due_until and not self._state.drains:
            return []
        self._due_until = {agent: until for agent, until in self._due_until.items() if now < until}
        agents_of = self._state.index.agents_of_host
        drained = (agent for host in self._state.drains for agent in agents_of.get(host, ()))
        return list(dict.fromkeys([*self._due_until, *drained]))

    def bars(
        self, offer: Offer, now: float, timeout_s: float | None
    ) -> Literal["drained", "maintenance"] | None:
        """Whether it may take no new task. One that must end before the window may start."""
        if offer.host in self._state.drains.rows:
            return "drained"
        if self.resting_until and now < self.resting_until.get(offer.agent_id, 0):
            return "maintenance"
        if (window := offer.window) and is_near(window, now):
            return None if timeout_s and now + timeout_s < window.start else "maintenance"
        return None
