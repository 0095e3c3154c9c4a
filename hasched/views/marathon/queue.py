"""Marathon's launch queue: the apps with ranks that wait for a task, and why offers did not fit."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from hasched.proto.records_pb2 import Rank
from hasched.scheduler.model.apps import App
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.view import View
from hasched.views.marathon.tasks import Document, moment
from hasched.views.why.roles import as_judged

MAX_OFFERS_JUDGED = 50

_NO_RESERVATION = "NoCorrespondingReservationFound"
# By the test that an offer fails, or the resource that it lacks. In the order of Marathon's funnel.
_REASONS = {
    "role": "UnfulfilledRole",
    "constraint": "UnfulfilledConstraint",
    "region": "UnfulfilledConstraint",
    "reservation": _NO_RESERVATION,
    "drained": "AgentMaintenance",
    "maintenance": "AgentMaintenance",
    "resource cpus": "InsufficientCpus",
    "resource mem": "InsufficientMemory",
    "resource disk": "InsufficientDisk",
    "volumes": "InsufficientDisk",
    "resource gpus": "InsufficientGpus",
    "ports": "InsufficientPorts",
    "gpus": "DeclinedScarceResources",
}


def queue_item(view: View, app: App, *, with_offers: bool) -> Document | None:
    """It lacks the app's definition. The offers are each agent's latest, judged now."""
    goal, name = Goal(view, app.job), app.job.name
    if not (count := goal.unlaunched):
        return None
    ranks = list(view.state.ranks_in(name, 0, goal.index.of_run(0).vacant))
    delay_s = max([0, *(rank.not_before - view.now for rank in ranks)])
    since = min(view.waiting.queued_since.get(name, {}).values(), default=app.job.updated_at)
    offers = list(islice(view.offers.fresh(view.now), MAX_OFFERS_JUDGED))
    unused = [
        {
            "offer": _offer_document(offer),
            "reason": [reason],
            "timestamp": moment(view.offers.seen_at(offer.agent_id)),
        }
        for offer, reason in _rejections(view, goal, ranks, offers)
    ]
    funnel = list(_funnel(len(offers), unused))
    summary: Document = {
        "processedOffersCount": len(offers),
        "unusedOffersCount": len(unused),
        "rejectSummaryLastOffers": funnel,
        "rejectSummaryLaunchAttempt": funnel,
    }
    if unused:
        summary["lastUnusedOfferAt"] = max(str(each["timestamp"]) for each in unused)
    # It has no `role`, which Marathon 1.9 added, since the Python client would fail on that.
    return {
        "count": count,
        "delay": {"timeLeftSeconds": int(delay_s), "overdue": not delay_s},
        "since": moment(since),
        "processedOffersSummary": summary,
        **({"lastUnusedOffers": unused} if with_offers else {}),
    }


def _rejections(
    view: View, goal: Goal, ranks: list[Rank], offers: list[Offer]
) -> Iterator[tuple[Offer, str]]:
    state, name = view.state, goal.job.name
    volume_ids = [state.index.volumes.of_rank(name, rank.index) for rank in ranks]
    if volume_ids and all(volume_ids):  # so no other agent will do, whatever room it has
        homes = {state.volumes[each].agent_id for each in filter(None, volume_ids)}
        yield from ((offer, _NO_RESERVATION) for offer in offers if offer.agent_id not in homes)
        return
    fit = Fit(view, name, goal.spec)
    for offer in offers:
        if rejection := fit.rejection(as_judged(view, fit, offer)):
            test, subject = rejection
            key = f"{test} {subject}" if test == "resource" else test
            yield offer, _REASONS.get(key, _REASONS["constraint"])


def _funnel(processed: int, unused: list[Document]) -> Iterator[Document]:
    declined = Counter(each["reason"][0] for each in unused)
    for reason in dict.fromkeys(_REASONS.values()):
        yield {"reason": reason, "declined": declined[reason], "processed": processed}
        processed -= declined[reason]


def _offer_document(offer: Offer) -> Document:
    none: Document = {"role": "*", "ranges": [], "set": []}
    scalars = offer.resources.scalars.items()
    ports = [{"begin": first, "end": last} for first, last in offer.resources.ports]
    return {
        "id": offer.id,
        "agentId": offer.agent_id,
        "hostname": offer.host,
        "resources": [
            *(none | {"name": name, "scalar": amount / 1000} for name, amount in scalars),
            none | {"name": "ports", "ranges": ports},
        ],
        "attributes": [
            {"name": name, "text": value, "ranges": [], "set": []}
            for name, value in offer.attributes.items()
        ],
    }
