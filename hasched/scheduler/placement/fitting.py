"""Whether a task of one job fits an offer, why not, and which offers suit it best."""

import copy
import heapq
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple, get_args

from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Attempt, Attribute, Volume
from hasched.scheduler.memory.offer_cache import FRESH_FOR_S
from hasched.scheduler.memory.prerequisites import Addresses
from hasched.scheduler.model.groups import PlacementCounts
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.job_index import Revision
from hasched.scheduler.model.lifecycle import is_out_of_reach
from hasched.scheduler.model.resources import Requirements, Reservation, Resources, thousandths
from hasched.scheduler.placement.agent_records import describe_agent
from hasched.scheduler.placement.counting import AttributeCounter
from hasched.scheduler.tasks.executors import sharing_key
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

# These bound each search among the agents that are not on offer.
MAX_AGENTS_SEARCHED = 2_000
MAX_AGENTS_EMPTIED = 50
_LAST_RESORT = 1 << 30

# In the order in which they are made.
Test = Literal[
    "role", "drained", "maintenance", "constraint", "region", "gpus", "resource", "volumes", "ports"
]


class Rejection(NamedTuple):
    """The first test that an offer fails."""

    test: Test
    subject: str = ""


class Assignment(NamedTuple):
    offer: Offer
    ports: list[int]
    pays_for_executor: bool
    reservation: Reservation | None = None  # only for a job with volumes
    reserved: Mapping[str, int] = {}  # the part of its room that is reserved for its role


def new_volume(spec: Spec, reservation: Reservation | None = None) -> Volume:
    """The record of a rank's volumes. With no `reservation`, all is taken to have their label."""
    volume = Volume(job=spec.full_name)
    volume.disks.extend(Volume.Disk(path=disk.path, size=disk.size) for disk in spec.volumes)
    labelled = (
        reservation.labelled if reservation else dict(Requirements.with_volumes(spec).scalars)
    )
    volume.reserved.extend(Volume.Amount(name=n, thousandths=a) for n, a in labelled.items())
    if reservation:
        for name, amount in reservation.unlabelled.items():
            volume.unlabelled.add(name=name, thousandths=amount)
        volume.unlabelled_disks = reservation.disks[0].is_reserved
        for disk, space in zip(volume.disks, reservation.disks, strict=True):
            disk.root, disk.mount_size = space.root, space.size / 1000 if space.is_mount else 0
    return volume


