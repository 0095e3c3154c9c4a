"""Which of our roles an offer came for is mostly chance, and then explains no wait."""

from hasched.scheduler.memory.role_requests import WAIT_S
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.view import View


def as_judged(view: View, fit: Fit, offer: Offer) -> Offer:
    """The offer as if it had come for the job's role, unless the role is what keeps a task off."""
    if offer.role == fit.role:
        return offer
    unreserved = as_offered_to(fit.role, offer)
    if fit.rejection(unreserved):
        whole = offer.copy()
        whole.role = fit.role
        return unreserved if fit.rejection(whole) else offer
    return offer if _is_withheld(view, fit, offer.agent_id) else unreserved


def is_reserved(fit: Fit, offer: Offer) -> bool:
    """For an offer that `as_judged` left with another role. If not, Mesos withholds the room."""
    return fit.rejection(as_offered_to(fit.role, offer)) is not None


def _is_withheld(view: View, fit: Fit, agent_id: str) -> bool:
    """Whether Mesos has had time to offer the room to the job's role too, and has not."""
    since = max(view.offers.seen_at(agent_id), view.state.jobs[fit.job].updated_at)
    earlier = (offer for offer, _ in view.offers.of_other_roles(agent_id))
    return view.now > since + WAIT_S and all(map(fit.rejection, earlier))
