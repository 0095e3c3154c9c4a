"""Why a task waits for its namespace's quota, or behind other namespaces.

The decisions are those of `scheduler/namespaces/`. This only words them.
"""

import heapq

from hasched.documents import QuotaShortfall, Wait
from hasched.proto.records_pb2 import Rank
from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.usage import add_to
from hasched.scheduler.namespaces import quota
from hasched.scheduler.namespaces.quota import Headroom, Need, Shortfall
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import full_name, namespace_of, short_name
from hasched.views import words
from hasched.views.words import APPLY, MAX_LISTED, NAMESPACES, command


def shortfall_of(state: Records, queue: RankQueue, rank: Rank | None = None) -> Shortfall | None:
    """The bound that stops that rank, or else all of the queue."""
    spec = queue.spec
    if not quota.is_bounded(state, spec):
        return None
    headroom = Headroom.of(state, queue)
    if spec.gang:
        return headroom.shortfall(Need.of(spec), state.index.jobs[queue.job].runs[queue.run].size)
    if rank is None and (spec.volumes or not quota.may_start_any(state, queue)):
        rank = state.rank(queue.job, queue.run, next(iter(queue.ranks)))
    return headroom.shortfall(quota.need_of(state, rank, spec)) if rank else None


def describe(spec: Spec, shortfall: Shortfall, who: str) -> str:
    """As in "namespace 'shop' uses 9 of its limit of 10 cpus, and a task needs 2 more"."""
    name = shortfall.resource
    used, allowed = words.amounts_apart(name, shortfall.used / 1000, shortfall.allowed / 1000)
    for_what = " for work that is not preemptible" if shortfall.bound == "guarantee" else ""
    return (
        f"namespace {spec.namespace!r} uses {used} of its {shortfall.bound} of {allowed} {name}"
        f"{for_what}, and {who} needs {words.amount(name, shortfall.needed / 1000)} more"
    )


def quota_wait(state: Records, spec: Spec, shortfall: Shortfall, who: str = "") -> Wait:
    name, users = shortfall.resource, _largest_users(state, spec.namespace, shortfall)
    detail = "it waits for quota: "
    detail += describe(spec, shortfall, who or ("the gang" if spec.gang else "a task"))
    if users:
        uses = (f"{full_name(spec.namespace, j)} {words.amount(name, n)}" for j, n in users.items())
        detail += f"; most is used by {', '.join(uses)}"
    return Wait(
        reason="quota",
        detail=detail,
        next_step=_next_step(state, spec, shortfall),
        quota=QuotaShortfall(
            bound=shortfall.bound,
            resource=name,
            allowed=shortfall.allowed / 1000,
            used=shortfall.used / 1000,
            needed=shortfall.needed / 1000,
            used_by=users,
        ),
    )


def _largest_users(state: Records, namespace: str, shortfall: Shortfall) -> dict[str, float]:
    name, amounts = shortfall.resource, {}
    for job, use in state.index.totals.by_job().items():
        if namespace_of(job) == namespace:
            is_limit = shortfall.bound == "limit"
            parts = (use.used, use.kept) if is_limit else (use.protected, use.kept_protected)
            if amount := sum(part.get(name, 0) for part in parts):
                amounts[short_name(job)] = amount / 1000
    return dict(heapq.nsmallest(MAX_LISTED, amounts.items(), key=lambda pair: (-pair[1], pair[0])))


def _next_step(state: Records, spec: Spec, shortfall: Shortfall) -> str:
    name, bound = shortfall.resource, shortfall.bound
    leaving = state.index.totals.of(spec.namespace).leaving.get(name, 0)
    if bound == "limit" and shortfall.used - leaving + shortfall.needed <= shortfall.allowed:
        return f"Wait: the tasks that are being stopped free enough; see {NAMESPACES}."
    step = (
        f"Wait for tasks to end, stop or scale down one of those jobs, or ask an admin to raise "
        f"the {bound} with {command('namespace', 'apply', 'FILE')}."
    )
    if bound == "guarantee" and not spec.volumes:
        step += f" To borrow idle room, and risk eviction, set `preemptible: true` and {APPLY}."
    return step


def is_guaranteed(state: Records, queue: RankQueue) -> bool:
    """Whether the queue's next task, or its gang, is within its namespace's guarantee."""
    spec = queue.spec
    bounds = quota.quota_of(state, spec.namespace)
    if not bounds.guarantee:
        return False
    use = Headroom.of(state, queue, once_left=True).total  # without what its own claim keeps
    if replacements := quota.replacements_in(state, queue):  # they go first, and add only growth
        add_to(use, quota.need_of(state, replacements[0], spec).total)
    else:
        add_to(use, queue.cost, spec.instances if spec.gang else 1)
    return quota.is_within_guarantee(bounds, use, queue.cost)


def fair_share_wait(view: View, queue: RankQueue) -> Wait | None:
    """For ranks that have quota, and would borrow room that other namespaces have or want."""
    state, namespace = view.state, queue.spec.namespace
    if not state.namespaces or is_guaranteed(state, queue):
        return None
    waiting = {each.spec.namespace for each in view.waiting.in_turn()} - {namespace}
    using = (name for name, use in state.index.totals.by_namespace().items() if use.used)
    if not waiting and all(name == namespace for name in using):
        return None
    bounds = quota.quota_of(state, namespace)
    is_covered = not bounds.guarantee.keys().isdisjoint(queue.cost)
    standing = "has used up its guarantee" if is_covered else "has no guarantee for it"
    detail = f"namespace {namespace!r} {standing}, so it gets only idle room"
    if waiting:
        detail += (
            f", in turn with {words.count(len(waiting), 'other waiting namespace')}: first those "
            f"within their guarantee, then the one that has borrowed least for its weight "
            f"(its own is {bounds.weight:g})"
        )
    return Wait(
        reason="fair_share",
        detail=f"{detail}. No other namespace's task is evicted for it",
        next_step="Wait for tasks to end, or ask an admin for a larger `guarantee` or `weight`; "
        f"see {NAMESPACES}. `priority` counts only within the namespace.",
    )