class Fit:
    """Tests offers for one job, and counts each choice on top of the job's stored tasks.

    For a job with volumes, it is the volumes that are placed and counted, and tasks follow them.
    """

    def __init__(self, view: View, job: str, spec: Spec) -> None:
        self._view = view
        self.job, self.spec = job, spec
        self._shared_by = self._sharing_key() if spec.executor and spec.executor.shared else ""
        self.role = view.prerequisites.role_of(spec)
        self._sizes = [thousandths(volume.size) for volume in spec.volumes]
        self._task_alone, has_more = Requirements.of(spec), spec.executor or spec.init
        self.required = Requirements.with_executor(spec) if has_more else self._task_alone
        self.stored = AttributeCounter(view, job, spec)
        self._chosen = PlacementCounts()
        self._leaving = PlacementCounts()  # counted in limits, but not for spreading
        self._paid_for: set[str] = set()  # the offers on which a shared executor is, by ID
        self._keeps_off_gpus: bool | None = None

    def rejection(self, offer: Offer) -> Rejection | None:
        return self._rule_out(offer) or self._shortage(offer.resources, self.required_on(offer))

    def rejections(self, offers: Iterable[Offer]) -> dict[Rejection | None, list[Offer]]:
        """The offers by their rejection, in the order of the tests. Those that pass come last."""
        subjects = [*map(str, self.spec.constraints), *dict(self.required.scalars), self.role, ""]
        groups: dict[Rejection | None, list[Offer]] = {}
        for offer in offers:
            groups.setdefault(self.rejection(offer), []).append(offer)
        tests, failed = get_args(Test), list(filter(None, groups))
        failed.sort(key=lambda each: (tests.index(each.test), subjects.index(each.subject)))
        return {each: groups.get(each, []) for each in (*failed, None)}

    def rules_out(self, offer: Offer) -> bool:
        """Whether the agent is no place for the task, however much room it has."""
        return self._rule_out(offer) is not None

    def take(self, offer: Offer, failures: int = 0) -> Assignment | None:
        """Takes one task's room out of the offer, unless the offer has a `rejection`."""
        required, reservation = self.required_on(offer), None
        ports = offer.resources.choose(required, failures)
        if ports is None or self._rule_out(offer):
            return None
        self._decide_on_gpu_agents()  # before this round's choices change what the others have
        reserved = offer.resources.reserved_part(required)
        if not self._sizes:
            offer.resources.take(required, ports)
        elif (reservation := offer.resources.reserve(required, ports, self._sizes)) is None:
            return None
        self._paid_for.add(offer.id)
        self._chosen.count(offer.agent_id, self.attributes(offer), 1)
        return Assignment(offer, ports, required is not self._task_alone, reservation, reserved)

    def room_for(self, offers: Iterable[Offer], most: int) -> list[Offer]:
        """The offer that each task would get, filling them in order. It leaves them whole."""
        taken: list[Offer] = []
        for offer in offers:
            spare = None if self.rejection(offer) else offer.copy()
            while spare and len(taken) < most and self.take(spare):
                taken.append(offer)
            if len(taken) == most:
                break
        return taken

    def disregard(self, attempt: Attempt) -> None:
        """For a task that is given up or stopped if its replacement is placed."""
        if not is_out_of_reach(attempt):
            self._chosen.count(attempt.agent_id, self.stored.attributes_of(attempt), -1)

    def expect_on(self, agent: Offer, tasks: int) -> None:
        """For tasks that have a claim to room there."""
        self._chosen.count(agent.agent_id, self.attributes(agent), tasks)

    def expect_to_leave(self, attempt: Attempt) -> None:
        """For a task that runs beside its replacement for a while."""
        if not is_out_of_reach(attempt):
            self._leaving.count(attempt.agent_id, self.stored.attributes_of(attempt), 1)

    def attributes(self, offer: Offer) -> list[Attribute]:
        return [Attribute(name=n, value=offer.value_of(n) or "") for n in self.stored.names]

    def may_replace_in_place(self, attempt: Attempt) -> bool:
        """Whether the rules would let a new task replace this one on its agent."""
        known = describe_agent(self._view, attempt.agent_id)
        if known is None:  # it has no attributes, or has had no room since before they were kept
            rules = [rule for rule in self.spec.constraints if rule.attribute == "hostname"]
            if len(rules) < len(self.spec.constraints):
                return all(rule.admits(attempt.host) for rule in rules)
            known = Offer("", attempt.agent_id, attempt.host, "", Resources({}, []))
        offer, attributes = known.copy(), self.stored.attributes_of(attempt)
        offer.role = self.role
        self._chosen.count(attempt.agent_id, attributes, -1)
        rejection = self._rule_out(offer)
        self._chosen.count(attempt.agent_id, attributes, 1)
        return rejection is None

    def would_fit(self, offer: Offer) -> bool:
        """Whether the agent would have room once our batch tasks there have ended."""
        if self.spec.kind == "batch" and self._chosen.per_agent.get(offer.agent_id, 0) > 0:
            return True
        return not self._shortage(self._emptied(offer).resources, self.required)

    def is_agent_present(self, offer: Offer) -> bool:
        """Whether the agent of a remembered offer has made an offer lately, or has our tasks."""
        view, agent_id = self._view, offer.agent_id
        is_fresh = view.offers.seen_at(agent_id) > view.now - FRESH_FOR_S
        return is_fresh or agent_id in view.state.index.on_agent

    def required_on(self, offer: Offer) -> Requirements:
        """A shared executor is paid for only once on each agent."""
        if not self._shared_by:
            return self.required
        running = self._view.state.index.open_executors.of((offer.agent_id, self._shared_by))
        is_paid = offer.id in self._paid_for or any(each in offer.executor_ids for each in running)
        return self._task_alone if is_paid else self.required

    def score(self, offer: Offer) -> tuple[int, int]:
        """The lowest goes first. Choosing an offer never lowers the score of another."""
        if self.spec.placement.strategy == "pack":
            return offer.resources.free("cpus"), offer.resources.free("mem")
        here = self._on_agent(offer) - self._leaving.per_agent.get(offer.agent_id, 0)
        if (by := self.spec.placement.by) is None:
            return here, 0
        return self.spread_count(by, offer.value_of(by)), here

    def spread_count(self, attribute: str, value: str | None) -> int:
        """The job's tasks that will stay on agents with this value. No value ranks last."""
        leaving = self._leaving.per_value.get((attribute, value or ""), 0)
        return self._with_value(attribute, value) - leaving + _LAST_RESORT * (value is None)

    def _rule_out(self, offer: Offer) -> Rejection | None:
        """The tests that an agent can fail however much room it has."""
        if offer.role != self.role:
            return Rejection("role", self.role)
        if rejection := self._broken_rule(offer):
            return rejection
        if offer.has_gpus and self._decide_on_gpu_agents():
            return Rejection("gpus")
        # Two volumes here would tie two ranks to one fixed port.
        if self._sizes and any(self.required.ports) and self._on_agent(offer):
            return Rejection("ports")
        return None

    def _broken_rule(self, offer: Offer) -> Rejection | None:
        spec, view = self.spec, self._view
        if test := view.closed_agents.why_no_launch(offer, view.now, spec.timeout):
            return Rejection(test)
        for rule in spec.constraints:
            value = offer.value_of(rule.attribute)
            is_full = rule.limit and self._with_value(rule.attribute, value) >= rule.limit
            if is_full or not rule.admits(value):
                return Rejection("constraint", str(rule))
        home = view.subscription.region if view.subscription else ""
        is_remote = offer.region and offer.region != home
        return Rejection("region") if is_remote and not self._may_leave_region else None

    def _shortage(self, resources: Resources, required: Requirements) -> Rejection | None:
        if name := resources.short_of(required):
            return Rejection("resource", name)
        if self._sizes and resources.choose_disks(self._sizes, required) is None:
            return Rejection("volumes")
        return Rejection("ports") if required.ports and resources.choose(required) is None else None

    @cached_property
    def _may_leave_region(self) -> bool:
        """Whether it asks for regions, or names its hosts."""
        return any(
            (rule.attribute == "region" and not rule.admits(None))
            or (rule.attribute == "hostname" and rule.operator in ("=", "in"))
            for rule in self.spec.constraints
        )

    def _decide_on_gpu_agents(self) -> bool:
        """True if the job keeps off agents with GPUs, because it uses none and fits elsewhere."""
        if self._keeps_off_gpus is None:
            self._keeps_off_gpus = False
            if self._view.offers.has_seen_gpus and not dict(self.required.scalars).get("gpus"):
                self._keeps_off_gpus = self._fits_without_gpu_agents()
        return self._keeps_off_gpus

    def _fits_without_gpu_agents(self) -> bool:
        """Whether the others could take a task, or a whole gang, if our tasks there had ended."""
        view, size = self._view, self.spec.instances if self.spec.gang else 1
        known = islice(view.offers.newest_first(), MAX_AGENTS_SEARCHED + size)
        plain = (offer for offer in known if not offer.has_gpus and offer.avoided_until <= view.now)
        usable = (o for o in plain if self.is_agent_present(o) and not self._broken_rule(o))
        emptied = (self._emptied(offer, services_too=True) for offer in usable)
        trial = copy.copy(self)
        trial._chosen, trial._paid_for = PlacementCounts(), set()
        return len(trial.room_for(islice(emptied, MAX_AGENTS_EMPTIED + size), size)) == size

    def _emptied(self, offer: Offer, *, services_too: bool = False) -> Offer:
        """A copy of the offer, with what our batch tasks on its agent use added to it."""
        state, offer = self._view.state, offer.copy()
        for attempt in state.attempts_on(offer.agent_id):
            spec = state.index.jobs[attempt.job].readable(attempt.version)
            is_freed = (attempt.run or services_too) and not attempt.volume_id
            if spec and is_freed and attempt.state != UNREACHABLE:
                offer.resources.add_freed(attempt, dict(Requirements.of(spec).scalars))
        return offer

    def _sharing_key(self) -> str:
        state = self._view.state
        specs = state.index.jobs[self.job].specs
        version = next((number for number, spec in specs.items() if spec is self.spec), 0)
        addresses = self._view.prerequisites.addresses_for(self.spec) or Addresses()
        revision = Revision(version, state.jobs[self.job].restarts, addresses.digest)
        return sharing_key(self._view, self.spec, revision)

    def _on_agent(self, offer: Offer) -> int:
        return self.stored.on_agent(offer.agent_id) + self._chosen.per_agent.get(offer.agent_id, 0)

    def _with_value(self, attribute: str, value: str | None) -> int:
        key = (attribute, value or "")
        return self.stored.with_value(key) + self._chosen.per_value.get(key, 0)


