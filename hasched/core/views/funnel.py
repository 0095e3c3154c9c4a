"""Why no agent has room for a task: how many each test rules out, and how near the best came.

These are the tests of `Fit.objection`, in its order. Here each is put to all the offers at once,
which is quicker than putting all of them to each offer.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from hasched.core.context import Context
from hasched.core.events import Offer
from hasched.core.index.groups import Crowd
from hasched.core.placement.fitting import Fit
from hasched.core.resources import Needs, PortRange
from hasched.core.views import words
from hasched.core.views.words import AGENTS, APPLY, command
from hasched.documents import Refusal, Wait
from hasched.proto.records_pb2 import Volume
from hasched.spec.job import Job as Spec
from hasched.spec.placement import Constraint

# In plain constraints times agents. Past it, only a sample of the agents is tested.
MAX_WORK = 80_000
_WORK_PER_PATTERN = 3
_VALUES_PER_UNIT_OF_WORK = 20
# Commands and pages poll a waiting job several times a second, so a costly answer is used again.
REUSED_FROM_AGENTS = 1_000
REUSED_FOR_S = 2.0


class _Kept(NamedTuple):
    until: float
    spec: Spec
    wait: Wait


_kept: WeakKeyDictionary[Context, dict[str, _Kept]] = WeakKeyDictionary()


def no_room(context: Context, job: str, spec: Spec, gang_size: int = 0) -> Wait:
    recent = {
        name: each for name, each in _kept.get(context, {}).items() if context.now < each.until
    }
    _kept[context] = recent
    if job in recent and recent[job].spec is spec:
        return recent[job].wait.model_copy(deep=True)
    offers = list(context.market.fresh(context.now))
    wait = _funnel(context, job, spec, gang_size, offers)
    if len(offers) >= REUSED_FROM_AGENTS:
        recent[job] = _Kept(context.now + REUSED_FOR_S, spec, wait.model_copy(deep=True))
    return wait


def _funnel(context: Context, job: str, spec: Spec, gang_size: int, offers: list[Offer]) -> Wait:
    if not offers:
        role = context.prerequisites.role_of(spec)
        return Wait(
            reason="no_offers",
            detail=f"Mesos has offered nothing to the role {role!r}",
            next_step=f"If that lasts, see whether agents are up and have room: {AGENTS}.",
            agents=0,
        )
    sample = offers[:: math.ceil(len(offers) * _work(spec) / MAX_WORK)]
    sieve = _Sieve(context, job, spec, sample)
    wait = Wait(reason="no_room", detail="", agents=len(sample), refusals=list(sieve.run()))
    parts = [f"{refusal.agents:,} {_words(refusal)}" for refusal in wait.refusals]
    left = len(sieve.left)
    if not left:
        wait.next_step = sieve.next_step
    elif gang_size and (room := len(sieve.fit.room_for(sieve.left, gang_size))) < gang_size:
        wait.reason = "gang"
        parts.append(f"{left:,} had room for {room:,} of the gang's {gang_size:,} members")
        wait.next_step = (
            f"A gang starts whole or not at all. Free or add agents ({AGENTS}), "
            f"or lower `instances` or `resources` and {APPLY}."
        )
    else:
        parts.append(f"{left:,} had room, so it waits its turn for a fresh offer")
        wait.next_step = f"If that lasts, other jobs get there first: raise `priority` and {APPLY}."
    whom = words.count(len(offers), "agent")
    if len(sample) < len(offers):
        whom = f"a sample of {len(sample):,} of the {whom}"
    wait.detail = f"of {whom} that made offers, {'; '.join(parts)}"
    return wait


def shortfall(context: Context, spec: Spec, volume: Volume) -> str:
    """What a task needs on its volume's agent beyond its reservation, if anything."""
    reserved = {amount.name: amount.thousandths for amount in volume.reserved}
    offer = context.market.last_offer(volume.agent_id)
    return ", ".join(
        f"{words.amount(name, amount / 1000)} more {name}"
        + (f" ({words.amount(name, offer.resources.free(name) / 1000)} on offer)" if offer else "")
        for name, amount in Needs.of(spec).beyond(reserved).scalars
    )


