"""Finds the agent where room for one task does the least harm, and the victims there.

No task is chosen that the claimant could do without.
"""

import heapq
from collections.abc import Iterator

from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements, Resources
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.preemption.expected_room import ExpectedRoom
from hasched.scheduler.preemption.victims import Harm, Victim, Victims
from hasched.scheduler.view import View

# What bounds one plan. The best agent is chosen among this many, or two for each task if more.
AGENTS_COMPARED = 50
MAX_TASKS_EXAMINED = 3_000
TASKS_EXAMINED_PER_MEMBER = 50
MAX_RECHECKS = 4


class VictimSearch:
    """For one plan of that many tasks. It goes through the agents from `first_agent` on."""

    def __init__(
        self,
        view: View,
        fit: Fit,
        rooms: ExpectedRoom,
        victims: Victims,
        tasks: int,
        first_agent: int,
    ) -> None:
        self._preemptible_on = view.state.index.usage.preemptible_on
        self._fit, self._rooms, self._victims = fit, rooms, victims
        self._tasks, self._first_agent = tasks, first_agent
        # The agents by the harm of one more task there, with and without evicting borrowers.
        self._options: dict[bool, list[tuple[Harm, str]]] = {}
        self.agents_seen = 0
        self.is_cut_short = False  # there are agents that it did not look at

    def start_afresh(self) -> None:
        """For when an agent has gained room other than by an eviction."""
        self._options.clear()

    def best_agent(self, reclaims: bool) -> tuple[Offer, list[Victim]] | None:
        """Unless it `reclaims`, only tasks of the claimant's own namespace are victims."""
        if reclaims not in self._options:
            self._options[reclaims] = sorted(self._first_options(reclaims))
        options, rechecks = self._options[reclaims], 0
        while options:
            harm, agent_id = options[0]
            room = self._rooms.on(agent_id)
            if not room or not (victims := self._least_harm(room, reclaims)):
                heapq.heappop(options)
                continue
            heapq.heapreplace(options, (present := self._victims.harm(victims), agent_id))
            # Each eviction changes the shares a little, which is not worth looking at every agent.
            rechecks += present[:5] == harm[:5]
            if present <= harm or options[0][1] == agent_id or rechecks > MAX_RECHECKS:
                return room, victims
        return None

    def on_agent(self, room: Offer, reclaims: bool) -> tuple[Offer, list[Victim]] | None:
        """For a task that can run nowhere else."""
        victims = self._least_harm(room, reclaims)
        return (room, victims) if victims else None

    def _first_options(self, reclaims: bool) -> Iterator[tuple[Harm, str]]:
        agents = sorted(self._preemptible_on)
        first = self._first_agent % len(agents) if agents else 0
        wanted, seen = max(AGENTS_COMPARED, 2 * self._tasks), 0
        left = MAX_TASKS_EXAMINED
        if self._fit.spec.gang:
            left += TASKS_EXAMINED_PER_MEMBER * self._tasks
        for seen, agent_id in enumerate(agents[first:] + agents[:first], 1):
            left -= 1
            if (room := self._rooms.on(agent_id)) and not self._fit.rules_out(room):
                left -= len(self._preemptible_on[agent_id])
                if victims := self._least_harm(room, reclaims):
                    wanted -= 1
                    yield self._victims.harm(victims), agent_id
            if wanted <= 0 or left <= 0:
                self.is_cut_short |= seen < len(agents)
                break
        self.agents_seen = max(self.agents_seen, seen)

    def _least_harm(self, room: Offer, reclaims: bool) -> list[Victim]:
        """The victims that make room for one task on that agent. Empty if none do."""
        victims = self._victims
        usable = (v for v in victims.on(room.agent_id) if reclaims or v.is_own)
        harms = {victim: victims.harm_of(victim) for victim in usable if victims.may_take(victim)}
        if not harms or self._fit.rules_out(room):
            return []
        orders = [sorted(harms, key=harms.__getitem__)]
        if len({harm.size for harm in harms.values()}) > 1:  # one large may be less than many small
            orders.append(sorted(harms, key=lambda v: harms[v]._replace(size=-harms[v].size)))
        found = [chosen for order in orders if (chosen := self._just_enough(room, order))]
        return found[0] if len(found) == 1 else min(found, key=victims.harm, default=[])

    def _just_enough(self, room: Offer, candidates: list[Victim]) -> list[Victim]:
        trial, chosen = room.copy(), list[Victim]()
        if not self._fit.rejection(trial):
            return []
        for victim in candidates:
            # One that has none of what is short would only use up its namespace's excess.
            if self._victims.may_take(victim, chosen) and self._relieves(victim, trial.resources):
                chosen.append(victim)
                self._vacate(trial, victim)
                if not self._fit.rejection(trial):
                    break
        else:
            return []
        for victim in chosen[-2::-1]:
            if not self._fit.rejection(self._without(room, [v for v in chosen if v is not victim])):
                chosen.remove(victim)
        return chosen

    def _relieves(self, victim: Victim, free: Resources) -> bool:
        required = self._fit.required
        for name, amount in required.scalars:
            if name in victim.cost and free.free(name, required.source) < amount:
                return True
        lacks_ports = free.choose(Requirements((), required.ports, required.source)) is None
        if lacks_ports and victim.spec.ports:
            return True
        return bool(self._fit.spec.volumes) and "disk" in victim.cost

    def _without(self, room: Offer, victims: list[Victim]) -> Offer:
        """A copy of the room, as it would be once those had ended."""
        room = room.copy()
        for victim in victims:
            self._vacate(room, victim)
        return room

    def _vacate(self, room: Offer, victim: Victim) -> None:
        for task in victim.tasks:
            if task.agent_id == room.agent_id:
                self._rooms.add(room, task, victim.spec)
