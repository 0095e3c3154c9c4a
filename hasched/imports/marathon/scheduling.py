"""How Marathon replaces tasks: in an upgrade, after a failure, and on an unreachable agent."""

import math

from hasched.imports.fields import Fields
from hasched.imports.results import Keys
from hasched.imports.task import plain
from hasched.spec.sections.placement import Constraint
from hasched.spec.units import format_duration


def read_update(job: Keys, strategy: Fields) -> Keys:
    """Marathon's own rounding, so that as many tasks move at a time as did there."""
    has_volumes, size = "volumes" in job, max(job["instances"], 1)
    healthy = strategy.number("minimumHealthCapacity", 0.5 if has_volumes else 1, most=1)
    extra = strategy.number("maximumOverCapacity", 0 if has_volumes else 1, most=1)
    unavailable, surge = size - math.ceil(size * healthy), int(size * (1 + extra)) - size
    if has_volumes:
        if extra:
            strategy.lose("maximumOverCapacity", "two tasks cannot share a rank's volumes")
        return {"max_unavailable": max(unavailable, 1), "max_surge": 0}
    if unavailable == size:
        # Marathon stops all the old tasks first. With any surge, a job would start a new one first.
        return {"max_unavailable": size, "max_surge": 0}
    update: Keys = {"max_unavailable": unavailable, "max_surge": surge or int(not unavailable)}
    # Marathon's constraints do not count the tasks of an older version.
    if update["max_surge"] and any(Constraint.parse(rule).limit for rule in job["constraints"]):
        update["surge_in_place"] = True
    if not unavailable and any(port != "any" for port in job["ports"].values()):
        cause = "with a fixed port, an update waits for a spare agent, as it did in Marathon"
        strategy.note("", f"{cause}; if there is none, set max_unavailable to 1")
    return update


def read_backoff(fields: Fields, first: str, longest: str) -> Keys:
    """`first` and `longest` name the fields, which differ between apps and pods."""
    most = fields.number(longest, 300)
    return {
        "first": format_duration(min(fields.number(first, 1), most)),
        "max": format_duration(most),
        "factor": plain(fields.number("backoffFactor", 1.15)),
    }


def add_recovery(job: Keys, fields: Fields) -> None:
    if fields.raw("unreachableStrategy") == "disabled":
        job["replace_after"] = "never"
    elif "unreachableStrategy" in fields and "volumes" in job:
        fields.lose("unreachableStrategy", "a rank waits for the agent that has its volumes")
    elif "unreachableStrategy" in fields:
        strategy = fields.section("unreachableStrategy")
        job["replace_after"] = format_duration(strategy.whole("inactiveAfterSeconds", 0))
        strategy.skip("expungeAfterSeconds")  # How long Marathon remembers the replaced task.
    if fields.word("killSelection", ("YOUNGEST_FIRST", "OLDEST_FIRST")) == "OLDEST_FIRST":
        fields.lose("killSelection", "scaling down always stops the highest ranks")
