"""An app's upgrade strategy, as a job's `update`."""

import math
from typing import Any

from hasched.imports.fields import Fields
from hasched.spec.sections.placement import Constraint


def read_update(job: dict[str, Any], app: Fields) -> dict[str, int]:
    """Marathon's own rounding, so that as many tasks move at a time as did there."""
    strategy, has_volumes = app.section("upgradeStrategy"), "volumes" in job
    size = max(job["instances"], 1)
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
    if unavailable:
        return {"max_unavailable": unavailable, "max_surge": surge}
    if not (limit := _obstacle_to_surge(job)):
        return {"max_unavailable": 0, "max_surge": surge or 1}
    # This counts as a loss only if the app sets its capacity explicitly.
    remark = strategy.lose if "minimumHealthCapacity" in strategy else strategy.note
    remark(
        "minimumHealthCapacity",
        f"{limit} may leave no room for a new task, so an update then stops one old task first; "
        "if an agent is always spare, set max_unavailable to 0",
    )
    return {"max_unavailable": 1, "max_surge": surge or 1}


def _obstacle_to_surge(job: dict[str, Any]) -> str | None:
    """What keeps a new task from running beside an old one, however large the agents are."""
    limits = [repr(rule) for rule in job["constraints"] if Constraint.parse(rule).limit]
    limits += [f"the fixed port {port}" for port in job["ports"].values() if port != "any"]
    return next(iter(limits), None)
