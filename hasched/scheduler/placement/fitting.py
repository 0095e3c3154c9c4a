"""Whether a task of one job fits an offer, and which offers suit it best. It stores nothing."""

import copy
import heapq
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from hasched.ha.tasks.lifecycle import UNREACHABLE
from hasched.proto.records_pb2 import Attempt, Attribute, Volume
from hasched.scheduler.context import Context
from hasched.scheduler.memory.offer_cache import FRESH_FOR_S
from hasched.scheduler.model.groups import Crowd
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.job_index import Edition
from hasched.scheduler.model.lifecycle import is_past_saving
from hasched.scheduler.model.resources import Needs, Reservation, Resources, thousandths
from hasched.scheduler.placement.agent_records import description
from hasched.scheduler.placement.counting import Tally
from hasched.spec.job import Job as Spec

# A port that Mesos takes for free may be in use, so each retry moves on to others.
PORT_ROTATION = 16
# These bound each search among the agents that are not on offer.
MAX_AGENTS_SEARCHED = 2_000
MAX_AGENTS_EMPTIED = 50
_LAST_RESORT = 1 << 30

Test = Literal[
    "role", "drained", "maintenance", "constraint", "region", "gpus", "resource", "volumes", "ports"
]


class Objection(NamedTuple):
    test: Test
    subject: str = ""


class Spot(NamedTuple):
    offer: Offer
    ports: list[int]
    pays_for_executor: bool
    reservation: Reservation | None = None  # only for a job with volumes


def sharing_key(job: str, spec: Spec, edition: Edition) -> str:
    """Tasks on one agent share an executor if this is the same, and not empty."""
    return "/".join([job, *map(str, edition)]) if spec.executor and spec.executor.shared else ""


def needs_with_executor(spec: Spec) -> Needs:
    return Needs.of(spec).plus(spec.executor.resources if spec.executor else {})


def _emptied(context: Context, offer: Offer, *, services_too: bool = False) -> Offer:
    """A copy of the offer, with what our batch tasks on its agent use."""
    state, offer = context.state, offer.copy()
    for task_id in state.index.on_agent.of(offer.agent_id):
        attempt = state.attempts[task_id]
        spec = state.index.jobs[attempt.job].specs.get(attempt.version)
        is_freed = (attempt.run or services_too) and not attempt.volume_id
        if is_freed and attempt.state != UNREACHABLE and isinstance(spec, Spec):
            ports = [(port.number, port.number) for port in attempt.ports]
            offer.resources.add(dict(Needs.of(spec).scalars), ports)
    return offer


