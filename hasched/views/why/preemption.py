"""Both sides of an eviction: whom a victim made room for, and how a claimant's claim stands."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from hasched.documents import Wait
from hasched.proto.records_pb2 import Attempt, Claim, Rank
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.model.usage import cost_of
from hasched.scheduler.namespaces.quota import is_within_guarantee, quota_of
from hasched.scheduler.placement.claims import slots_of
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of
from hasched.views import words
from hasched.views.visibility import MayRead, if_visible
from hasched.views.why.no_room import split_room
from hasched.views.words import AGENTS, APPLY, MAX_LISTED, NAMESPACES, command

MAX_TASKS_READ = 5_000

_HIDDEN = "a job of another namespace"


def preemptors(job: str, others: Iterable[str], may_read: MayRead) -> str:
    """The jobs for which this job's tasks were evicted."""
    shown = (if_visible(other, job, may_read) or _HIDDEN for other in dict.fromkeys(others))
    return words.listed(list(dict.fromkeys(shown)), 3)


def victims_in_words(job: str, victims: Sequence[Attempt], may_read: MayRead) -> str:
    """As in "2 tasks of spare@lab (ranks 0-1 on a), and 1 task of another namespace"."""
    by_job: dict[str | None, list[Attempt]] = {}
    for task in victims:
        by_job.setdefault(if_visible(task.job, job, may_read), []).append(task)
    hidden, parts = by_job.pop(None, []), []
    for name, tasks in Counter({name: len(each) for name, each in by_job.items()}).most_common():
        hosts = words.listed(sorted({task.host for task in by_job[name]}), 3)
        ranks = words.ranks(task.rank for task in by_job[name])
        parts.append(f"{words.count(tasks, 'task')} of {name} ({ranks} on {hosts})")
    if hidden:
        whose = "another namespace" if len(hidden) == 1 else "other namespaces"
        parts.append(f"{words.count(len(hidden), 'task')} of {whose}")
    return words.listed(parts)


def after_eviction(job: str, ranks: Iterable[Rank], may_read: MayRead) -> Wait | None:
    """For vacant ranks whose last task was evicted."""
    if not (evicted := [rank for rank in ranks if rank.preempted_by and not rank.holder]):
        return None
    others = [rank.preempted_by for rank in evicted]
    own = [namespace_of(other) == namespace_of(job) for other in others]
    causes = [
        *(["outranks it"] if any(own) else []),
        *([] if all(own) else ["took back room that its namespace is guaranteed"]),
    ]
    was = "was" if len(evicted) == 1 else "were"
    step = "To be safe from eviction, drop `preemptible`"
    step += " or raise `priority`," if all(own) else ","
    return Wait(
        reason="preempted",
        detail=f"{words.ranks(rank.index for rank in evicted)} {was} preempted by "
        f"{preemptors(job, others, may_read)}, which {' or '.join(causes)}",
        next_step=f"It starts again when there is room, with no retry used. {step} and {APPLY}.",
        preempted_by=next(filter(None, (if_visible(o, job, may_read) for o in others)), None),
    )


def of_claimant(view: View, spec: Spec, run: int, version: int, may_read: MayRead) -> Wait | None:
    """What the preemptor has done for waiting ranks, or why it has done nothing."""
    job = spec.full_name
    claim = view.state.claims.get(claim_key(job, run, version))
    if claim and claim.slots:
        return _claimed(view, claim, may_read)
    if claim and claim.not_before > view.now:
        return _lapsed(view, claim)
    if not view.state.index.usage.preemptible_on:
        return None
    match view.waiting.no_evictions.get((job, run, version)):
        case "would_not_fit":
            return _would_not_fit(view, spec)
        case "evicted_enough":
            return Wait(
                reason="no_victims",
                detail="nothing more is evicted for it, since it has claimed room several times "
                "for each rank and is itself preemptible",
                next_step="It may claim room again once one of its namespace's tasks has ended, "
                f"or the job has changed. To keep its room, drop `preemptible` and {APPLY}.",
            )
    return None


