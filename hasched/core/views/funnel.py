"""Why no agent has room for a task: how many each test rules out, and how near the best came."""

from hasched import documents
from hasched.core.context import Context
from hasched.core.placement.fitting import Fit, Objection
from hasched.spec.job import Job as Spec


def no_room(context: Context, job: str, spec: Spec, gang_size: int = 0) -> documents.Wait:
    fit, offers = Fit(context, job, spec), list(context.market.fresh(context.now))
    if not offers:
        detail = "Mesos has made no offer lately: its agents are full, down, or serving other roles"
        return documents.Wait(reason="no_offers", detail=detail, agents=0)
    needed = dict(fit.needs.scalars)
    refusals: dict[Objection, documents.Refusal] = {}
    for offer in offers:
        if (objection := fit.objection(offer)) is None:
            continue
        if objection not in refusals:
            refusals[objection] = documents.Refusal(**objection._asdict(), agents=0)
        refusal = refusals[objection]
        refusal.agents += 1
        if objection.test == "resource":
            free = offer.resources.free(objection.subject, to_reserve=bool(spec.volumes))
            refusal.needed = needed[objection.subject] / 1000
            refusal.best = max(refusal.best or 0, free / 1000)
    wait = documents.Wait(reason="no_room", detail="", agents=len(offers))
    wait.refusals = sorted(refusals.values(), key=lambda refusal: -refusal.agents)
    parts = [f"{refusal.agents} {_words(refusal)}" for refusal in wait.refusals]
    if suitable := len(offers) - sum(refusal.agents for refusal in wait.refusals):
        parts.append(f"{suitable} had room, and it waits its turn for a fresh offer")
    if suitable and gang_size and (room := len(fit.room_for(offers, gang_size))) < gang_size:
        wait.reason = "gang"
        parts[-1] = f"{suitable} had room for {room} of the gang's {gang_size} members in all"
    wait.detail = f"of the agents that made offers, {'; '.join(parts)}"
    return wait


def _words(refusal: documents.Refusal) -> str:
    match refusal.test:
        case "role":
            return f"offered to another role than {refusal.subject!r}"
        case "drained":
            return "drained"
        case "maintenance":
            return "due for maintenance"
        case "constraint":
            return f"ruled out by {refusal.subject!r}"
        case "ports":
            return "without the ports"
        case "resource":
            return f"short of {refusal.subject} (needs {refusal.needed:g}, best {refusal.best:g})"