class Fit:
    """For one round of choices, which it counts on top of the job's stored tasks.

    For a job with volumes, it is the volumes that are placed and counted, and tasks follow them.
    """

    def __init__(self, context: Context, job: str, spec: Spec) -> None:
        self._context = context
        self.job, self.spec = job, spec
        self._shared_by = self._sharing_key() if spec.executor and spec.executor.shared else ""
        self.role = context.prerequisites.role_of(spec)
        self._sizes = [thousandths(volume.size) for volume in spec.volumes]
        self._alone = Needs.of(spec)
        self.needs = needs_with_executor(spec) if spec.executor else self._alone
        limited = [constraint.attribute for constraint in spec.constraints if constraint.limit]
        self.counted = list(dict.fromkeys(filter(None, [*limited, spec.placement.by])))
        self.stored = Tally(context, job, self.counted, of_volumes=bool(spec.volumes))
        self._chosen = Crowd()
        self._leaving = Crowd()  # counted in limits, but not for spreading
        self._paid_for: set[str] = set()  # offers, by ID
        self._keeps_off_gpus: bool | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it fits wherever any other job with the same role and needs does."""
        spec = self.spec
        return not (spec.constraints or spec.volumes or spec.executor or spec.timeout)

    def disregard(self, attempt: Attempt) -> None:
        """For one that is given up or stopped if a place is found."""
        if not is_past_saving(attempt):
            self._chosen.count(attempt.agent_id, self.stored.attributes_of(attempt), -1)

    def expect_to_leave(self, attempt: Attempt) -> None:
        """For one that runs beside its replacement for a while."""
        if not is_past_saving(attempt):
            self._leaving.count(attempt.agent_id, self.stored.attributes_of(attempt), 1)

    def attributes(self, offer: Offer) -> list[Attribute]:
        return [Attribute(name=name, value=offer.value_of(name) or "") for name in self.counted]

    def describe_volume(self, volume: Volume, reservation: Reservation | None = None) -> None:
        """With no `reservation`, all of it is taken to have the volume's label."""
        for disk in self.spec.volumes:
            volume.disks.add(path=disk.path, size=disk.size)
        whole = self.needs.plus({"disk": sum(disk.size for disk in volume.disks)})
        for name, amount in reservation.labelled.items() if reservation else whole.scalars:
            volume.reserved.add(name=name, thousandths=amount)
        if reservation:
            for name, amount in reservation.unlabelled.items():
                volume.unlabelled.add(name=name, thousandths=amount)
            volume.unlabelled_disks = reservation.disks[0].is_reserved

    def objection(self, offer: Offer) -> Objection | None:
        """The first test that the offer fails."""
        return self._bar(offer) or self._shortage(offer.resources, self.needs_on(offer))

    def may_replace_in_place(self, attempt: Attempt) -> bool:
        """Whether the rules would let a new task take this one's place on its agent."""
        known = description(self._context, attempt.agent_id)
        if known is None:  # it has no attributes, or has had no room since before they were kept
            rules = (rule for rule in self.spec.constraints if rule.attribute == "hostname")
            if not all(rule.admits(attempt.host) for rule in rules):
                return False
            known = Offer("", attempt.agent_id, attempt.host, "", Resources({}, []))
            if any(rule.attribute != "hostname" for rule in self.spec.constraints):
                return True
        offer, attributes = known.copy(), self.stored.attributes_of(attempt)
        offer.role = self.role
        self._chosen.count(attempt.agent_id, attributes, -1)
        objection = self._bar(offer)
        self._chosen.count(attempt.agent_id, attributes, 1)
        return objection is None

    def would_fit(self, offer: Offer) -> bool:
        """Whether the agent would have room once our batch tasks there have ended."""
        if self.spec.kind == "batch" and self._chosen.per_agent.get(offer.agent_id, 0) > 0:
            return True
        return not self._shortage(_emptied(self._context, offer).resources, self.needs)

    def choose(self, offers: Sequence[Offer], failures: Iterable[int]) -> list[Spot]:
        """Takes room from the offers, for one rank for each item of `failures`, while it lasts."""
        ranking = Ranking(self, offers)
        spots: list[Spot] = []
        for failed in failures:
            if (spot := ranking.take(failed)) is None:
                break
            spots.append(spot)
        return spots

    def room_for(self, offers: Iterable[Offer], most: int) -> list[Offer]:
        """The offer that each task would get, filling them in order. It leaves them whole."""
        taken: list[Offer] = []
        for offer in offers:
            if self.objection(offer):
                continue
            spare = offer.copy()
            while len(taken) < most and self.take(spare):
                taken.append(offer)
            if len(taken) == most:
                break
        return taken

    def take(self, offer: Offer, failures: int = 0) -> Spot | None:
        needs, reservation = self.needs_on(offer), None
        ports = offer.resources.choose(needs, failures % PORT_ROTATION * len(needs.ports))
        if ports is None or self._bar(offer):
            return None
        self._decide_on_gpu_agents()  # before this round's choices change what the others have
        if not self._sizes:
            offer.resources.take(needs, ports)
        elif (reservation := offer.resources.reserve(needs, ports, self._sizes)) is None:
            return None
        self._paid_for.add(offer.id)
        self._chosen.count(offer.agent_id, self.attributes(offer), 1)
        return Spot(offer, ports, needs is not self._alone, reservation)

    def needs_on(self, offer: Offer) -> Needs:
        """A shared executor is paid for only once on each agent."""
        if not self._shared_by:
            return self.needs
        running = self._context.state.index.open_executors.of((offer.agent_id, self._shared_by))
        is_paid = offer.id in self._paid_for or any(each in offer.executor_ids for each in running)
        return self._alone if is_paid else self.needs

    def score(self, offer: Offer) -> tuple[int, int]:
        """The lowest goes first. Choosing an offer never puts another ahead of where it was."""
        if self.spec.placement.strategy == "pack":
            return offer.resources.free("cpus"), offer.resources.free("mem")
        here = self._on_agent(offer) - self._leaving.per_agent.get(offer.agent_id, 0)
        if (by := self.spec.placement.by) is None:
            return here, 0
        return self.spread_count(by, offer.value_of(by)), here

    def spread_count(self, attribute: str, value: str | None) -> int:
        """The job's tasks that will stay on agents with this value. Having none counts as many."""
        leaving = self._leaving.per_value.get((attribute, value or ""), 0)
        return self._sharing(attribute, value) - leaving + _LAST_RESORT * (value is None)

    def _bar(self, offer: Offer) -> Objection | None:
        """What rules an agent out, however much room it has."""
        if offer.role != self.role:
            return Objection("role", self.role)
        if objection := self._broken_rule(offer):
            return objection
        if offer.has_gpus and self._decide_on_gpu_agents():
            return Objection("gpus")
        # Two volumes here would tie two ranks to one fixed port.
        if self._sizes and any(self._alone.ports) and self._on_agent(offer):
            return Objection("ports")
        return None

    def _broken_rule(self, offer: Offer) -> Objection | None:
        spec, context = self.spec, self._context
        if closure := context.maintenance.bars(offer, context.now, spec.timeout):
            return Objection(closure)
        for constraint in spec.constraints:
            value = offer.value_of(constraint.attribute)
            if not constraint.admits(value) or (
                constraint.limit and self._sharing(constraint.attribute, value) >= constraint.limit
            ):
                return Objection("constraint", str(constraint))
        if offer.region and not self._may_go_anywhere:
            home = context.subscription.region if context.subscription else ""
            if offer.region != home:
                return Objection("region")
        return None

    def _shortage(self, resources: Resources, needs: Needs) -> Objection | None:
        for name, amount in needs.scalars:
            if resources.free(name) < amount:
                return Objection("resource", name)
        if self._sizes and resources.choose_disks(self._sizes, needs) is None:
            return Objection("volumes")
        return Objection("ports") if needs.ports and resources.choose(needs) is None else None

    @cached_property
    def _may_go_anywhere(self) -> bool:
        """Whether it asks for regions, or names its hosts."""
        return any(
            (rule.attribute == "region" and not rule.admits(None))
            or (rule.attribute == "hostname" and rule.operator in ("=", "in"))
            for rule in self.spec.constraints
        )

    def _decide_on_gpu_agents(self) -> bool:
        """True if it keeps off them."""
        if self._keeps_off_gpus is None:
            self._keeps_off_gpus = False
            if self._context.offer_cache.has_seen_gpus and not dict(self.needs.scalars).get("gpus"):
                self._keeps_off_gpus = self._fits_without_gpu_agents()
        return self._keeps_off_gpus

    def _fits_without_gpu_agents(self) -> bool:
        """Whether the others could hold a task, or a whole gang, if our tasks there had ended."""
        context, size = self._context, self.spec.instances if self.spec.gang else 1
        offer_cache, in_use = context.offer_cache, context.state.index.on_agent
        plain = (
            offer
            for offer in islice(offer_cache.newest_first(), MAX_AGENTS_SEARCHED + size)
            if not offer.has_gpus
            and offer.avoided_until <= context.now
            and (
                offer_cache.seen_at(offer.agent_id) > context.now - FRESH_FOR_S
                or offer.agent_id in in_use
            )
            and not self._broken_rule(offer)
        )
        emptied = (_emptied(context, offer, services_too=True) for offer in plain)
        trial = copy.copy(self)
        trial._chosen, trial._paid_for = Crowd(), set()
        return len(trial.room_for(islice(emptied, MAX_AGENTS_EMPTIED + size), size)) == size

    def _sharing_key(self) -> str:
        state = self._context.state
        specs = state.index.jobs[self.job].specs
        version = next((number for number, spec in specs.items() if spec is self.spec), 0)
        addresses = self._context.prerequisites.addresses_for(self.spec)
        digest = addresses.digest if addresses else 0
        edition = Edition(version, state.jobs[self.job].restarts, digest)
        return sharing_key(self.job, self.spec, edition)

    def _on_agent(self, offer: Offer) -> int:
        key = offer.agent_id
        return self.stored.on_agent(key) + self._chosen.per_agent.get(key, 0)

    def _sharing(self, attribute: str, value: str | None) -> int:
        key = (attribute, value or "")
        return self.stored.sharing(key) + self._chosen.per_value.get(key, 0)