def _would_not_fit(view: View, spec: Spec) -> Wait:
    spared, causes = _within_guarantees(view.state, spec.namespace), []
    if spared < sum(view.state.index.usage.preemptible_runs.values()):
        whole = "the whole gang" if spec.gang else "a task"
        causes.append(
            f"{whole} could not start even without the preemptible tasks that it may evict"
        )
    if spared:
        whose = "is within its namespace's guarantee"
        whose = whose if spared == 1 else "are within their namespaces' guarantees"
        causes.append(f"{words.count(spared, 'preemptible task')} of others {whose}")
    causes += filter(None, [split := split_room(view, spec)])
    step = f"Mend the cause that is given beside this; {AGENTS} shows their sizes."
    if spared or split:
        step = (
            "If an agent would do but for its room, an admin must leave headroom: add agents, or "
            f"lower another namespace's guarantee; see {NAMESPACES}."
        )
    detail = f"nothing is evicted for it, since {'; and '.join(causes)}"
    return Wait(reason="no_victims", detail=detail, next_step=step)


def _within_guarantees(state: Records, claimants_namespace: str) -> int:
    """How many preemptible tasks of the other namespaces are safe, by the preemptor's rule."""
    spared = 0
    for (job, run), tasks in state.index.usage.preemptible_runs.items():
        if (namespace := namespace_of(job)) != claimants_namespace:
            index, use = state.index.jobs[job], state.index.totals.of(namespace).expected()
            spec = index.readable((index.runs.get(run) or state.jobs[job]).version)
            spared += tasks * is_within_guarantee(quota_of(state, namespace), use, cost_of(spec))
    return spared


def unmet_guarantee(view: View, spec: Spec) -> Wait:
    """For ranks within the guarantee, when no task at all can be evicted."""
    split = split_room(view, spec)
    return Wait(
        reason="no_victims",
        detail=f"it is within the guarantee of namespace {spec.namespace!r}, but no running task "
        f"is preemptible, so nothing can be evicted for it{split and f'; and {split}'}",
        next_step="If the cluster is full, an admin must add agents, or bound the namespaces "
        f"that have no guarantee; see {NAMESPACES}.",
    )


def _claimed(view: View, claim: Claim, may_read: MayRead) -> Wait:
    state = view.state
    hosts = words.listed(sorted({slot.host for slot in claim.slots}), 3)
    leaving_on = state.index.usage.leaving_on
    # A victim need not be on a claimed agent: it may free quota, or belong to a gang.
    agents = dict.fromkeys([*(slot.agent_id for slot in claim.slots), *leaving_on])
    leaving = islice((task for agent in agents for task in leaving_on.of(agent)), MAX_TASKS_READ)
    victims = [t for t in map(state.attempts.__getitem__, leaving) if t.preempted_by == claim.job]
    detail = f"room for {words.count(slots_of(claim), 'task')} is claimed on {hosts}"
    if victims:
        detail += f", by evicting {victims_in_words(claim.job, victims, may_read)}"
    elif any(slot.agent_id in leaving_on for slot in claim.slots):
        detail += ", where other tasks are being stopped anyway"
    else:
        detail += ", and Mesos has yet to offer it"
    visible = [task.id for task in victims if if_visible(task.job, claim.job, may_read)]
    return Wait(
        reason="preempting",
        detail=detail,
        next_step="Wait: it starts once they have stopped, which may take their `stop_grace`. "
        f"Watch with {command('status', claim.job)}.",
        tasks=visible[:MAX_LISTED],
    )


def _lapsed(view: View, claim: Claim) -> Wait:
    times = f" {claim.failures} times in a row" if claim.failures > 1 else ""
    return Wait(
        reason="claim_lapsed",
        detail=f"its claim lapsed{times}: Mesos did not offer it the room that was freed, so "
        f"nothing more is evicted for it for {words.span(claim.not_before - view.now)}",
        next_step="Another framework may be taking the room. In Mesos, give the job's role a "
        f"quota guarantee or a reservation, or raise its limit; {AGENTS} shows what others use.",
    )