class Ranking:
    """Offers in the order in which a job prefers them, kept up to date as room is taken."""

    def __init__(self, fit: Fit, offers: Sequence[Offer]) -> None:
        self._fit = fit
        self._offers = list(offers)
        self._heap = [(fit.score(offer), position) for position, offer in enumerate(offers)]
        heapq.heapify(self._heap)

    def __bool__(self) -> bool:
        """False once none is known to have room."""
        return bool(self._heap)

    def add(self, offer: Offer) -> None:
        """Also for one that has gained room."""
        heapq.heappush(self._heap, (self._fit.score(offer), len(self._offers)))
        self._offers.append(offer)

    def take_all(self, most: int, failures: int) -> list[Assignment]:
        return list(islice(iter(lambda: self.take(failures), None), most))

    def take(
        self,
        failures: int,
        skipped: Container[str] = (),
        is_refused: Callable[[Offer], bool] | None = None,
    ) -> Assignment | None:
        """Takes room from the best offer that is not of a `skipped` agent, unless it is refused."""
        heap, fit, aside, chosen = self._heap, self._fit, [], None
        while heap and chosen is None:
            score, position = heap[0]
            offer = self._offers[position]
            if (present := fit.score(offer)) > score:
                heapq.heapreplace(heap, (present, position))
            elif (is_refused or offer.agent_id in skipped) and fit.rejection(offer):
                heapq.heappop(heap)
            elif offer.agent_id in skipped:
                aside.append(heapq.heappop(heap))
            elif is_refused and is_refused(offer):
                break
            elif (chosen := fit.take(offer, failures)) is None:
                heapq.heappop(heap)
        for entry in aside:
            heapq.heappush(heap, entry)
        return chosen
