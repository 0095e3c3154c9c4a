"""Works out which tasks to evict for a job's waiting tasks, and where those would then run.

It changes nothing, so `apply --dry-run` uses it too. Each task takes the agent where it does the
least harm, and the namespace sheds its own tasks where its quota requires that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from hasched.proto.records_pb2 import Attempt, Volume
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements, Resources, thousandths
from hasched.scheduler.model.usage import add_to, amounts_of
from hasched.scheduler.namespaces.fair_share import capacity_of
from hasched.scheduler.namespaces.quota import Headroom, Need, is_within_guarantee, quota_of
from hasched.scheduler.placement.agent_records import describe_agent
from hasched.scheduler.placement.fitting import Fit, Ranking
from hasched.scheduler.preemption.claimants import Wanted
from hasched.scheduler.preemption.expected_room import ExpectedRoom
from hasched.scheduler.preemption.victim_search import MAX_TASKS_EXAMINED, VictimSearch
from hasched.scheduler.preemption.victims import Victim, Victims
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec


class Slot(NamedTuple):
    agent_id: str
    host: str
    wanted: Wanted


@dataclass
class Plan:
    slots: list[Slot] = field(default_factory=list)
    victims: list[Attempt] = field(default_factory=list)
    awaits_tasks: bool = False  # it counts on the end of tasks that are being stopped already
    agents_seen: int = 0
    is_cut_short: bool = False  # there are agents that it did not look at

    @property
    def needs_claim(self) -> bool:
        """If not, the tasks fit as things are, or not at all."""
        return bool(self.slots and (self.victims or self.awaits_tasks))


def plan(
    view: View,
    spec: Spec,
    run: int,
    wanted: Sequence[Wanted],
    free: Mapping[str, Offer],
    first_agent: int = 0,
) -> Plan:
    """`free` has each agent's free room, by ID. A gang gets all of its slots or none."""
    if any(task.volume for task in wanted):  # the volumes have been placed, and tasks follow them
        spec = spec.model_copy(update={"volumes": (), "constraints": ()})
    return _Planner(view, spec, run, free, len(wanted), first_agent).plan(wanted)


