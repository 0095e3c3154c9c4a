"""Why no agent has room for a task: how many each test rules out, and how near the best came."""

from hasched import documents
from hasched.core.context import Context
from hasched.core.events import Offer
from hasched.core.placement.fitting import Fit, Objection, value_of
from hasched.core.resources import Needs
from hasched.proto.records_pb2 import Volume
from hasched.spec.job import Job as Spec


def no_room(context: Context, job: str, spec: Spec, gang_size: int = 0) -> documents.Wait:
    fit, offers = Fit(context, job, spec), list(context.market.fresh(context.now))
    if not offers:
        detail = "no offer has come yet; if that lasts, agents are full, down or busy with others"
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
    parts = [f"{refusal.agents} {_words(refusal, spec, offers)}" for refusal in wait.refusals]
    if suitable := len(offers) - sum(refusal.agents for refusal in wait.refusals):
        parts.append(f"{suitable} had room, and it waits its turn for a fresh offer")
    if suitable and gang_size and (room := len(fit.room_for(offers, gang_size))) < gang_size:
        wait.reason = "gang"
        parts[-1] = f"{suitable} together had room for {room} of the gang's {gang_size} members"
    wait.detail = f"of the agents that made offers, {'; '.join(parts)}"
    return wait


def shortfall(context: Context, spec: Spec, volume: Volume) -> str:
    """What a task needs on its volume's agent beyond its reservation, if anything."""
    reserved = {amount.name: amount.thousandths for amount in volume.reserved}
    offer = context.market.last_offer(volume.agent_id)
    return ", ".join(
        f"{amount / 1000:g} more {name}"
        + (f" ({offer.resources.free(name) / 1000:g} on offer)" if offer else "")
        for name, amount in Needs.of(spec).beyond(reserved).scalars
    )


def _words(refusal: documents.Refusal, spec: Spec, offers: list[Offer]) -> str:
    match refusal.test:
        case "role":
            return f"offered to another role than {refusal.subject!r}"
        case "drained":
            return "drained"
        case "maintenance":
            return "due for maintenance"
        case "constraint":
            name = refusal.subject.split()[0]
            is_known = any(value_of(offer, name) is not None for offer in offers)
            return f"ruled out by {refusal.subject!r}{'' if is_known else f' (none has a {name})'}"
        case "ports":
            fixed = ", ".join(str(port) for port in spec.ports.values() if port)
            return f"without the port {fixed}" if fixed else "short of ports"
        case "resource":
            return f"short of {refusal.subject} (needs {refusal.needed:g}, best {refusal.best:g})"
