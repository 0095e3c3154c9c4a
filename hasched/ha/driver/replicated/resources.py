"""Arithmetic on the resources of offers and launches, in Mesos's JSON."""

import contextlib
import copy

from hasched.ha.dicts import Message, as_list
from hasched.ha.driver.operations import executor_of, tasks_of


def scalars_of(owner: Message) -> dict[str, float]:
    """The amounts of an offer or a task, by name. A malformed resource is for Mesos to refuse."""
    totals: dict[str, float] = {}
    for resource in as_list(owner.get("resources")):
        with contextlib.suppress(KeyError, TypeError, ValueError):
            name = str(resource["name"])
            totals[name] = totals.get(name, 0) + float(resource["scalar"]["value"])
    return totals


def without_launch(offer: Message, operation: Message) -> Message | None:
    """What would be left of the offer after this launch. None if the launch does not fit."""
    tasks = tasks_of(operation)
    needed = [resource for task in tasks for resource in as_list(task.get("resources"))]
    executor = executor_of(operation, tasks[0])
    if executor.get("executor_id") not in offer.get("executor_ids", ()):
        needed += as_list(executor.get("resources"))
    left = copy.deepcopy(offer.get("resources", []))
    try:
        for resource in needed:
            if not any(_kind(each) == _kind(resource) and _take(each, resource) for each in left):
                return None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None  # Mesos would refuse such a resource too
    return offer | {"resources": list(filter(_has_any, left))}


def _kind(resource: Message) -> tuple[object, ...]:
    """Two resources can stand for each other if this is equal. A reservation has two spellings."""
    reservations = as_list(resource.get("reservations"))
    reservation = reservations[-1] if reservations else resource.get("reservation") or {}
    role = reservation.get("role") or resource.get("role") or "*"
    disk = resource.get("disk") or {}
    volume_id = (disk.get("persistence") or {}).get("id")
    return resource["name"], role, reservation.get("labels"), volume_id, "revocable" in resource


def _take(offered: Message, needed: Message) -> bool:
    if "scalar" in needed:
        left = round(offered["scalar"]["value"] - float(needed["scalar"]["value"]), 3)
        if fits := left >= 0:
            offered["scalar"]["value"] = left
        return bool(fits)
    if "set" in needed:
        items = as_list(needed["set"].get("item"))
        if fits := set(items) <= set(offered["set"]["item"]):
            offered["set"]["item"] = [item for item in offered["set"]["item"] if item not in items]
        return bool(fits)
    spans = _spans(offered)
    for begin, end in _spans(needed):
        around = next((span for span in spans if span[0] <= begin and end <= span[1]), None)
        if around is None:
            return False
        spans.remove(around)
        spans += [s for s in ((around[0], begin - 1), (end + 1, around[1])) if s[0] <= s[1]]
    offered["ranges"]["range"] = [{"begin": begin, "end": end} for begin, end in sorted(spans)]
    return True


def _spans(resource: Message) -> list[tuple[int, int]]:
    return [(int(s["begin"]), int(s["end"])) for s in as_list(resource["ranges"].get("range"))]


def _has_any(resource: Message) -> bool:
    amounts = (("scalar", "value"), ("ranges", "range"), ("set", "item"))
    return any(resource.get(kind, {}).get(field) for kind, field in amounts)
