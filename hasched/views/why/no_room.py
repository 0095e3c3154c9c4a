"""Why no agent has room for a task: how many each test rules out, and how near the best came.

It decides nothing itself. The reasons are placement's: `Fit.rejections`, and the latest `Delay`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from hasched.documents import Refusal, Wait
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.launch_queue import Delay
from hasched.scheduler.memory.offer_cache import LastOffers
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement.fitting import Fit, Rejection
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.views import words
from hasched.views.why.roles import as_judged, is_reserved
from hasched.views.words import AGENTS, APPLY, command

# In plain constraints times agents. Past it, only a sample of the agents is tested.
MAX_WORK = 20_000
_WORK_PER_PATTERN = 3
_VALUES_PER_UNIT_OF_WORK = 20
# Commands and pages poll a waiting job several times a second, so a costly answer is used again.
REUSED_FROM_AGENTS = 1_000
REUSED_FOR_S = 2.0


class _Kept(NamedTuple):
    until: float
    spec: Spec
    wait: Wait


_kept: WeakKeyDictionary[LastOffers, dict[str, _Kept]] = WeakKeyDictionary()


def no_room(
    view: View, job: str, spec: Spec, gang_size: int = 0, replacing: Attempt | None = None
) -> Wait:
    kept = _kept.get(view.offers, {}).items()
    recent = _kept[view.offers] = {name: each for name, each in kept if view.now < each.until}
    if job in recent and recent[job].spec is spec:
        return recent[job].wait.model_copy(deep=True)
    offers = list(view.offers.fresh(view.now))
    wait = _describe(view, job, spec, gang_size, offers, replacing)
    if len(offers) >= REUSED_FROM_AGENTS:
        recent[job] = _Kept(view.now + REUSED_FOR_S, spec, wait.model_copy(deep=True))
    return wait


def _describe(
    view: View,
    job: str,
    spec: Spec,
    gang_size: int,
    offers: list[Offer],
    replacing: Attempt | None,
) -> Wait:
    if not offers:
        role = view.prerequisites.role_of(spec)
        return Wait(
            reason="no_offers",
            detail=f"Mesos has offered nothing to the role {role!r}",
            next_step=f"If that lasts, see whether agents are up and have room: {AGENTS}.",
            agents=0,
        )
    sample = offers[:: math.ceil(len(offers) * _work(spec) / MAX_WORK)]
    fit, delay = Fit(view, job, spec), view.waiting.delays.get(job)
    if replacing:
        fit.disregard(replacing)
    sample = [as_judged(view, fit, offer) for offer in sample]
    delay = delay if delay and view.now < delay.until else None
    refused = _Refusals(view, fit, sample, avoids=delay is not None and delay.reason == "failures")
    wait = Wait(reason="no_room", detail="", agents=len(sample), refusals=list(refused.refusals()))
    parts = [f"{refusal.agents:,} {_words(refusal)}" for refusal in wait.refusals]
    left = len(refused.left)
    if delay and (left or delay.reason == "reserving"):
        reason, wait.next_step = _delay_words(delay, view.now, fit.role)
        wait.reason = "gang" if gang_size else wait.reason
        parts.append(f"{left:,} had room, but {reason}")
    elif not left:
        wait.next_step = refused.next_step
    elif gang_size and (room := len(fit.room_for(refused.left, gang_size))) < gang_size:
        wait.reason = "gang"
        parts.append(f"{left:,} had room for {room:,} of the gang's {gang_size:,} members")
        wait.next_step = (
            f"A gang starts whole or not at all. Add agents, or free any that are in use "
            f"({AGENTS}), or lower `instances` or `resources` and {APPLY}."
        )
    elif all(_is_kept_for_others(view, job, offer) for offer in refused.left):
        parts.append(f"{left:,} had room, but it is kept for a job that tasks were evicted for")
        wait.next_step = f"Wait until that job has started; {AGENTS} shows what is in use."
    else:
        parts.append(f"{left:,} had room, so it waits its turn for a fresh offer")
        wait.next_step = f"If that lasts, other jobs get there first: raise `priority` and {APPLY}."
    whom = words.count(len(offers), "agent")
    if len(sample) < len(offers):
        whom = f"a sample of {len(sample):,} of the {whom}"
    wait.detail = f"of {whom} that made offers, {'; '.join(parts)}"
    return wait


def _is_kept_for_others(view: View, job: str, offer: Offer) -> bool:
    keys = view.state.index.usage.claims_on.of(offer.agent_id)
    return bool(keys) and all(view.state.claims[key].job != job for key in keys)


def split_room(view: View, spec: Spec) -> str:
    """Says so if the agents have enough of a resource for a task together, and none has alone."""
    offers = list(view.offers.fresh(view.now))
    if len(offers) * _work(spec) > MAX_WORK:
        return ""
    fit = Fit(view, spec.full_name, spec)
    rooms = (as_offered_to(fit.role, offer) for offer in offers)
    usable = [room.resources for room in rooms if not fit.rules_out(room)]
    for name, needed in fit.required.scalars:
        free = [amount for room in usable if (amount := room.free(name, spec.resources_from)) > 0]
        if max(free, default=0) < needed <= sum(free):
            wanted, most = words.amounts_apart(name, needed / 1000, max(free) / 1000)
            return (
                f"the free room, {words.amount(name, sum(free) / 1000)} {name} in all, is split "
                f"between {len(free):,} agents: a task needs {wanted}, and none has over {most}"
            )
    return ""


class _Refusals:
    """Words each group of offers that placement rejects for the same reason."""

    def __init__(self, view: View, fit: Fit, offers: list[Offer], avoids: bool) -> None:
        self._fit = fit
        self._groups = fit.rejections(offers)
        passed = self._groups.pop(None, [])
        self._avoided = [o for o in passed if avoids and o.avoided_until > view.now]
        self.left = [o for o in passed if not (avoids and o.avoided_until > view.now)]
        self.next_step = ""  # for the last test to rule any out, which the nearest agents failed

    def refusals(self) -> Iterator[Refusal]:
        for rejection in filter(None, self._groups):
            yield self._refusal(rejection, self._groups[rejection])
        drained = self._groups.get(Rejection("drained"), [])
        if suited := [offer for offer in drained if self._suits(offer)]:
            self._refusal(Rejection("drained"), suited)  # for its step, which is the nearest
        if of_other_roles := self._groups.get(Rejection("role", self._fit.role)):
            self._role(of_other_roles)  # for its step, since these pass every other test
        if self._avoided:
            hosts = words.listed([offer.host for offer in self._avoided])
            self.next_step = f"See why tasks fail on {hosts}; {AGENTS} shows what is avoided."
            yield _rule("not avoided", self._avoided, f"tasks keep failing on {hosts}")

    def _suits(self, offer: Offer) -> bool:
        """Whether a drained agent has the attributes that no other agent on offer has."""
        rules = self._fit.spec.constraints
        passed = [
            test for test, _ in filter(None, self._groups) if test not in ("drained", "constraint")
        ]
        return not passed and all(rule.admits(offer.value_of(rule.attribute)) for rule in rules)

    def _refusal(self, rejection: Rejection, offers: list[Offer]) -> Refusal:
        subject, agents = rejection.subject, len(offers)
        match rejection.test:
            case "role":
                return self._role(offers)
            case "drained":
                host = offers[0].host
                undrain = command("undrain", *(["--"] if host.startswith("-") else []), host)
                self.next_step = f"When a host is fit for work again: {undrain}."
                return Refusal(test="drained", subject="", agents=agents, label="not drained")
            case "maintenance":
                self.next_step = (
                    f"Wait for Mesos's maintenance window to end, or add agents: {AGENTS}."
                )
                label = "no maintenance due"
                return Refusal(test="maintenance", subject="", agents=agents, label=label)
            case "constraint":
                return self._constraint(subject, offers)
            case "region":
                regions = sorted({offer.region for offer in offers})
                rule = f"region = {offers[0].value_of('region')}"
                self.next_step = f"To run there, add '{rule}' to `constraints` and {APPLY}."
                found = f"they are in the remote region {words.listed(regions)}"
                return _rule("the masters' region", offers, found)
            case "gpus":
                self.next_step = (
                    f"Free or add agents without GPUs ({AGENTS}). To use the others all the same, "
                    f"pick them with `constraints` and {APPLY}."
                )
                return _rule("no GPUs", offers, "their room is kept for tasks that use GPUs")
            case "resource":
                return self._resource(subject, offers)
            case "volumes":
                return self._volumes(offers)
            case "ports":
                return self._ports(agents)

    def _role(self, offers: list[Offer]) -> Refusal:
        role = self._fit.role
        if all(is_reserved(self._fit, offer) for offer in offers):
            found = f"it is reserved for {words.listed(sorted({offer.role for offer in offers}))}"
            self.next_step = (
                f"Free or add unreserved room ({AGENTS}), or change `role` and {APPLY}."
            )
        else:
            found = "Mesos offers it only to hasched's other roles"
            self.next_step = (
                f"Check the quota and weight of {role!r} in Mesos, or change `role` and {APPLY}."
            )
        label = f"role {role}"
        return Refusal(test="role", subject=role, agents=len(offers), label=label, found=found)

    def _constraint(self, text: str, offers: list[Offer]) -> Refusal:
        constraint = next(each for each in self._fit.spec.constraints if str(each) == text)
        name = constraint.attribute
        values = dict.fromkeys(offer.value_of(name) for offer in offers)
        if any(map(constraint.admits, values)):
            found = f"{'their' if self.left else 'each'} {name} has its share of tasks already"
            remedy = f"Add agents with another {name}, or lower `instances` or loosen"
        else:
            others = sorted(value for value in values if value is not None)
            found = f"they have {words.listed(others)}" if others else f"none has a {name}"
            remedy = (
                f"If {AGENTS} shows one that would do, bring it back or free it. If not, correct"
            )
        self.next_step = f"{remedy} `constraints` and {APPLY}."
        return _rule(text, offers, found)

    def _resource(self, name: str, offers: list[Offer]) -> Refusal:
        def required(offer: Offer) -> int:
            return dict(self._fit.required_on(offer).scalars)[name]

        source = self._fit.spec.resources_from
        nearest = max(offers, key=lambda o: o.resources.free(name, source) - required(o))
        needed, best = required(nearest) / 1000, nearest.resources.free(name, source) / 1000
        wanted, most = words.amounts_apart(name, needed, best)
        verb = "Lower" if best or name in ("cpus", "mem") else "Drop"
        self.next_step = (
            f"{verb} `resources.{name}` and {APPLY}, "
            f"or see that an agent has {wanted} free: {AGENTS}."
        )
        found = f"needs {wanted}{self._of_source}, best {most}"
        if any(offer.resources.free(name) >= required(offer) for offer in offers):
            self.next_step = self._step_for_source
        if name == "disk" and any(offer.resources.disks for offer in offers):
            found += "; PATH and MOUNT disks hold only volumes"
        return Refusal(
            test="resource",
            subject=name,
            agents=len(offers),
            needed=needed,
            best=best,
            label=name,
            found=found,
        )

    @property
    def _of_source(self) -> str:
        words_for = {"reserved": f" reserved for {self._fit.role}", "unreserved": " unreserved"}
        return words_for.get(self._fit.spec.resources_from, "")

    @property
    def _step_for_source(self) -> str:
        return (
            f"There is room, but `resources_from` takes only what is{self._of_source}. "
            f"Free or add such room ({AGENTS}), or remove that key and {APPLY}."
        )

    def _volumes(self, offers: list[Offer]) -> Refusal:
        sizes = [words.amount("disk", volume.size) for volume in self._fit.spec.volumes]
        space = (d.size for o in offers for d in o.resources.space_for_volumes(self._fit.required))
        best = max(space, default=0) / 1000
        self.next_step = (
            f"Lower the sizes in `volumes` and {APPLY}, or give an agent more disk: {AGENTS}. "
            "A volume lies on one disk, and takes a MOUNT disk whole."
        )
        return Refusal(
            test="resource",
            subject="volumes",
            agents=len(offers),
            best=best,
            label="disk for volumes",
            found=f"needs {words.listed(sizes)}, most on one disk {words.amount('disk', best)}",
        )

    def _ports(self, agents: int) -> Refusal:
        ports = self._fit.required.ports
        found = f"needs {words.count(len(ports), 'free port')}"
        self.next_step = f"Give agents more ports, or name fewer in `ports` and {APPLY}."
        if fixed := [port for port in ports if port]:
            found = f"needs port {words.listed([str(port) for port in fixed])}"
            self.next_step = (
                "A fixed port must be free, and in the range that agents offer (by default "
                f"31000-32000). Write `any` for it in `ports`, and {APPLY}."
            )
        if self._of_source:
            found += f",{self._of_source}"
            self.next_step += f" By `resources_from`, a port too must be{self._of_source}."
        return Refusal(test="ports", subject="", agents=agents, label="ports", found=found)


def _rule(text: str, offers: list[Offer], found: str) -> Refusal:
    """For a constraint, or for a rule that holds for every job as if it were one."""
    return Refusal(test="constraint", subject=text, agents=len(offers), label=text, found=found)


def _delay_words(delay: Delay, now: float, role: str) -> tuple[str, str]:
    """The end of a sentence about agents that had room, and the next step."""
    left = f" for up to {words.span(delay.until - now)}" if delay.until < math.inf else ""
    match delay.reason:
        case "spread":
            reason = f"it waits{left} for an offer that keeps its spread even"
        case "failures":
            reason = f"it waits{left} for an agent where it has not failed"
        case "attributes":
            reason = f"it waits{left} to learn the attributes of its tasks' agents"
        case "reserving":
            reason = "Mesos does not offer enough at once, so it is being reserved agent by agent"
        case "withheld":
            return "Mesos neither offered enough at once, nor let it all be reserved", (
                f"Check in Mesos that the quota of {role!r} holds the whole gang, and that the "
                f"role may reserve. It is tried again in {words.span(delay.until - now)}."
            )
    return reason, f"Nothing needs doing; {AGENTS} shows what is in use."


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
            return f"had room, but not for the role {refusal.subject!r} ({refusal.found})"
        case "drained":
            return "drained"
        case "maintenance":
            return "due for maintenance"
        case "constraint":
            return f"ruled out by {refusal.subject!r} ({refusal.found})"
        case "ports" | "resource":
            return f"short of {refusal.label} ({refusal.found})"
