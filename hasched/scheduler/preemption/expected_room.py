"""What each agent will have free for one claimant.

That is what it has offered, plus the room of tasks that are about to end, less what other jobs
have been promised. A plan changes these rooms as it evicts and places tasks.
"""

from collections.abc import Iterator, Mapping

from hasched.ha.tasks.lifecycle import is_unconfirmed_launch
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.lifecycle import stop_time_s
from hasched.scheduler.model.resources import Requirements, Resources
from hasched.scheduler.model.usage import Amounts
from hasched.scheduler.placement.agent_records import describe_agent
from hasched.scheduler.placement.claims import required_by
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of

# The room of a task that is being stopped anyway is waited for, if it stops within this time.
WORTH_WAITING_S = 60.0
# A task that outlives its grace by this long is not counted on to end.
OVERDUE_AFTER_S = 30.0


class ExpectedRoom:
    def __init__(self, view: View, fit: Fit, free: Mapping[str, Offer]) -> None:
        """`free` has each agent's free room, by ID."""
        self._view, self._state, self._index = view, view.state, view.state.index.usage
        self._fit, self._spec, self._free = fit, fit.spec, free
        self._first_required = next(iter(Requirements.of(fit.spec).scalars), ("", 0))
        self._rooms: dict[str, Offer | None] = {}  # by agent ID
        self._required: dict[str, Requirements | None] = {}  # by claim
        self._freed: dict[int, Amounts] = {}  # by the id() of a task's spec
        self.awaited: set[str] = set()  # the agents whose room includes that of stopping tasks

    def on(self, agent_id: str) -> Offer | None:
        """What the agent will have free. None if that is not for the claimant, or is unknown."""
        if agent_id not in self._rooms:
            self._rooms[agent_id] = self._expected_room(agent_id)
        return self._rooms[agent_id]

    def without_evictions(self) -> list[Offer]:
        """The rooms that may take a task as they are."""
        known = dict.fromkeys([*self._free, *self._index.leaving_on])
        return list(filter(None, map(self.on, filter(self._may_have_room, known))))

    def add(self, room: Offer, task: Attempt, spec: Spec) -> None:
        """Adds what the claimant gets of a task's room."""
        if is_unconfirmed_launch(task) and self._is_of_old_stream(task):
            return  # if its launch was lost, its room is on offer already
        of_role = self._view.prerequisites.role_of(spec) == self._fit.role
        room.resources.add_freed(task, self._freed_by(spec), of_role=of_role)

    def _is_of_old_stream(self, task: Attempt) -> bool:
        subscription = self._view.subscription
        return task.epoch != self._view.epoch or bool(
            subscription and task.stream != subscription.stream
        )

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

    def _expected_room(self, agent_id: str) -> Offer | None:
        view, state = self._view, self._state
        if self._is_kept_for_a_gang(agent_id):
            return None
        room = as_offered_to(self._fit.role, self._free.get(agent_id) or self._full(agent_id))
        if room.avoided_until > view.now:
            return None
        room.id = room.id or agent_id  # a shared executor is paid for once for each ID
        for task in map(state.attempts.__getitem__, self._index.leaving_on.of(agent_id)):
            spec = state.index.jobs[task.job].readable(task.version)
            if spec and _is_about_to_end(task, spec, view.now):
                self.add(room, task, spec)
                self.awaited.add(agent_id)
        # If what is promised does not fit, some of the agent's room is on its way to us.
        promised = self._promised(agent_id)
        return room if all(room.resources.take_if_free(r) is not None for r in promised) else None

    def _is_kept_for_a_gang(self, agent_id: str) -> bool:
        """Only a gang of the claimant's own namespace keeps it off an agent."""
        gang, spec = self._view.waiting.claim, self._spec
        if gang is None or gang.job == spec.full_name or agent_id not in gang.agents:
            return False
        return gang.excludes(spec) and namespace_of(gang.job) == spec.namespace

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
            self._required[claim_key] = required_by(self._state, self._state.claims[claim_key])
        return self._required[claim_key]

    def _freed_by(self, spec: Spec) -> Amounts:
        """A shared executor stays behind."""
        if id(spec) not in self._freed:
            has_own_executor = spec.executor and not spec.executor.shared
            required = (Requirements.with_executor if has_own_executor else Requirements.of)(spec)
            self._freed[id(spec)] = dict(required.scalars)
        return self._freed[id(spec)]


def _is_about_to_end(task: Attempt, spec: Spec, now: float) -> bool:
    since = task.preempted_at or task.killing_at or now
    is_soon = task.preempted_at or stop_time_s(spec) <= WORTH_WAITING_S
    return bool(is_soon) and now < since + stop_time_s(spec) + OVERDUE_AFTER_S