class _Planner:
    def __init__(
        self, view: View, spec: Spec, run: int, free: Mapping[str, Offer], tasks: int, first: int
    ) -> None:
        self._view, self._state, self._spec, self._tasks = view, view.state, spec, tasks
        self._quota = quota_of(view.state, spec.namespace)
        self._cost = Need.of(spec).total
        self._headroom = Headroom(view.state, spec, once_left=True)
        self._fit = fit = Fit(view, spec.full_name, spec)
        self._rooms = ExpectedRoom(view, fit, free)
        self._victims = Victims(view, spec, run, capacity_of(view.state, free.values()))
        self._search = VictimSearch(view, fit, self._rooms, self._victims, tasks, first)
        self._slots: list[Slot] = []

    def plan(self, wanted: Sequence[Wanted]) -> Plan:
        self._count_claimed_slots()
        for unreachable in filter(None, (task.gives_up for task in wanted)):
            self._fit.disregard(unreachable)
        roomy = Ranking(self._fit, self._rooms.without_evictions())
        for task in wanted:
            if task.volume:
                self._place_at_volume(task, task.volume, roomy)
            elif not self._place(task, roomy):
                break
        result = Plan(agents_seen=self._search.agents_seen, is_cut_short=self._search.is_cut_short)
        if not self._spec.gang or len(self._slots) == len(wanted):
            result.slots, result.awaits_tasks = self._slots, self._awaits_tasks()
            result.victims = [task for victim in self._victims.taken for task in victim.tasks]
        return result

    def _count_claimed_slots(self) -> None:
        """Those of the job's earlier claims count in its constraints."""
        fit = self._fit
        for claim in self._state.claims.values():
            for claimed in claim.slots if claim.job == fit.job else ():
                agent = Offer("", claimed.agent_id, claimed.host, "", Resources({}, []))
                if fit.stored.names and (described := describe_agent(self._view, claimed.agent_id)):
                    agent.attributes = described.attributes
                fit.expect_on(agent, claimed.tasks)

    def _awaits_tasks(self) -> bool:
        """Whether a slot needs the room or the quota of a task that has yet to end."""
        headroom = Headroom(self._state, self._spec)
        for slot in self._slots:
            if slot.agent_id in self._rooms.awaited or headroom.shortfall(slot.wanted.need):
                return True
            headroom.count(slot.wanted.need)
        return False

    def _place_at_volume(self, task: Wanted, volume: Volume, roomy: Ranking) -> None:
        """What the volume has reserved, or its old task frees, is only for its rank."""
        if (room := self._rooms.on(volume.agent_id)) is None:
            return
        own = amounts_of(volume.reserved)
        if not volume.unlabelled_disks:
            add_to(own, {"disk": sum(thousandths(disk.size) for disk in volume.disks)}, -1)
        ports = {port.number for port in volume.ports}
        if (old := task.replaces) and (
            spec := self._state.index.jobs[old.job].readable(old.version)
        ):
            add_to(own, dict(Requirements.of(spec).beyond(own).scalars))
            ports |= {port.number for port in old.ports}
        before = room.resources.copy()
        room.resources.add(own, [(port, port) for port in ports])
        if not self._place(task, roomy, room):
            room.resources = before

    def _place(self, task: Wanted, roomy: Ranking, pinned: Offer | None = None) -> bool:
        shortfall = self._headroom.shortfall(task.need)
        if shortfall and shortfall.bound == "guarantee":
            return False
        if task.replaces and not pinned:
            self._expect_to_end(task.replaces, roomy)
        # Room is looked for only once it is clear that the quota can be made to allow the task.
        if (shed := self._shed(task, [], until_guaranteed=False)) is None:
            return False
        if chosen := self._fit.take(pinned) if pinned else roomy.take(failures=0):
            self._commit(task, chosen.offer, shed, roomy)
            return True
        # Borrowers go before the namespace's own tasks, unless it must shed those to be entitled.
        is_entitled = self._is_guaranteed(task)
        for reclaims in (True,) if is_entitled else (False, True):
            if reclaims and self._shed(task, [], until_guaranteed=True) is None:
                continue
            search = self._search
            found = search.on_agent(pinned, reclaims) if pinned else search.best_agent(reclaims)
            if found is None:
                continue
            room, victims = found
            takes_borrowers = not all(victim.is_own for victim in victims)
            if (shed := self._shed(task, victims, until_guaranteed=takes_borrowers)) is not None:
                self._commit(task, room, [*victims, *shed], roomy, must_take=True)
                return True
        return False

    @property
    def _tasks_to_come(self) -> int:
        """A gang is within the guarantee as a whole or not at all."""
        return self._tasks - len(self._slots) if self._spec.gang else 1

    def _is_guaranteed(self, task: Wanted) -> bool:
        use = self._victims.use_of(self._spec.namespace).copy()
        add_to(use, task.need.total, self._tasks_to_come)
        return is_within_guarantee(self._quota, use, self._cost)

    def _shed(
        self, task: Wanted, chosen: list[Victim], *, until_guaranteed: bool
    ) -> list[Victim] | None:
        """Its own tasks that must go besides `chosen`, for the quota. None if none will do."""
        quota, namespace, tasks = self._quota, self._spec.namespace, self._tasks_to_come
        bounds = {name: n for name, n in quota.limit.items() if name in task.need.total}
        if until_guaranteed:
            if quota.guarantee.keys().isdisjoint(self._cost):
                return None
            bounds |= {name: n for name, n in quota.guarantee.items() if name in self._cost}
        add_to(use := self._victims.use_of(namespace).copy(), task.need.total, tasks)
        for victim in (each for each in chosen if each.is_own):
            add_to(use, victim.cost, -1)

        def excess() -> set[str]:
            return {name for name, allowed in bounds.items() if use.get(name, 0) > allowed}

        shed: list[Victim] = []
        candidates = islice(self._victims.own(), MAX_TASKS_EXAMINED)
        while over := excess():
            useful = (v for v in candidates if not over.isdisjoint(v.cost))
            next_one = next((v for v in useful if v not in chosen and v not in shed), None)
            if next_one is None:
                return None
            shed.append(next_one)
            add_to(use, next_one.cost, -1)
        for victim in shed[::-1]:
            add_to(use, victim.cost)
            if excess():
                add_to(use, victim.cost, -1)
            else:
                shed.remove(victim)
        return shed

    def _commit(
        self,
        task: Wanted,
        room: Offer,
        victims: list[Victim],
        roomy: Ranking,
        *,
        must_take: bool = False,
    ) -> None:
        freed: dict[str, Offer] = {}
        for victim in victims:
            self._victims.take(victim)
            for each in victim.tasks:
                if where := self._rooms.on(each.agent_id):
                    self._rooms.add(where, each, victim.spec)
                    freed[where.agent_id] = where
        if must_take and not self._fit.take(room):
            raise RuntimeError("the victims that were chosen do not make room")
        self._victims.count(self._spec.namespace, task.need.total, 1)
        self._headroom.count(task.need)
        self._slots.append(Slot(room.agent_id, room.host, task))
        for where in freed.values():
            roomy.add(where)

    def _expect_to_end(self, old: Attempt, roomy: Ranking) -> None:
        self._fit.disregard(old)
        spec = self._state.index.jobs[old.job].readable(old.version)
        if spec and (room := self._rooms.on(old.agent_id)):
            self._rooms.add(room, old, spec)
            roomy.add(room)
        self._search.start_afresh()