class Ranking:
    """Offers in the order in which a job prefers them, kept up to date as room is taken."""

    def __init__(self, fit: Fit, offers: Sequence[Offer]) -> None:
        self._fit = fit
        self._offers = offers
        self._heap = [(fit.score(offer), position) for position, offer in enumerate(offers)]
        heapq.heapify(self._heap)

    def __bool__(self) -> bool:
        """False once none is known to have room."""
        return bool(self._heap)

    def take(
        self,
        failures: int,
        skipped: Container[str] = (),
        is_refused: Callable[[Offer], bool] | None = None,
    ) -> Spot | None:
        """Takes room from the best offer that is not of a `skipped` agent, unless it is refused."""
        heap, fit, aside, spot = self._heap, self._fit, [], None
        while heap and spot is None:
            score, position = heap[0]
            offer = self._offers[position]
            if (present := fit.score(offer)) > score:
                heapq.heapreplace(heap, (present, position))
            elif (is_refused or offer.agent_id in skipped) and fit.objection(offer):
                heapq.heappop(heap)
            elif offer.agent_id in skipped:
                aside.append(heapq.heappop(heap))
            elif is_refused and is_refused(offer):
                break
            elif (spot := fit.take(offer, failures)) is None:
                heapq.heappop(heap)
        for entry in aside:
            heapq.heappush(heap, entry)
        return spot
