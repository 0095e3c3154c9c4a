"""Asks the leader what `apply` would do, and prints the answer of a dry run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from hasched.cli.output import terminal, wording
from hasched.cli.output.differences import show_differences
from hasched.cli.output.terminal import Styled
from hasched.errors import NotFound
from hasched.spec.names import ALL_NAMESPACES, full_name

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import JobStatus, Plan, Victim
    from hasched.spec.job import Job

MAX_VICTIMS_SHOWN = 25

_VERBS = {"created": "create", "updated": "update"}


def plan_all(client: Client, jobs: Sequence[Job], reruns: set[str]) -> list[Plan]:
    """Plans each job. `jobs` must be in the order in which they would be applied."""
    plans = [client.plan(job, rerun=job.full_name in reruns) for job in jobs]
    dependents = [plan for job, plan in zip(jobs, plans, strict=True) if _dependencies(job)]
    if len(dependents) > 1 or any(plan.refusal for plan in dependents):
        _recheck_cycles(client, jobs, plans)
    return plans


def _recheck_cycles(client: Client, jobs: Sequence[Job], plans: Sequence[Plan]) -> None:
    """Corrects the plans' verdicts on dependency cycles.

    The leader plans each job alone, but the jobs that are applied before it can add or remove a
    cycle.
    """
    client.namespace = client.namespace or ALL_NAMESPACES  # the files may name any
    stored = {job.full_name: _stored_dependencies(job) for job in client.jobs()}
    by_then = dict(stored)
    for job, plan in zip(jobs, plans, strict=True):
        by_then[job.full_name] = _dependencies(job)
        if cycle := _cycle(job, by_then):
            plan.refusal = plan.refusal or cycle
            plan.starts = plan.restarts = plan.stops = 0
            return
        if plan.refusal and plan.refusal == _cycle(job, stored):
            plan.refusal = None
            plan.notes = [
                "What it does to tasks is known only once the jobs before it are applied."
            ]


def _cycle(job: Job, edges: Mapping[str, list[str]]) -> str | None:
    """The leader's refusal if `job` would close a dependency cycle, or else None."""
    from hasched.spec.dependencies import find_cycle

    own = _dependencies(job)
    cycle = find_cycle(
        job.full_name, lambda name: own if name == job.full_name else edges.get(name, ())
    )
    return f"these jobs would wait for each other: {' -> '.join(cycle)}" if cycle else None


def _dependencies(job: Job) -> list[str]:
    return [*job.predecessors, *job.needed]


def _stored_dependencies(job: JobStatus) -> list[str]:
    names = [*job.spec.get("after", ()), *wording.needed(job)]
    return [full_name(job.namespace, name) for name in names]


def dependency_warnings(client: Client, jobs: Sequence[Job]) -> Iterator[str]:
    """Warns of dependencies that cannot be met now. They are allowed, since jobs come and go."""
    kinds: dict[str, str] = {job.full_name: job.kind for job in jobs}
    for name in {name for job in jobs for name in _dependencies(job)} - kinds.keys():
        with suppress(NotFound):
            kinds[name] = client.job(name).kind
    absent = "which neither exists nor is in the files"
    for job in jobs:
        this = job.full_name
        for name in job.predecessors:
            if name not in kinds:
                yield f"{this} runs after {name}, {absent}."
            elif kinds[name] == "service":
                yield f"{this} runs after {name}, a service, which never ends; use `needs`."
        for name in job.needed:
            if name not in kinds:
                yield f"{this} needs {name}, {absent}."
            elif kinds[name] == "batch":
                other_key = "; use `after`" if job.kind == "batch" else ""
                yield f"{this} needs {name}, a batch job, which is never ready{other_key}."


def show_plans(plans: Sequence[Plan]) -> None:
    for plan in plans:
        _show_plan(plan)
    is_crowded = any(plan.victims or plan.over_quota for plan in plans)
    if is_crowded and sum(bool(plan.starts or plan.restarts) for plan in plans) > 1:
        terminal.say("Each job was planned alone. Together they may evict more, or wait for quota.")
    changes = Counter("refused" if plan.refusal else plan.change for plan in plans)
    words = {**{change: f"to {verb}" for change, verb in _VERBS.items()}, "refused": "refused"}
    parts = [f"{number:,} {words.get(change, change)}" for change, number in changes.items()]
    terminal.say(f"Dry run: {', '.join(parts)}. Nothing was applied.")


def _show_plan(plan: Plan) -> None:
    name = Styled(plan.full_job, bold=True)
    if plan.refusal:
        terminal.say(name, ": ", Styled("would be refused", "red", bold=True), f": {plan.refusal}")
    elif plan.change == "unchanged":
        terminal.say(name, f": unchanged, version {plan.version}")
    else:
        version = f", as version {plan.version}" if plan.version else ""
        terminal.say(name, f": would be {plan.change}{version}")
    differences = [each for each in plan.differences if each.key not in ("name", "namespace")]
    show_differences(differences)
    lines = [] if plan.refusal else [*_effects(plan), *plan.notes]
    for line in lines:
        terminal.say(f"  {line}")
    _show_victims([victim for victim in plan.victims if victim.task])
    terminal.say()


def _show_victims(victims: Sequence[Victim]) -> None:
    if victims:
        rows = [(f"    {victim.task}", victim.host) for victim in victims[:MAX_VICTIMS_SHOWN]]
        terminal.table(("    WOULD BE EVICTED", "HOST"), rows)
    if len(victims) > MAX_VICTIMS_SHOWN:
        terminal.say(f"    and {len(victims) - MAX_VICTIMS_SHOWN:,} more; --json has them")


def _effects(plan: Plan) -> Iterator[str]:
    amounts = {"start": plan.starts, "restart": plan.restarts, "stop": plan.stops}
    if plan.run:
        yield f"Run {plan.run} would start, with {wording.count(plan.starts, 'task')}."
    elif parts := [f"{verb} {wording.count(n, 'task')}" for verb, n in amounts.items() if n]:
        yield f"It would {' and '.join(parts)}."
    elif plan.change == "updated" and plan.version:
        yield "No task would restart or stop."
    if plan.dependents:
        yield f"If its addresses change, these jobs restart too: {', '.join(plan.dependents)}."
