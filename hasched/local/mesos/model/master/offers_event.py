"""Builds an OFFERS event from cached parts, since it may hold an offer of every agent."""

from functools import lru_cache

from hasched.local.mesos.model.master.records import Offer
from hasched.local.mesos.model.messages import AGENT_IP, Capability
from hasched.local.mesos.model.resources.amounts import Resources, Spans
from hasched.local.mesos.model.resources.attributes import parse_attributes, parse_domain
from hasched.local.mesos.model.resources.kinds import Kind, to_older_form
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Event


def offers_event(offers: list[Offer]) -> Event:
    """Serialised messages merge when they are joined, so all of it is decoded in one call."""
    parts = []
    for offer in offers:
        body = _first_field(_first_field(offer.id.encode())) + _description(offer)
        parts.append(_first_field(body))
    event = Event(type=Event.OFFERS)
    event.offers.MergeFromString(b"".join(parts))
    for position, offer in enumerate(offers):
        if offer.agent.executors or offer.agent.unavailability is not None:
            _annotate(offer, event.offers.offers[position])
    return event


def _first_field(payload: bytes) -> bytes:
    """Encodes field 1 of a message: an ID's value, an offer's ID, or one of an event's offers."""
    return _first_field_head(len(payload)) + payload


@lru_cache(maxsize=10_000)
def _first_field_head(length: int) -> bytes:
    return mesos.OfferID(value="x" * length).SerializeToString()[:-length]


def _description(offer: Offer) -> bytes:
    agent, resources, profile = offer.agent, offer.resources, offer.framework.profile
    older_form = Capability.RESERVATION_REFINEMENT not in profile.capabilities
    basis = (resources, profile.id, offer.role, older_form)
    if agent.last_offer[0] != basis:
        info = agent.info
        amounts = tuple(resources.scalars.items()), tuple(resources.ranges.items())
        origin = _origin(profile.id, info.id, info.hostname, info.port, info.attributes)
        agent.last_offer = basis, origin + _contents(*amounts, offer.role, older_form)
    return agent.last_offer[1]


def _annotate(offer: Offer, message: mesos.Offer) -> None:
    if offer.agent.unavailability is not None:
        message.unavailability.CopyFrom(offer.agent.unavailability)
    for framework_id, executor_id in offer.agent.executors:
        if framework_id == offer.framework.id:
            message.executor_ids.add(value=executor_id)


@lru_cache(maxsize=50_000)
def _origin(framework_id: str, agent_id: str, hostname: str, port: int, attributes: str) -> bytes:
    part = mesos.Offer(hostname=hostname, attributes=parse_attributes(attributes))
    if domain := parse_domain(attributes):
        part.domain.CopyFrom(domain)
    part.framework_id.value = framework_id
    part.agent_id.value = agent_id
    part.url.scheme = "http"
    part.url.path = "/slave(1)"
    address = part.url.address
    address.hostname, address.ip, address.port = hostname, AGENT_IP, port
    return part.SerializePartialToString()


@lru_cache(maxsize=1_000)
def _contents(
    scalars: tuple[tuple[Kind, int], ...],
    ranges: tuple[tuple[Kind, Spans], ...],
    role: str,
    older_form: bool,
) -> bytes:
    part = mesos.Offer()
    part.allocation_info.role = role
    part.resources.extend(Resources(dict(scalars), dict(ranges)).to_proto())
    for resource in part.resources:
        resource.allocation_info.role = role
        if older_form:
            to_older_form(resource)
    return part.SerializePartialToString()