class _Sieve:
    def __init__(self, context: Context, job: str, spec: Spec, offers: list[Offer]) -> None:
        self._context = context
        self._spec = spec
        index = context.state.index
        crowd = index.volumes.crowds.get(job) if spec.volumes else index.jobs[job].crowd
        self._crowd = crowd or Crowd()
        self.fit = Fit(context, job, spec)
        self.left = offers
        self.next_step = ""  # for the last test to rule any out, which the nearest agents failed

    def run(self) -> Iterator[Refusal]:
        yield from self._role()
        yield from self._closures()
        for constraint in self._spec.constraints:
            yield from self._constraint(constraint)
        tied = 0  # agents on which another rank's volume has the use of a fixed port
        if self._spec.volumes and any(self.fit.needs.ports):
            tied = self._keep([o for o in self.left if o.agent_id not in self._crowd.per_agent])
        for name, needed in self.fit.needs.scalars:
            yield from self._resource(name, needed)
        yield from self._ports(tied)

    def _keep(self, offers: list[Offer]) -> int:
        """Returns how many that rules out."""
        before, self.left = len(self.left), offers
        return before - len(offers)

    def _role(self) -> Iterator[Refusal]:
        role = self._context.prerequisites.role_of(self._spec)
        if out := self._keep([offer for offer in self.left if offer.role == role]):
            self.next_step = (
                f"Mesos offers these agents to hasched's other roles. Check the quota and weight "
                f"of {role!r} there, or change `role` and {APPLY}."
            )
            yield Refusal(test="role", subject=role, agents=out, label=f"role {role}")

    def _closures(self) -> Iterator[Refusal]:
        context, drains, before = self._context, self._context.state.drains.rows, self.left
        if drains and (out := self._keep([o for o in before if o.host not in drains])):
            host = next(offer.host for offer in before if offer.host in drains)
            undrain = command("undrain", *(["--"] if host.startswith("-") else []), host)
            self.next_step = f"When a host is fit for work again: {undrain}."
            yield Refusal(test="drained", subject="", agents=out, label="not drained")
        now, timeout_s = context.now, self._spec.timeout
        bars, resting = context.closures.bars, context.closures.resting_until
        still_open = [
            o for o in self.left if not ((o.window or resting) and bars(o, now, timeout_s))
        ]
        if out := self._keep(still_open):
            self.next_step = f"Wait for Mesos's maintenance window to end, or add agents: {AGENTS}."
            yield Refusal(test="maintenance", subject="", agents=out, label="no maintenance due")

    def _constraint(self, constraint: Constraint) -> Iterator[Refusal]:
        name, limit, sharing = constraint.attribute, constraint.limit, self._crowd.per_value
        values: list[str | None]
        if name == "hostname":
            values = [offer.host for offer in self.left]
        else:
            values = [offer.attributes.get(name) for offer in self.left]
        seen = dict.fromkeys(values)
        passing = admitted = set(filter(constraint.admits, seen))
        if limit:
            passing = {value for value in admitted if sharing.get((name, value or ""), 0) < limit}
        if len(passing) == len(seen):
            return
        out = self._keep([o for o, v in zip(self.left, values, strict=True) if v in passing])
        if len(passing) < len(admitted):
            found = f"{'each' if not passing else 'their'} {name} has its share of tasks already"
            remedy = f"Add agents with another {name}, or lower `instances` or loosen"
        else:
            others = [value for value in seen if value is not None and value not in passing]
            found = f"they have {words.listed(others)}" if others else f"none has a {name}"
            remedy = f"See what agents have with {AGENTS}, then correct"
        self.next_step = f"{remedy} `constraints` and {APPLY}."
        text = str(constraint)
        yield Refusal(test="constraint", subject=text, agents=out, label=text, found=found)

    def _resource(self, name: str, needed: int) -> Iterator[Refusal]:
        if self._spec.volumes:
            free = [offer.resources.free(name, to_reserve=True) for offer in self.left]
        else:
            free = [offer.resources.scalars.get(name, 0) for offer in self.left]
        if not (short := [amount for amount in free if amount < needed]):
            return
        self._keep([o for o, amount in zip(self.left, free, strict=True) if amount >= needed])
        best = max(short) / 1000
        wanted, most = words.amounts_apart(name, needed / 1000, best)
        self.next_step = (
            f"{'Lower' if best else 'Drop'} `resources.{name}` and {APPLY}, "
            f"or see that an agent has {wanted} free: {AGENTS}."
        )
        yield Refusal(
            test="resource",
            subject=name,
            agents=len(short),
            needed=needed / 1000,
            best=best,
            label=name,
            found=f"needs {wanted}, best {most}",
        )

    def _ports(self, tied: int) -> Iterator[Refusal]:
        ports = self.fit.needs.ports
        fixed = [port for port in ports if port]
        if not ports:
            return
        offers = [o for o in self.left if _has_ports(o.resources.ports, len(ports), fixed)]
        if not (out := tied + self._keep(offers)):
            return
        found = f"needs {words.count(len(ports), 'free port')}"
        self.next_step = f"Give agents more ports, or name fewer in `ports` and {APPLY}."
        if fixed:
            found = f"needs port {words.listed([str(port) for port in fixed])}"
            self.next_step = (
                "A fixed port must be free, and in the range that agents offer (by default "
                f"31000-32000). Write `any` for it in `ports`, and {APPLY}."
            )
        yield Refusal(test="ports", subject="", agents=out, label="ports", found=found)


def _has_ports(ranges: list[PortRange], count: int, fixed: list[int]) -> bool:
    for port in fixed:
        if not any(low <= port <= high for low, high in ranges):
            return False
    for low, high in ranges:
        count -= high - low + 1
    return count <= 0


def _work(spec: Spec) -> int:
    work = 1 + len(spec.constraints) + len(spec.resources) // 4
    for constraint in spec.constraints:
        if "like" in constraint.operator:
            work += len(constraint.values) * _WORK_PER_PATTERN
        else:
            work += len(constraint.values) // _VALUES_PER_UNIT_OF_WORK
    return work


def _words(refusal: Refusal) -> str:
    match refusal.test:
        case "role":
            return f"offered to another role than {refusal.subject!r}"
        case "drained":
            return "drained"
        case "maintenance":
            return "due for maintenance"
        case "constraint":
            return f"ruled out by {refusal.subject!r} ({refusal.found})"
        case "ports" | "resource":
            return f"short of {refusal.label} ({refusal.found})"
