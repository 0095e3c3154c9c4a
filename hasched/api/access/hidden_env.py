"""Keeps the values of a job's `env` from callers who may only read it. They do see its names."""

from typing import Any

from hasched import documents
from hasched.api.access.rights import Caller
from hasched.errors import InvalidInput
from hasched.spec.job import Job as Spec

HIDDEN = "(hidden from this token)"


def shown_spec(caller: Caller, namespace: str, spec: dict[str, Any]) -> dict[str, Any]:
    if caller.rights.may_write(namespace) or "env" not in spec:
        return spec
    return spec | {"env": dict.fromkeys(spec["env"], HIDDEN)}


def refuse_hidden_values(spec: Spec) -> None:
    """A job that was fetched with a reader's token would otherwise lose its values in silence."""
    if names := [name for name, value in spec.env.items() if value == HIDDEN]:
        raise InvalidInput(
            f"env.{names[0]}: {HIDDEN!r} stands for a value that was not shown; "
            "fetch the job with a token that may write it"
        )


def spec_to_plan(caller: Caller, spec: Spec, present: Spec | None) -> Spec:
    """A reader's own values are never used, or a plan would say whether a guess is right."""
    if caller.rights.may_write(spec.namespace):
        return spec
    env = {name: present.env.get(name, HIDDEN) if present else HIDDEN for name in spec.env}
    # Not validated again, since a complaint about its size would tell of the values.
    keys: dict[str, Any] = {key: getattr(spec, key) for key in Spec.model_fields} | {"env": env}
    return Spec.model_construct(spec.model_fields_set, **keys)


def shown_plan(caller: Caller, spec: Spec, plan: documents.Plan) -> documents.Plan:
    if caller.rights.may_write(spec.namespace):
        return plan
    for difference in plan.differences:
        if difference.key.partition(".")[0] == "env":
            difference.before = None if difference.before is None else HIDDEN
            difference.after = None if difference.after is None else HIDDEN
    if spec.env and plan.change != "created":
        plan.notes.append("This token may only read, so the values of `env` were not compared.")
    return plan
