"""What `namespace apply` warns of, and its dry run, which carries out the real command."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, cast

from hasched import documents
from hasched.doctor.findings import listed
from hasched.doctor.namespaces import check_guarantees, check_one
from hasched.documents.plan import differences
from hasched.errors import Conflict
from hasched.scheduler.commands.admission import barred_jobs, unfinished_specs
from hasched.scheduler.model.requests import ApplyNamespace, NamespaceChanged, Result
from hasched.scheduler.model.state import Records
from hasched.scheduler.namespaces.quota import why_never_fits
from hasched.scheduler.view import View
from hasched.spec.namespace import Namespace as Spec
from hasched.views import words
from hasched.views.namespaces import namespace_status

DryRun = Callable[[ApplyNamespace], AbstractContextManager[tuple[View, Result, object]]]


def plan_namespace(
    state: Records, dry_run: DryRun, command: ApplyNamespace
) -> documents.NamespacePlan:
    before = {}
    if old := state.namespaces.get(command.namespace):
        stored = namespace_status(state, old).model_dump(include=set(Spec.model_fields))
        before = _keys(Spec(**stored))
    plan = documents.NamespacePlan(
        name=command.namespace,
        change="updated" if old else "created",
        differences=list(differences(before, _keys(command.spec))),
    )
    # If the command is refused, a forced one shows what else is wrong with the definition.
    for attempt in (command, replace(command, force=True)):
        try:
            with dry_run(attempt) as (view, result, _):
                if cast(NamespaceChanged, result).change == "unchanged":
                    plan.change = "unchanged"
                plan.warnings = list(warnings(view, command))
                break
        except Conflict as refusal:
            plan.refusal = plan.refusal or str(refusal)
    return plan


def warnings(view: View, command: ApplyNamespace) -> Iterator[str]:
    """`view` is that after the command."""
    state, name = view.state, command.namespace
    if barred := barred_jobs(view, name):
        yield f"These jobs are not allowed in {name}, and start no task: {listed(sorted(barred))}."
    specs = unfinished_specs(state, name)
    if too_large := sorted({spec.full_name for spec in specs if why_never_fits(state, spec)}):
        yield f"One task or gang of these jobs is larger than the quota: {listed(too_large)}."
    yield from _excess(namespace_status(state, state.namespaces[name]))
    checks = list(check_one(state, view.prerequisites.policy, name))
    if command.capacity:
        yield from _unknown_resources(command.spec, command.capacity)
        if command.spec.guarantee:
            checks.append(check_guarantees(state, command.capacity))
    for check in checks:
        if check.result != "ok":
            yield f"{check.detail[0].upper()}{check.detail[1:]}."


def _unknown_resources(spec: Spec, capacity: Mapping[str, float]) -> Iterator[str]:
    for key, amounts in (("guarantee", spec.guarantee), ("limit", spec.limit)):
        if unknown := sorted(name for name in amounts if name not in capacity):
            yield (
                f"The {key} of {spec.name} names {listed(unknown)}, which no active agent has. "
                f"They have {listed(sorted(capacity))}."
            )


def _excess(status: documents.NamespaceStatus) -> Iterator[str]:
    for name, used in status.used.items():
        protected = round(used - status.preemptible.get(name, 0), 3)
        if used > status.limit.get(name, used):
            work, amount, bound = "", used, f"limit of {words.amount(name, status.limit[name])}"
        elif protected > status.guarantee.get(name, protected):
            work, amount = " for work that is not preemptible", protected
            bound = f"guarantee of {words.amount(name, status.guarantee[name])}"
        else:
            continue
        yield (
            f"{status.name} uses {words.amount(name, amount)} {name}{work}, over its {bound}. "
            "That stops no task, but new ones wait."
        )


def _keys(spec: Spec) -> dict[str, Any]:
    return {k: v for k, v in spec.normal_form().items() if k != "name" and v not in ({}, [])}
