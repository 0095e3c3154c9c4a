"""Works out which tasks to evict for a job's waiting tasks, and where those would then run.

It changes nothing, so `apply --dry-run` uses it too. Each task takes the agent where it does the
least harm, and no task is evicted that the claimant could do without.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements, Resources
from hasched.scheduler.model.usage import Amounts, add_to, amounts_of
from hasched.scheduler.namespaces.quota import Headroom, Need, is_within_guarantee, quota_of
from hasched.scheduler.placement.agent_records import describe_agent
from hasched.scheduler.placement.fitting import Fit, Ranking
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.preemption.victims import Harm, Victim, Victims, priority_of
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

# What bounds one plan. The best agent is chosen among this many, or two for each task if more.
AGENTS_COMPARED = 50
MAX_TASKS_EXAMINED = 3_000
TASKS_EXAMINED_PER_MEMBER = 50
MAX_RECHECKS = 4
# The room of a task that is being stopped anyway is waited for, if it has at most this grace.
WORTH_WAITING_S = 60.0
# A task that outlives its grace by this long is not counted on to end.
OVERDUE_AFTER_S = 30.0


class Wanted(NamedTuple):
    """One task that the claimant wants to start."""

    need: Need
    is_replacement: bool = False
    replaces: Attempt | None = None  # a task that is stopped once there is room for this one
    gives_up: Attempt | None = None  # an unreachable task that holds its rank until then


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
    return _Planner(view, spec, run, free, len(wanted), first_agent).plan(wanted)


class _Planner:
    def __init__(
        self, view: View, spec: Spec, run: int, free: Mapping[str, Offer], tasks: int, first: int
    ) -> None:
        self._view, self._state, self._spec = view, view.state, spec
        self._index = view.state.index.usage
        self._quota = quota_of(view.state, spec.namespace)
        self._fit = Fit(view, spec.full_name, spec)
        self._cost = Need.of(spec).total
        self._first_required = next(iter(Requirements.of(spec).scalars), ("", 0))
        self._required: dict[str, Requirements | None] = {}  # by claim
        self._free, self._tasks, self._first = free, tasks, first
        self._rooms: dict[str, Offer | None] = {}  # as they will be, by agent ID
        self._freed: dict[int, Amounts] = {}  # by the id() of a task's spec
        self._awaited: set[str] = set()  # the agents whose room includes that of stopping tasks
        self._headroom = Headroom(view.state, spec, once_left=True)
        capacity: Amounts = {}
        for usage in view.state.index.totals.by_namespace().values():
            add_to(capacity, usage.used)
        for offer in free.values():
            add_to(capacity, offer.resources.scalars)
        priority = priority_of(view.state, spec.full_name, run)
        self._victims = Victims(
            view, spec, spec.priority if priority is None else priority, capacity
        )
        # The agents by the harm of one more task there, with and without evicting borrowers.
        self._options: dict[bool, list[tuple[Harm, str]]] = {}
        self._result = Plan()

    def plan(self, wanted: Sequence[Wanted]) -> Plan:
        result, fit = self._result, self._fit
        for claim in self._state.claims.values():
            for claimed in claim.slots if claim.job == fit.job else ():
                agent = Offer("", claimed.agent_id, claimed.host, "", Resources({}, []))
                if fit.stored.names and (described := describe_agent(self._view, claimed.agent_id)):
                    agent.attributes = described.attributes
                fit.expect_on(agent, claimed.tasks)
        for unreachable in filter(None, (task.gives_up for task in wanted)):
            fit.disregard(unreachable)
        known = dict.fromkeys([*self._free, *self._index.leaving_on])
        rooms = map(self._room, filter(self._may_have_room, known))
        roomy = Ranking(fit, list(filter(None, rooms)))
        for task in wanted:
            if not self._place(task, roomy):
                break
        if self._spec.gang and len(result.slots) < len(wanted):
            return Plan(agents_seen=result.agents_seen, is_cut_short=result.is_cut_short)
        victims = list(self._victims.taken)
        result.victims = [task for victim in victims for task in victim.tasks]
        now = Headroom(self._state, self._spec)
        for slot in result.slots:
            result.awaits_tasks |= slot.agent_id in self._awaited or bool(
                now.shortfall(slot.wanted.need)
            )
            now.count(slot.wanted.need)
        return result

    def _may_have_room(self, agent_id: str) -> bool:
        """A quick test. In a large claim, most agents' leaving tasks make room only for slots."""
        free, leaving = self._free.get(agent_id), self._index.leaving_on.of(agent_id)
        if not leaving:
            return free is not None and not free.resources.short_of(self._fit.required)
        name, least = self._first_required
        spare = free.resources.free(name) if free else 0
        for task in map(self._state.attempts.__getitem__, leaving):
            if spec := self._state.index.jobs[task.job].readable(task.version):
                spare += self._freed_by(spec).get(name, 0)
        for key, tasks in self._index.claims_on.of(agent_id).items():
            if required := self._required_by(key):
                spare -= dict(required.scalars).get(name, 0) * tasks
        return spare >= least

    def _place(self, task: Wanted, roomy: Ranking) -> bool:
        shortfall = self._headroom.shortfall(task.need)
        if shortfall and shortfall.bound == "guarantee":
            return False
        if task.replaces:
            self._expect_to_end(task.replaces, roomy)
        # Room is looked for only once it is clear that the quota can be made to allow the task.
        if self._shed(task, [], until_guaranteed=False) is None:
            return False
        if chosen := roomy.take(failures=0):
            self._commit(
                task, chosen.offer, self._shed(task, [], until_guaranteed=False) or [], roomy
            )
            return True
        # Borrowers go before the namespace's own tasks, unless it must shed those to be entitled.
        is_entitled = self._is_guaranteed(self._victims, task, self._tasks_to_come)
        for reclaims in (True,) if is_entitled else (False, True):
            if reclaims and self._shed(task, [], until_guaranteed=True) is None:
                continue
            if (found := self._best_agent(reclaims)) is None:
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
        return self._tasks - len(self._result.slots) if self._spec.gang else 1

    def _is_guaranteed(self, victims: Victims, task: Wanted, tasks: int) -> bool:
        add_to(use := victims.use_of(self._spec.namespace).copy(), task.need.total, tasks)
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
            if (
                next_one := next((v for v in useful if v not in chosen and v not in shed), None)
            ) is None:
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
                if where := self._room(each.agent_id):
                    self._add(where.resources, each, victim.spec)
                    freed[where.agent_id] = where
        if must_take and not self._fit.take(room):
            raise RuntimeError("the victims that were chosen do not make room")
        self._victims.count(self._spec.namespace, task.need.total, 1)
        self._headroom.count(task.need)
        self._result.slots.append(Slot(room.agent_id, room.host, task))
        for where in freed.values():
            roomy.add(where)

    def _expect_to_end(self, old: Attempt, roomy: Ranking) -> None:
        self._fit.disregard(old)
        spec = self._state.index.jobs[old.job].readable(old.version)
        if spec and (room := self._room(old.agent_id)):
            self._add(room.resources, old, spec)
            roomy.add(room)
        self._options.clear()

    def _best_agent(self, reclaims: bool) -> tuple[Offer, list[Victim]] | None:
        if reclaims not in self._options:
            self._options[reclaims] = sorted(self._first_options(reclaims))
        options, rechecks = self._options[reclaims], 0
        while options:
            harm, agent_id = options[0]
            room = self._room(agent_id)
            if not room or not (victims := self._least_harm(room, reclaims)):
                heapq.heappop(options)
                continue
            heapq.heapreplace(options, (present := self._victims.harm(victims), agent_id))
            # Each eviction changes the shares a little, which is not worth looking at every agent.
            rechecks += present[:5] == harm[:5]
            if present <= harm or options[0][1] == agent_id or rechecks > MAX_RECHECKS:
                return room, victims
        return None

    def _first_options(self, reclaims: bool) -> Iterator[tuple[Harm, str]]:
        agents, result = sorted(self._index.preemptible_on), self._result
        first = self._first % len(agents) if agents else 0
        wanted, seen = max(AGENTS_COMPARED, 2 * self._tasks), 0
        left = MAX_TASKS_EXAMINED + (
            TASKS_EXAMINED_PER_MEMBER * self._tasks if self._spec.gang else 0
        )
        for seen, agent_id in enumerate(agents[first:] + agents[:first], 1):
            left -= 1
            if (room := self._room(agent_id)) and not self._fit.rules_out(room):
                left -= len(self._index.preemptible_on[agent_id])
                if victims := self._least_harm(room, reclaims):
                    wanted -= 1
                    yield self._victims.harm(victims), agent_id
            if wanted <= 0 or left <= 0:
                result.is_cut_short |= seen < len(agents)
                break
        result.agents_seen = max(result.agents_seen, seen)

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
            if name in victim.cost and free.free(name) < amount:
                return True
        lacks_ports = free.choose(Requirements((), required.ports)) is None
        return bool(lacks_ports and victim.spec.ports) or bool(
            self._spec.volumes and "disk" in victim.cost
        )

    def _without(self, room: Offer, victims: list[Victim]) -> Offer:
        """A copy of the room, as it would be once those had ended."""
        room = room.copy()
        for victim in victims:
            self._vacate(room, victim)
        return room

    def _vacate(self, room: Offer, victim: Victim) -> None:
        for task in victim.tasks:
            if task.agent_id == room.agent_id:
                self._add(room.resources, task, victim.spec)

    def _freed_by(self, spec: Spec) -> Amounts:
        """A shared executor stays behind."""
        if id(spec) not in self._freed:
            has_own_executor = spec.executor and not spec.executor.shared
            required = (Requirements.with_executor if has_own_executor else Requirements.of)(spec)
            self._freed[id(spec)] = dict(required.scalars)
        return self._freed[id(spec)]

    def _add(self, resources: Resources, task: Attempt, spec: Spec) -> None:
        """Adds what the claimant gets of a task's room."""
        freed = self._freed_by(spec)
        if task.reserved and self._view.prerequisites.role_of(spec) != self._fit.role:
            add_to(freed := freed.copy(), amounts_of(task.reserved), -1)
        resources.add(freed, [(port.number, port.number) for port in task.ports])

    def _room(self, agent_id: str) -> Offer | None:
        """What the agent will have free. None if that is not for the claimant, or is unknown."""
        if agent_id not in self._rooms:
            self._rooms[agent_id] = self._expected_room(agent_id)
        return self._rooms[agent_id]

    def _expected_room(self, agent_id: str) -> Offer | None:
        view, state, gang = self._view, self._state, self._view.waiting.claim
        is_gangs = gang and agent_id in gang.agents and gang.excludes(self._spec)
        is_of_other_job = gang and gang.job != self._spec.full_name
        if gang and is_gangs and is_of_other_job and namespace_of(gang.job) == self._spec.namespace:
            return None
        room = as_offered_to(self._fit.role, self._free.get(agent_id) or self._full(agent_id))
        if room.avoided_until > view.now:
            return None
        room.id = room.id or agent_id  # a shared executor is paid for once for each ID
        for task in map(state.attempts.__getitem__, self._index.leaving_on.of(agent_id)):
            spec = state.index.jobs[task.job].readable(task.version)
            if spec and _is_about_to_end(task, spec, view.now):
                self._add(room.resources, task, spec)
                self._awaited.add(agent_id)
        # If what is promised does not fit, some of the agent's room is on its way to us.
        promised = self._promised(agent_id)
        return room if all(room.resources.take_if_free(r) is not None for r in promised) else None

    def _full(self, agent_id: str) -> Offer:
        """Describes an agent that has offered nothing."""
        if known := describe_agent(self._view, agent_id):
            room = known.copy()
            room.resources = Resources({}, [])
            return room
        tasks = self._state.attempts_on(agent_id)
        return Offer("", agent_id, tasks[0].host if tasks else "", "", Resources({}, []))

    def _promised(self, agent_id: str) -> Iterator[Requirements]:
        for key, tasks in self._index.claims_on.of(agent_id).items():
            if required := self._required_by(key):
                yield from [required] * tasks
        for rooms in self._view.waiting.found_room.values():
            yield from (room.required for room in rooms.values() if room.agent_id == agent_id)

    def _required_by(self, claim_key: str) -> Requirements | None:
        if claim_key not in self._required:
            claim = self._state.claims[claim_key]
            spec = self._state.index.of_job(claim.job).readable(claim.version)
            self._required[claim_key] = Requirements.with_volumes(spec) if spec else None
        return self._required[claim_key]


def _is_about_to_end(task: Attempt, spec: Spec, now: float) -> bool:
    since = task.preempted_at or task.killing_at or now
    is_soon = task.preempted_at or spec.stop_grace <= WORTH_WAITING_S
    return bool(is_soon) and now < since + spec.stop_grace + OVERDUE_AFTER_S
